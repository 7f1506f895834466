"""The samples around a burst, and their likelihood. Times are in samples of the window.

A model's `signal` is the power at the digitiser's input, in σ of one recorded sample.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, rel_entr

from reprocess.core.dispersion import DISPERSION_CONSTANT
from reprocess.core.statistics import compute_clipped_rms
from reprocess.errors import ReprocessError
from reprocess.preprocess.cutout import compute_arrival_samples, normalise_channels
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.unpack_kernels import MISSING
from reprocess.search.fit.pulse_model import TINY, FitData
from reprocess.search.fit.window import downweight_red_rows
from reprocess.search.pulse_mask import PulseMask
from reprocess.telescope.high_pass import get_high_pass_s

FITTED_SAMPLES = 256
FLANK_SAMPLES = 384  # on each side of those, for the baseline and the noise
MIN_SAMPLES_PER_WIDTH = 8  # of the search's FWHM, so the fit covers 16 to 32 widths
MAX_ROWS = 96  # more channels are summed in groups; the 1-bit surveys' are not
RFI_GAP_WIDTHS = 3  # a row with excess power further than this from the burst is down-weighted
NOISE_SUBBANDS = 8  # wide enough to include the correlation of neighbouring channels
# No bit is certain, so that one wrong bit in a saturated burst does not dominate the fit.
BIT_ERROR_RATE = 1e-4


@dataclass(frozen=True, eq=False)
class BurstWindow:
    """Arrays have the shape (rows, FITTED_SAMPLES), with the highest frequency first."""

    geometry: FitData  # only its axes are used
    values: np.ndarray  # the fraction of ones in 1-bit data; otherwise in the units of `signal`
    counts: np.ndarray  # the effective number of independent samples in a pixel; 0 if missing
    baseline_levels: np.ndarray | None  # 1-bit data: per row, the baseline above the threshold
    freqs_mhz: np.ndarray
    time_s: float  # of an offset of 0, in the highest channel
    tsamp_s: float
    high_pass_samples: float  # the filter's time constant; infinite if there is none

    def predict_values(self, signal: np.ndarray) -> np.ndarray:
        if self.baseline_levels is None:
            return signal
        return BIT_ERROR_RATE + (1 - 2 * BIT_ERROR_RATE) * ndtr(signal + self.baseline_levels)

    def compute_deviance(self, signal: np.ndarray) -> float:
        """-2 ln(likelihood) plus a constant: binomial for 1-bit data, and otherwise χ²."""
        expected, values = self.predict_values(signal), self.values
        if self.baseline_levels is None:
            return float(np.vdot(self.counts, (values - expected) ** 2))
        divergence = rel_entr(values, expected) + rel_entr(1 - values, 1 - expected)
        return 2 * float(np.vdot(self.counts, divergence))

    def compute_derivatives(self, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Per pixel: the derivative of ln(likelihood) by the signal, and its Fisher information."""
        expected = self.predict_values(signal)
        if self.baseline_levels is None:
            return self.counts * (self.values - expected), self.counts
        slopes = np.exp(-0.5 * (signal + self.baseline_levels) ** 2) / math.sqrt(2 * math.pi)
        weights = self.counts * slopes / (expected * (1 - expected))
        return weights * (self.values - expected), weights * slopes


def cut_burst_window(
    pyramid: Pyramid, time_s: float, dm: float, width_s: float, mask: PulseMask
) -> BurstWindow:
    """The window along the track of a burst that the search found with a FWHM of `width_s`."""
    header, length = pyramid.header, FITTED_SAMPLES + 2 * FLANK_SAMPLES
    level = max(math.floor(math.log2(width_s / header.tsamp_s / MIN_SAMPLES_PER_WIDTH)), 0)
    tsamp_s, fitted = pyramid.get_tsamp_s(level), slice(FLANK_SAMPLES, -FLANK_SAMPLES)
    arrivals = compute_arrival_samples(pyramid, time_s, dm, level)
    starts = np.rint(arrivals).astype(np.int64) - FITTED_SAMPLES // 2
    power = pyramid.gather_samples(level, starts - FLANK_SAMPLES, length)
    mask.apply(power, level, starts - FLANK_SAMPLES)
    high_pass_samples = get_high_pass_s(header) / tsamp_s
    if math.isfinite(high_pass_samples):  # the undershoot is not the baseline
        power[:, fitted.stop :] = MISSING
    channels, means = normalise_channels(power, FITTED_SAMPLES // 2)
    is_present = (power != MISSING) & (means > 0)[:, None]
    if not is_present[:, fitted].any():
        raise ReprocessError("there are no usable samples around the burst")

    row_count = math.ceil(header.nchan / math.ceil(header.nchan / MAX_ROWS))
    edges = np.arange(row_count + 1) * header.nchan // row_count

    def sum_rows(by_channel: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_channel, edges[:-1], dtype=float)

    def average_rows(by_channel: np.ndarray) -> np.ndarray:
        return sum_rows(by_channel) / np.diff(edges)

    signal, present_counts = sum_rows(channels), sum_rows(is_present)
    weights = _measure_weights(signal, present_counts, max(round(width_s / tsamp_s), 1))
    counts, baseline_levels = 2**level * present_counts * weights, None
    values = signal / (present_counts + TINY) / 2 ** (level / 2)
    if header.nbits == 1:
        counts *= len(header.intensity_pols)
        ones = sum_rows(is_present * _convert_to_fractions(pyramid, power, time_s))
        values = ones / (present_counts + TINY)
        flank_counts = np.delete(present_counts, fitted, 1).sum(axis=1, keepdims=True)
        baselines = np.delete(ones, fitted, 1).sum(axis=1, keepdims=True) / (flank_counts + TINY)
        baseline_levels = ndtri(baselines.clip(BIT_ERROR_RATE, 1 - BIT_ERROR_RATE))

    empty = np.zeros((row_count, FITTED_SAMPLES), np.float32)
    geometry = FitData(
        empty,
        empty,
        centres=average_rows(arrivals - starts),
        delays=average_rows(mask.delays_s) / tsamp_s,
        smearing=average_rows(mask.smearings_s) / tsamp_s,
        sampling=1.0 if row_count == header.nchan else 2.0,  # channels align to whole samples
        dm=float(dm),
        reference_delay=DISPERSION_CONSTANT / header.ref_freq_mhz**2 / tsamp_s,
        channel_dm=float(header.channel_dm or 0),
    )
    samples = values[:, fitted].copy(), counts[:, fitted].copy(), baseline_levels
    freqs_mhz = average_rows(pyramid.freqs_mhz)
    return BurstWindow(geometry, *samples, freqs_mhz, time_s, tsamp_s, high_pass_samples)


def _measure_weights(signal: np.ndarray, counts: np.ndarray, box: int) -> np.ndarray:
    """Per pixel, white noise's variance over that measured off the burst in `box` samples."""
    signal, variance = signal.astype(np.float32), counts.astype(np.float32)
    downweight_red_rows(signal, variance, box, min(RFI_GAP_WIDTHS * box, FITTED_SAMPLES // 2))
    weights = variance / (counts + TINY)
    signal[:, FLANK_SAMPLES:-FLANK_SAMPLES] = 0
    subbands = np.arange(0, len(signal), math.ceil(len(signal) / NOISE_SUBBANDS))
    sums = np.add.reduceat([signal, variance * weights * (signal != 0)], subbands, 1)
    totals, variances = np.lib.stride_tricks.sliding_window_view(sums, box, 2).sum(axis=3)
    noise = compute_clipped_rms(totals[variances > 0] / np.sqrt(variances[variances > 0]), 1.0)
    return weights / max(noise, 1.0) ** 2


def _convert_to_fractions(pyramid: Pyramid, power: np.ndarray, time_s: float) -> np.ndarray:
    """The fraction of ones in each pixel of 1-bit data."""
    sample = min(max(round(pyramid.time_to_sample(0, time_s)), 0), pyramid.header.n_samples - 1)
    block = pyramid.unpacker.read_block(sample, 1, 1)
    span = block.gain[0].sum(axis=1)
    floor = np.rint(block.offset[0] + np.minimum(span, 0))
    with np.errstate(divide="ignore", invalid="ignore"):  # in disabled channels
        return np.nan_to_num((power - floor[:, None]) / np.abs(span)[:, None]).clip(0, 1)
