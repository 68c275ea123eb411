"""Making releases. build.py is the data flow of one build; the other files are its steps and related commands."""
