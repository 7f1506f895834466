"""The window of unclipped data around one estimate of a pulse, prepared for the fit."""

import math
from dataclasses import dataclass

import numpy as np

from reprocess.core.dispersion import DISPERSION_CONSTANT
from reprocess.core.jit import compiled
from reprocess.preprocess.cutout import compute_arrival_samples, normalise_channels
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.unpack import POWER_SIGMA
from reprocess.preprocess.unpack_kernels import MISSING
from reprocess.search.fit.baseline_estimation import (
    Baseline,
    choose_baseline,
    has_trailing_dip,
    subtract_baseline,
)
from reprocess.search.fit.pulse_model import MIN_SIGMA, FitData, Pulse
from reprocess.search.fit.pulse_profile import compute_profile
from reprocess.search.pulse_mask import PulseMask

WINDOW_SAMPLES = 384
MAX_ROWS = 128  # more channels are summed in groups, which bounds the cost of a fit
BOX_PER_SIGMA = 2.8  # the boxcar that best matches a Gaussian
GAP_SIGMAS = 3  # samples this close to the pulse do not count towards baseline and noise
MAX_CORRELATION = 1.25  # the largest factor by which correlated channels raise the noise
# Of the usual σ. After bright pulses a high-pass filter leaves few ones in 1-bit data, and their
# measured σ would make a few coincident ones significant.
MIN_ONE_BIT_SIGMA_FRACTION = 0.8
MAX_REDNESS_BOX = 16  # samples; a window holds too few longer boxcars to compare rows
REDNESS_SIGMA = 5.0  # a row that exceeds the median redness by this many errors is down-weighted


@dataclass(frozen=True)
class PulseEstimate:
    time_s: float
    dm: float
    sigma_s: float  # as recorded
    first: int  # the pulse fills channels first:last
    last: int
    level: int  # of the pyramid
    is_smeared: bool = True


@dataclass(frozen=True)
class FitWindow:
    estimate: PulseEstimate
    data: FitData
    initial_pulse: Pulse  # `estimate`, in the window's samples and rows
    baseline: Baseline
    noise: float  # the expected σ of the matched filter, relative to white noise
    local_noise: float  # the same from this window alone, without the trigger's
    edges: np.ndarray  # row i is the sum of channels edges[i]:edges[i + 1]
    power: np.ndarray  # (nchan, WINDOW_SAMPLES), as recorded
    means: np.ndarray  # of `power`, off the pulse


def cut_window(
    pyramid: Pyramid, mask: PulseMask, estimate: PulseEstimate, noise: float
) -> FitWindow:
    """The window without the pulses in `mask`. `noise` is the trigger's, relative to white."""
    level, nchan, tsamp_s = (
        estimate.level,
        pyramid.header.nchan,
        pyramid.get_tsamp_s(estimate.level),
    )
    arrivals = compute_arrival_samples(pyramid, estimate.time_s, estimate.dm, level)
    starts = np.rint(arrivals).astype(np.int64) - WINDOW_SAMPLES // 2
    power = pyramid.gather_samples(level, starts, WINDOW_SAMPLES)
    mask.apply(power, level, starts)

    row_count = math.ceil(nchan / math.ceil(nchan / MAX_ROWS))
    edges = np.arange(row_count + 1) * nchan // row_count
    by_channel = [arrivals - starts, mask.delays_s / tsamp_s, mask.smearings_s / tsamp_s]
    centres, delays, smearing = np.add.reduceat(by_channel, edges[:-1], 1) / np.diff(edges)
    sampling = 1.0 if row_count == nchan else 2.0  # summed channels were aligned to whole samples
    reference_delay = float(DISPERSION_CONSTANT / pyramid.freqs_mhz[0] ** 2 / tsamp_s)
    channel_dm = float(pyramid.header.channel_dm or 0)
    axes = centres, delays, smearing, sampling, estimate.dm, reference_delay, channel_dm

    sigma = estimate.sigma_s / tsamp_s
    first = min(int(edges.searchsorted(estimate.first)), row_count - 1)
    last = max(int(edges.searchsorted(estimate.last)), first + 1)
    smearing_dm = (estimate.dm - channel_dm) * estimate.is_smeared
    intrinsic_variance = (
        sigma**2 - ((smearing_dm * smearing[(first + last) // 2]) ** 2 + sampling) / 12
    )
    intrinsic_sigma = math.sqrt(max(intrinsic_variance, MIN_SIGMA**2))
    pulse = Pulse(0.0, estimate.dm, intrinsic_sigma, first, last, is_smeared=estimate.is_smeared)

    box, gap = compute_box_and_gap(sigma, WINDOW_SAMPLES)
    min_sigma = (
        (pyramid.header.nbits == 1) * MIN_ONE_BIT_SIGMA_FRACTION * POWER_SIGMA / 2 ** (level / 2)
    )
    for _ in range(2):  # after a dip, again with only the samples before it as the baseline
        channels, means = normalise_channels(power, gap, min_sigma)
        signal, variance = _sum_channels(channels, edges)
        data = FitData(signal, variance, *axes)
        redness = downweight_red_rows(data.signal, data.variance, box, gap)
        profile = compute_profile(data, pulse)
        if not has_trailing_dip(profile, box, gap):
            break
        power[:, WINDOW_SAMPLES // 2 + gap + 1 :] = MISSING
    baseline = choose_baseline(profile, box, gap, noise)
    if baseline.flank < WINDOW_SAMPLES:  # the drift has also inflated each channel's σ
        local_noise = min(subtract_baseline(data.signal, data.variance, baseline), 1)
        noise *= local_noise
    else:  # many rows measure the correlation of channels better than one
        local_noise = min(math.sqrt(redness), MAX_CORRELATION) if row_count < nchan else 1.0
        noise = max(noise, local_noise)
    return FitWindow(estimate, data, pulse, baseline, noise, local_noise, edges, power, means)


def compute_box_and_gap(sigma: float, length: int) -> tuple[int, int]:
    """The `Baseline` fields for a pulse of `sigma`, limited so as to leave off-pulse samples."""
    box = min(max(round(BOX_PER_SIGMA * sigma), 2), length // 8)
    return box, min(int(GAP_SIGMAS * sigma) + 1, length // 4)


@compiled(fastmath=True)
def _sum_channels(channels: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shape = len(edges) - 1, channels.shape[1]
    signal, variance = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for row in range(len(signal)):
        total, count = signal[row], variance[row]
        for channel in range(edges[row], edges[row + 1]):
            values = channels[channel]
            for t in range(len(values)):
                total[t] += values[t]
                count[t] += np.float32(values[t] != 0)
    return signal, variance


@compiled(fastmath=True)
def downweight_red_rows(signal: np.ndarray, variance: np.ndarray, box: int, gap: int) -> float:
    """Divide rows of unusual redness by it, in place, and return the median redness.

    Redness is the off-pulse variance of sums of `box` samples, relative to that of white noise.
    """
    (row_count, length), box = signal.shape, min(box, MAX_REDNESS_BOX)
    redness, boxcars = np.ones(row_count), np.empty(length - box, np.float32)
    for row in range(row_count):
        boxcars[:] = 0
        for lag in range(box):
            values = signal[row, lag:]
            for t in range(length - box):
                boxcars[t] += values[t]
        squares, expected, weights = np.float32(0), np.float32(0), variance[row]
        for t in range(length - box):
            is_off_pulse = np.float32(abs(t + box // 2 - length // 2) > gap + box // 2)
            squares += is_off_pulse * boxcars[t] ** 2
            expected += is_off_pulse * weights[t]
        if expected > 0:
            redness[row] = squares / (expected * box)
    median = max(np.sort(redness)[row_count // 2], 1.0)
    for row in range(row_count):
        if redness[row] / median > 1 + REDNESS_SIGMA * math.sqrt(box / length):
            for t in range(length):
                signal[row, t] /= redness[row] / median
                variance[row, t] /= redness[row] / median
    return median
