"""Batches, losses, steps, the schedule and stopping. Only this package imports skorch."""
