"""SQL and xarray access to the catalogue."""
