"""The kinds of predictor that a plan can list, and the runners that fit them."""
