"""What follows training: the blend, intervals, importances, threshold and reports."""
