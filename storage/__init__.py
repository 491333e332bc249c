"""Sound on disk: reading recordings, and writing WAV files."""
