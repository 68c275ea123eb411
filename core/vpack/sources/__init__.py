"""Readers of models: vpack's own bundle, Hugging Face, and the parts that plugins build theirs from."""
