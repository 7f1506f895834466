"""Where files come from: a directory, an fsspec URL or the CSIRO portal."""
