"""Judging any model."""
