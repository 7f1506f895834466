"""The SQL that defines the catalogue's tables over its stored files."""
