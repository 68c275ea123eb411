"""Core ML packages: convert, save, lint, inspect and compile."""
