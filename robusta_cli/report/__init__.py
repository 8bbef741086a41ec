"""Saying what was found."""
