"""The Parquet catalogue: storage, queries and exports."""
