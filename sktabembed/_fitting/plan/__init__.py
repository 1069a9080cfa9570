"""What a fit will do: from the parameters and the table to a ``Plan``."""
