"""All that `predict` needs. No torch."""
