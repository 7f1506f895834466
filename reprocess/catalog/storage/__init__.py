"""The catalogue's files: layout, commits, compaction and labels."""
