"""The single-pulse search of one beam: DM plan, dedispersion, sifting and pulse fitting."""
