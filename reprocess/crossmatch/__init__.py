"""Known pulsars, published bursts and the Galactic DM."""
