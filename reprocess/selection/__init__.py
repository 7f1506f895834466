"""The only code that accepts or rejects a candidate."""
