"""Read a user's table as typed columns: numbers, dates and categories. No torch."""
