"""Readers of models: vpack's own bundle, Hugging Face, torch checkpoints and frozen references."""
