"""Read, stream, check and split the rows that ``fit`` is given. No torch."""
