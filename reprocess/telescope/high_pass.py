"""The high-pass filter between the analogue filterbank's detectors and its digitiser."""

import math

from reprocess.core.header import Header

ANALOGUE_BACKEND = "FB_1BIT"
ANALOGUE_HIGH_PASS_S = 0.9  # time constant; not verified against a real file


def get_high_pass_s(header: Header) -> float:
    """Time constant of the high-pass filter before the digitiser; infinite if there is none."""
    is_analogue = header.nbits == 1 and header.backend.upper() == ANALOGUE_BACKEND
    return ANALOGUE_HIGH_PASS_S if is_analogue else math.inf
