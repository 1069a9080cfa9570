"""From a user's table and target to arrays. Nothing here imports torch."""
