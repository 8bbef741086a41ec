"""Ways to choose features, and their scikit-learn estimators."""
