"""The task, its loss, and the transform from ``y`` to the training target. No torch."""
