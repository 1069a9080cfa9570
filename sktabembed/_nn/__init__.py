"""Torch modules that hold several independent networks, the *members*, at once.

Every activation has the shape ``(n_members, n_rows, ...)``, and every tensor in a ``state_dict``
starts with the member axis too. Constants are non-persistent buffers, rebuilt by the constructor.
Starting values come from the generator that a constructor is given, never from the global one.
"""
