"""Matplotlib figures of candidates, networks and catalogues."""
