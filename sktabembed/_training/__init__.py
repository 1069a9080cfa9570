"""The training loop: batches, losses, steps, the schedule and stopping.

Only ``net`` imports skorch, and only ``compiled`` imports llvmlite. Both are loaded by the first
fit that needs them.
"""
