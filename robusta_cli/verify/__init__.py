"""Proofs that a row is safe, or the change that breaks it."""
