"""Fit different models on the same folds, to be blended."""
