"""Your own table: `select` and `audit`, their evidence and their reports."""
