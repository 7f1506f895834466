"""The Zarr store, which holds one file's samples in checksummed chunks."""
