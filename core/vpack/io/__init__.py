"""Hashes, text as people save it, and folders that appear whole or not at all."""
