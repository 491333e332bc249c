"""One microphone node. It knows only its own sample counter, and imports nothing heavy."""
