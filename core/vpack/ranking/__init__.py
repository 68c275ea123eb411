"""Candidate ranking on labelled cases: reading them, scoring them, and the metrics."""
