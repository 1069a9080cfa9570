"""What follows training: calibration, weights, totals and intervals, from the validation rows."""
