"""Sentences from a small grammar, to train on."""

import random

PARTS = (
    ("The cat", "My sister", "A small dog", "Our teacher", "The café's owner", "Nobody"),
    ("walked to", "looked at", "came back from", "wrote about", "never found"),
    ("the river", "the old station", "a quiet harbour", "her office", "the market"),
    ("today.", "last week.", "in the rain.", "before nine.", "again!"),
)
LINES = [" ".join(map(random.Random(seed).choice, PARTS)) for seed in range(600)]
