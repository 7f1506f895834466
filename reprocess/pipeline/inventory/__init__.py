"""Which listed files are new, and which the catalogue already holds."""
