"""A release folder: its manifest, probes, generic client documents and reports."""
