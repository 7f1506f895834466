"""What the DM plan needs from this package, without the slow import of Numba."""

MAX_BOXCAR = 4  # samples; wider pulses are found at coarser time resolutions
