"""A fitted model: its columns, its target, and the network between them."""
