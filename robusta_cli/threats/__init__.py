"""What an attacker may change, and the attacks that search it."""
