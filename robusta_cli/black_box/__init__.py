"""Searches that need only a model's answers. No torch."""
