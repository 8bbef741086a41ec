"""Other libraries' models: how to run each, and what can be read of its insides."""
