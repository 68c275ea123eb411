"""The lint's rules. Each takes a survey of a package, and yields what it finds."""
