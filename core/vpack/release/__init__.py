"""A release: its plan, its folder, and the manifest, probes and reports in it."""
