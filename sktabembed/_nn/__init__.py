"""Torch modules that hold several independent networks, the *members*, at once.

Every activation has the shape ``(m, n, ...)``, for ``m`` members and ``n`` rows, and every tensor
in a ``state_dict`` starts with the member axis too. ``k`` counts features, and ``d`` is the width
of an embedding. Constants are non-persistent buffers, rebuilt by the constructor. Starting values
come from the generator that is passed to a constructor, never from the global one.
"""
