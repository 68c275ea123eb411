"""Words: what one is, the dictionaries that list them, the compiled table, and the user's own."""
