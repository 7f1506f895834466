"""`reprocess review`: several people label events in their browsers."""
