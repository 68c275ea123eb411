"""File input and output: hashes, text decoding, JSON, atomic folder writes, and tracking of reads."""
