"""Decoders in Hugging Face's format, from the hub or a folder."""
