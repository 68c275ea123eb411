"""Scoring, completion, conversion and generation on a saved package, over any graph and any runtime."""
