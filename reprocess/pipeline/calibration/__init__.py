"""What a run measures about itself: false events, completeness and the quality of the data."""
