"""The detailed fit of one burst: components, scattering, spectrum, drift and arrival time."""
