"""A beam's response to a source off its axis, as a fraction of the response on the axis.

Offsets are in units of the half-power width at the frequency concerned, so that one function
serves every beam and frequency. All functions broadcast.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import j1

AIRY_X_PER_FWHM = 2 * 1.6163  # (2 J1(x) / x)² is one half at x = 1.6163
# A real pattern has its nulls elsewhere than the Airy pattern, and a band fills them in. So beyond
# the main lobe the expected response follows the envelope of the sidelobe peaks, at this fraction.
SIDELOBE_MEAN_FRACTION = 0.4
FIRST_NULL_X = 3.8317
# Terms of the scatter of ln(response) about the model: calibration between beams; a 5% error in
# the beam's width; and a term that reaches the sidelobes' factor of e at a response of 1%.
GAIN_SCATTER, WIDTH_SCATTER, SHAPE_SCATTER = 0.08, 0.1, 0.025
SIDELOBE_SCATTER = 1.0


def compute_airy_response(offset_fwhm: ArrayLike) -> np.ndarray:
    """The pattern of a uniformly illuminated dish, with its nulls."""
    x = _compute_x(offset_fwhm)
    return (2 * j1(x) / x) ** 2


def compute_expected_response(
    offset_fwhm: ArrayLike, sidelobe_gain: float | np.ndarray = 1.0
) -> np.ndarray:
    """The Airy main lobe, and beyond it the typical level of the sidelobes, with no nulls."""
    x = _compute_x(offset_fwhm)
    sidelobes = SIDELOBE_MEAN_FRACTION * 8 / (np.pi * np.maximum(x, FIRST_NULL_X) ** 3)
    return np.maximum(
        compute_airy_response(offset_fwhm) * (x < FIRST_NULL_X), sidelobe_gain * sidelobes
    )


def compute_response_scatter(response: ArrayLike) -> np.ndarray:
    """The standard deviation of ln(true response) where the expected one is `response`."""
    depth = -np.log(response)
    scatter = GAIN_SCATTER + WIDTH_SCATTER * depth + SHAPE_SCATTER * depth**2
    return np.minimum(scatter, SIDELOBE_SCATTER)


def _compute_x(offset_fwhm: ArrayLike) -> np.ndarray:
    return np.maximum(AIRY_X_PER_FWHM * np.abs(offset_fwhm), 1e-6)
