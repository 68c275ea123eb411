"""Candidate ranking on labelled cases: scores, metrics, and comparison with a baseline."""
