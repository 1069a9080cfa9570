"""A fitted model to and from plain data: NumPy arrays, JSON values and a format number."""
