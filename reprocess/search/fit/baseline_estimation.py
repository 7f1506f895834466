"""The baseline under a pulse, and the noise about it. Profiles are from `compute_profile`.

A long baseline is precise and a short one follows drift, so each pulse gets the one that leaves
the least noise in the data around it. Noise is given as σ relative to that of white noise.
"""

import math
from typing import NamedTuple

import numpy as np

from reprocess.core.jit import compiled, hot_loop
from reprocess.core.statistics import compute_clipped_rms
from reprocess.search.fit.pulse_profile import sum_range

FLANK_BOXES = (8, 3, 1.2)  # the short baselines that are tried, in pulse widths
DRIFT_SIGMA = 1.5  # they are tried if the noise exceeds the expected by this many errors
MIN_VARIANCE_FRACTION = 0.5  # of the pulse's; a boxcar or baseline with less is mostly missing data
INDEPENDENT_PER_BOX = 1.5  # independent values of a sliding boxcar per boxcar length
NOISE_EXCESS_SIGMAS = (2.0, 4.0)  # over this range the measured noise replaces the expected
DIP_FLANK_BOXES = 3  # the length over which the levels on each side of a pulse are compared
DIP_SIGMA, DIP_SLOPE_RATIO = 5.0, 3.0  # a dip exceeds noise and the earlier drift by these factors
DIP_PULSE_FRACTION = 0.3  # the least pulse height, relative to the dip; less is a step in level
PRIOR_SAMPLES = 32.0  # of white noise, so that a few equal samples do not measure as zero noise


class Baseline(NamedTuple):
    """The mean of `flank` samples on each side of a boxcar, from `gap` samples off its centre."""

    box: int
    gap: int
    flank: int


@compiled()
def _measure_scatter(
    profile: np.ndarray, baseline: Baseline, before: int, after: int
) -> tuple[float, float, float]:
    """The noise of off-pulse boxcars about their baselines, its relative error, and the factor
    that the baseline's own error adds at the pulse."""
    box, gap, flank = baseline
    length = profile.shape[1] - 1
    centre = length // 2
    off_pulse, first = profile.copy(), max(centre - before, 0)
    for t in range(first + 1, length + 1):
        signal, variance = sum_range(profile, first, min(t, centre + after + 1) - first)
        off_pulse[0, t] -= signal
        off_pulse[1, t] -= variance
    pulse_variance = sum_range(profile, centre - box // 2, box)[1]
    residuals, count, factor = np.empty(length), 0, np.inf
    for t in range(length):
        signal, variance = sum_range(off_pulse, t - box // 2, box)
        left, left_variance = sum_range(off_pulse, t - gap - flank, flank)
        right, right_variance = sum_range(off_pulse, t + gap + 1, flank)
        flank_variance = left_variance + right_variance
        if t == centre and flank_variance > 0:
            factor = np.sqrt(1 + pulse_variance / flank_variance)
        if min(variance, flank_variance) > MIN_VARIANCE_FRACTION * pulse_variance:
            excess = signal - variance * (left + right) / flank_variance
            residuals[count] = excess / np.sqrt(variance * (1 + variance / flank_variance))
            count += 1
    if count < 2 * box:
        return np.inf, 1.0, np.inf  # too few off-pulse samples
    error = np.sqrt(box / (2 * INDEPENDENT_PER_BOX * count))
    return compute_clipped_rms(residuals[:count], 1.0), error, factor


def measure_noise(
    profile: np.ndarray, baseline: Baseline, before: int, after: int, expected: float
) -> float:
    """The noise of a pulse that fills `before` and `after` samples about the centre.

    A window is too short to measure it well, so `expected` holds unless it is clearly exceeded.
    """
    noise, error, factor = _measure_scatter(profile, baseline, before, after)
    if math.isinf(noise):
        return noise
    low, high = NOISE_EXCESS_SIGMAS
    weight = min(max(((noise / expected - 1) / error - low) / (high - low), 0), 1)
    return (expected + weight * (noise * (1 + error / 2) - expected)) * factor


def choose_baseline(profile: np.ndarray, box: int, gap: int, expected: float) -> Baseline:
    longest = Baseline(box, gap, profile.shape[1] - 1)
    noise, error, _ = _measure_scatter(profile, longest, gap, gap)
    if noise < expected * (1 + DRIFT_SIGMA * error):
        return longest

    def compute_total_noise(baseline: Baseline) -> float:
        noise, _, factor = _measure_scatter(profile, baseline, gap, gap)
        return max(noise, expected) * factor

    shorter = [Baseline(box, gap, round(boxes * box)) for boxes in FLANK_BOXES]
    return min([longest, *shorter], key=compute_total_noise)


@compiled()
def has_trailing_dip(profile: np.ndarray, box: int, gap: int) -> bool:
    """Whether the level falls after the pulse, as a high-pass filter makes it for a bright one."""
    centre, flank = (profile.shape[1] - 1) // 2, DIP_FLANK_BOXES * box
    early, early_variance = sum_range(profile, centre - 3 * gap - 2 * flank, flank)
    left, left_variance = sum_range(profile, centre - gap - flank, flank)
    right, right_variance = sum_range(profile, centre + gap + 1, flank)
    pulse, pulse_variance = sum_range(profile, centre - box // 2, box)
    if min(early_variance, left_variance, right_variance, pulse_variance) <= 0:
        return False
    level = left / left_variance
    dip, drift = level - right / right_variance, abs(early / early_variance - level)
    error = np.sqrt(1 / left_variance + 1 / right_variance)
    is_significant = dip > DIP_SIGMA * error + DIP_SLOPE_RATIO * drift
    return is_significant and pulse / pulse_variance - level > DIP_PULSE_FRACTION * dip


@hot_loop(fastmath=True)
def subtract_baseline(signal: np.ndarray, variance: np.ndarray, baseline: Baseline) -> float:
    """Subtract each row's baseline in place. Returns the noise of sample-to-sample differences."""
    centre, (_, gap, flank) = signal.shape[1] // 2, baseline
    squares = expected = PRIOR_SAMPLES
    for row in range(len(signal)):
        values, weights = signal[row], variance[row]
        total, weight = 0.0, 0.0
        for first in (centre - gap - flank, centre + gap + 1):
            for t in range(max(first, 0), min(first + flank, len(values))):
                total += values[t]
                weight += weights[t]
        level = np.float32(total / weight if weight > 0 else 0.0)
        next_values, next_weights = values[1:], weights[1:]
        for t in range(len(next_values)):
            is_present = np.float32(min(weights[t], next_weights[t]) > 0)
            squares += is_present * (next_values[t] - values[t]) ** 2
            expected += is_present * (weights[t] + next_weights[t])
        for t in range(len(values)):
            values[t] -= level * weights[t]
    return np.sqrt(squares / expected)
