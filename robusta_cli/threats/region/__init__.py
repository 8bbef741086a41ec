"""The set of rows that an attacker can reach."""
