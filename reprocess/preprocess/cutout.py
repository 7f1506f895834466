"""Normalised, unclipped windows of the data along a dispersion track."""

import numpy as np

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.jit import compiled
from reprocess.core.statistics import ClipRule, compute_clipped_statistics
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.unpack_kernels import MISSING

# A clean channel has no 4.5σ sample in a window, so it takes one iteration and is unbiased.
CHANNEL_CLIP_RULE = ClipRule(3.5, max_iterations=4, min_count=6, outlier_sigma=4.5, quantum=1.0)


def cut_channels(
    pyramid: Pyramid, time_s: float, dm: float, level: int, n: int, pulse_s: float = 0.0
) -> np.ndarray:
    """(nchan, n) float32 samples of `level`, dedispersed at `dm`, with `time_s` at index n // 2.

    Each channel has zero mean and unit variance, measured further than `pulse_s` from the centre.
    Missing data is zero.
    """
    arrivals = compute_arrival_samples(pyramid, time_s, dm, level)
    power = pyramid.gather_samples(level, np.rint(arrivals).astype(np.int64) - n // 2, n)
    return normalise_channels(power, round(pulse_s / pyramid.get_tsamp_s(level)), 0.0)[0]


def compute_arrival_samples(pyramid: Pyramid, time_s: float, dm: float, level: int) -> np.ndarray:
    """The fractional sample of `level` at which a pulse arrives in each channel."""
    delays_s = compute_delay_s(dm, pyramid.freqs_mhz, pyramid.freqs_mhz[0])
    return pyramid.time_to_sample(level, time_s) + delays_s / pyramid.get_tsamp_s(level)


@compiled()
def normalise_channels(
    power: np.ndarray, gap: int, min_sigma: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Power in σ about each channel's mean, and the means (0 for a dead channel).

    The statistics exclude outliers, and samples within `gap` of the centre. With `min_sigma`, a
    channel that is constant only off the pulse is not dead.
    """
    nchan, length = power.shape
    data, means = np.empty((nchan, length), np.float32), np.zeros(nchan, np.float32)
    off_pulse = np.empty(length, np.float32)
    for channel in range(nchan):
        row, output = power[channel], data[channel]
        for t in range(length):
            off_pulse[t] = row[t]
        if gap > 0:
            off_pulse[max(0, length // 2 - gap) : length // 2 + gap + 1] = MISSING
        means[channel], sigma = compute_clipped_statistics(off_pulse, CHANNEL_CLIP_RULE)
        if sigma < min_sigma:
            present = off_pulse[off_pulse != MISSING]
            if len(present) >= CHANNEL_CLIP_RULE.min_count and row.max() > present.min():
                # Half a level keeps a constant channel from becoming zero, which means missing.
                means[channel], sigma = present.mean() + 0.5, min_sigma
        mean, gain = means[channel], np.float32(1 / sigma if sigma > 0 else 0.0)
        for t in range(length):
            output[t] = (np.float32(row[t]) - mean) * gain if row[t] != MISSING else np.float32(0)
    return data, means
