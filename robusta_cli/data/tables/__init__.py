"""From the table a user brings to encoded features, honest splits and a threat."""
