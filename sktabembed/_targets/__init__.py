"""The task, its loss, and the way from ``y`` to what a network is trained on. No torch."""
