"""How good a release is, on labelled cases or on plain text."""
