from wasn.cli import main

main()
