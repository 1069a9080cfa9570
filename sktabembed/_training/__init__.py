"""Splits, batches, losses, the schedule and stopping. Only this package imports skorch."""
