"""Users' labels, flags and fits, stored apart from the results."""
