"""Read tables that need not fit in memory, one bounded chunk at a time."""
