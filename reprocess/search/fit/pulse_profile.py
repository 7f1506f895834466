"""The dedispersed time profile of a pulse, and its extent."""

import numpy as np

from reprocess.core.jit import compiled, inlined
from reprocess.search.fit.pulse_model import TINY, FitData, Pulse, compute_centre

MIN_EXTENT_SIGMAS = 2.3  # holds 98% of a Gaussian's fluence
EXTENT_SNR_MIN = 2.5  # the extent grows by half while the added samples reach this S/N


@compiled()
def compute_profile(data: FitData, pulse: Pulse) -> np.ndarray:
    """(2, samples + 1): cumulative sums of signal and variance, with the pulse at the centre."""
    length = data.signal.shape[1]
    profile = np.zeros((2, length + 1))
    for row in range(pulse.first, pulse.last):
        shift = min(max(round(compute_centre(data, pulse, row)) - length // 2, -length), length)
        first, last = max(0, -shift), min(length, length - shift)
        signal, variance = data.signal[row, first + shift :], data.variance[row, first + shift :]
        total, total_variance = profile[0, first + 1 : last + 1], profile[1, first + 1 : last + 1]
        for t in range(len(total)):
            total[t] += signal[t]
            total_variance[t] += variance[t]
    for t in range(length):
        profile[0, t + 1] += profile[0, t]
        profile[1, t + 1] += profile[1, t]
    return profile


@inlined
def sum_range(profile: np.ndarray, start: int, count: int) -> tuple[float, float]:
    """Signal and variance of `count` samples from `start`, which may lie outside the profile."""
    length = profile.shape[1] - 1
    first, last = min(max(start, 0), length), min(max(start + count, 0), length)
    return profile[0, last] - profile[0, first], profile[1, last] - profile[1, first]


@inlined
def _compute_snr(profile: np.ndarray, start: int, count: int) -> float:
    signal, variance = sum_range(profile, start, count)
    return signal / np.sqrt(variance + TINY)


@compiled()
def measure_extent(profile: np.ndarray, sigma: float, noise: float, limit: int) -> tuple[int, int]:
    """The samples before and after the centre that the pulse fills, with its wings and tail."""
    centre = (profile.shape[1] - 1) // 2
    extents = [0, 0]
    for is_after in range(2):
        extent = int(MIN_EXTENT_SIGMAS * sigma + 1)
        while extent + extent // 2 + 1 < min(centre, limit):
            step = extent // 2 + 1
            start = centre + extent + 1 if is_after else centre - extent - step
            # Without signal in the nearer half, the samples hold another pulse after a gap.
            near_snr = _compute_snr(
                profile, start if is_after else start + step // 2, -(-step // 2)
            )
            if _compute_snr(profile, start, step) < EXTENT_SNR_MIN * noise or near_snr < noise:
                break
            extent += step
        extents[is_after] = extent
    return extents[0], extents[1]
