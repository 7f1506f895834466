"""Sigma clipping, callable from Python and from kernels. A value of exactly 0 is missing data."""

import math
from typing import NamedTuple

import numpy as np

from reprocess.core.jit import hot_loop, inlined

UNBOUNDED = 1e30  # finite, since fastmath assumes that no value is infinite
ROUNDING_ERROR = 1e-13  # of a float64 sum of squares: a smaller variance means equal values
GROWTH_CLIP_SIGMA = math.sqrt(12)
GROWTH_MAX_ITERATIONS = 24
GROWTH_TOLERANCE = 0.02  # relative growth of the variance below which it has converged
GROWTH_MIN_KEPT_FRACTION = 0.7  # if fewer values are kept, the rest are noise, not outliers
GROWTH_FACTOR = 3.0  # of the variance, in an iteration that keeps too few values


class ClipRule(NamedTuple):
    """The parameters of `compute_clipped_statistics`."""

    clip_sigma: float  # values further than this from the mean are excluded
    max_iterations: int
    min_count: int  # with fewer values, σ is unknown
    outlier_sigma: float = 0.0  # iteration stops once no kept value is further from the mean
    quantum: float = 0.0  # widens the kept range; 1 for integers, whose σ may be under one level


@inlined
def _is_within(value: np.float32, low: float, high: float) -> bool:
    return (value > np.float32(low)) & (value <= np.float32(high)) & (value != 0)


@hot_loop(fastmath=True)
def _sum_within(values: np.ndarray, low: float, high: float) -> tuple[int, float, float]:
    """Count, sum and sum of squares of the nonzero values in (low, high]."""
    count, total, squares = np.int32(0), 0.0, 0.0
    for index in range(len(values)):
        value = np.float32(values[index])
        is_kept = _is_within(value, low, high)
        kept = np.float64(value if is_kept else np.float32(0))
        count, total, squares = np.int32(count + is_kept), total + kept, squares + kept * kept
    return int(count), total, squares


@hot_loop()
def _count_within(values: np.ndarray, low: float, high: float) -> int:
    count = np.int32(0)
    for index in range(len(values)):
        count = np.int32(count + _is_within(np.float32(values[index]), low, high))
    return int(count)


@hot_loop()
def compute_clipped_statistics(values: np.ndarray, rule: ClipRule) -> tuple[float, float]:
    """Mean and σ of a 1-D array without its outliers; (0, 0) if too few or equal values remain."""
    mean, sigma, low, high = 0.0, 0.0, -UNBOUNDED, UNBOUNDED
    for _ in range(rule.max_iterations):
        count, total, squares = _sum_within(values, low, high)
        if count < rule.min_count or squares - total**2 / count <= ROUNDING_ERROR * squares:
            return 0.0, 0.0
        mean = total / count
        sigma = math.sqrt((squares - total * mean) / (count - 1))
        radius = rule.outlier_sigma * sigma
        if _count_within(values, max(low, mean - radius), min(high, mean + radius)) == count:
            break
        radius = rule.clip_sigma * sigma + rule.quantum
        low, high = mean - radius, mean + radius
    return mean, sigma


@hot_loop()
def compute_clipped_rms(values: np.ndarray, expected_rms: float) -> float:
    """The RMS about zero without outliers, iterated upward from `expected_rms`.

    Starting low excludes outliers that are numerous enough to dominate the unclipped RMS.
    """
    variance = expected_rms**2
    for _ in range(GROWTH_MAX_ITERATIONS):
        radius, previous = GROWTH_CLIP_SIGMA * math.sqrt(variance), variance
        count, _, squares = _sum_within(values, -radius, radius)
        is_enough = count > GROWTH_MIN_KEPT_FRACTION * len(values)
        variance = squares / count if is_enough else GROWTH_FACTOR * variance
        if variance < (1 + GROWTH_TOLERANCE) * previous:
            break
    return math.sqrt(variance)
