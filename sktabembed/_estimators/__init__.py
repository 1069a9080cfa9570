"""The scikit-learn contract: parameters, methods and fitted attributes."""
