"""The gates: checks that run a package as saved on disk, and can fail."""
