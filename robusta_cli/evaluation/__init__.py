"""A classifier, rows and a threat to accuracies."""
