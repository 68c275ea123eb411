"""Validated build settings, from flags or from a config file."""
