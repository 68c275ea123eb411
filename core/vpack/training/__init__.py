"""Training: a text and its tokenizer, batches, and the loop."""
