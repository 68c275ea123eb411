"""The function behind each command, in a module of its name. None prints or exits; `cli` does that."""
