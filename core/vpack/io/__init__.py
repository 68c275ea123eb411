"""File input and output: hashes, text decoding, JSON, mapped tables, and atomic folder writes."""
