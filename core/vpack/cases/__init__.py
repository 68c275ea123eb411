"""Labelled cases: reading them, scoring them, and their metrics. Ranking itself is `inference/scorer.py`."""
