"""A fitted model, its predictors, and what can be computed from them without training."""
