"""Makes a suite from the calls of a user's model, traced here or read from files."""
