"""One build. steps.py is its data flow, and publish.py puts the result in place."""
