"""Results derived from a whole catalogue: sources, periods, completeness, exposure and rates."""
