"""From bytes to cells (`read`), and from cells to columns and splits (`prepare`)."""
