"""One decoder for every family, with its attention written once."""
