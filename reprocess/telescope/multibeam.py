"""The layout of the Parkes multibeam receiver."""

import cmath
import math

BEAM_COUNT = 13
INNER_ARCMIN = 29.1
OUTER_ARCMIN = 50.8


def compute_offset_arcmin(beam: int) -> complex:
    """Where a beam lies, up to a rotation of the feed."""
    if beam == 1:
        return 0j
    if beam <= 7:
        return cmath.rect(INNER_ARCMIN, math.radians(60 * (beam - 2)))
    return cmath.rect(OUTER_ARCMIN, math.radians(60 * (beam - 8) - 30))
