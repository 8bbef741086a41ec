"""Choosing columns and a model. With trees, only NumPy is needed: torch is behind `networks`."""
