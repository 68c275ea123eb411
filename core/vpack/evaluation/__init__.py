"""`evaluate` and `diff`: how good a release is, and how it differs from another."""
