"""Whether a pulse saturated the digitiser, so that its S/N is a lower limit."""

import numpy as np

from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.unpack_kernels import MISSING

SATURATED_FRACTION = 0.7  # of the headroom above a channel's mean; in 1-bit data, 85% ones


def is_saturated(
    pyramid: Pyramid, peaks: np.ndarray, means: np.ndarray, channels: slice | np.ndarray
) -> bool:
    """`peaks` and `means` are each channel's power on and off the pulse, which fills `channels`."""
    fractions = (peaks - means) / np.maximum(pyramid.unpacker.max_power - means, 1)
    fractions = fractions[channels][((means > 0) & (peaks != MISSING))[channels]]
    return bool(fractions.sum() > SATURATED_FRACTION * len(fractions))
