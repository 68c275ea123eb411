"""`vpack train`: from a text file to a tokenizer and a small model."""
