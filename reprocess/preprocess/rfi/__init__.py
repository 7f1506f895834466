"""RFI mitigation for the first pass of the search."""
