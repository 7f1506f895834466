"""Training and evaluation of the networks. A search imports nothing from here."""
