"""Training: the text, a new model or a cut one, batches, the loop, and its checkpoint."""
