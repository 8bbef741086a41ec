"""Keys, entries, locks and checkpoints. It knows nothing of machine learning."""
