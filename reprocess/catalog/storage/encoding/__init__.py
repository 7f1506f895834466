"""The Arrow and Parquet encoding of a part's tables and pictures."""
