"""Features made from two columns or more, and the screening that keeps the useful ones."""
