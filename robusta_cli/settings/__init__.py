"""Typed settings. `configs/` explains each one, and holds its default."""
