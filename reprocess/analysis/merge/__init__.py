"""Merge catalogues: plan what is kept, link events across sites, then copy rows and records."""
