"""PSRFITS, SIGPROC and the Zarr store, behind one small type."""
