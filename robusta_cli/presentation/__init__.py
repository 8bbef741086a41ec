"""Numbers, tables and plots as people read them."""
