"""Features made from the words and the parts of strings."""
