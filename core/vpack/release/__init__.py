"""A release folder: its manifest, probes and reports, and the commands that use one."""
