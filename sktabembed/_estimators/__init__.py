"""The scikit-learn contract: parameters, checks, fitting and prediction."""
