"""Read, stream, check and split the rows that are passed to ``fit``. No torch."""
