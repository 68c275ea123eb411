"""The jobs that the commands do, from loading a source to publishing a release."""
