"""Many runs at once: sweeps, and the comparison that is one of them."""
