"""A model of the digitiser, estimated from its output, and its response to a burst."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtri

from reprocess.core.header import Header
from reprocess.core.jit import compiled
from reprocess.formats.observation import Block, Observation
from reprocess.formats.samples import unpack
from reprocess.preprocess.unpack_kernels import MIN_PADDING_SAMPLES, mask_padding
from reprocess.simulate.template import Template, normal_cdf

MAX_AMPLITUDE_SIGMA = 300.0  # per pixel: the solver's limit when the S/N saturates
MAX_SOLVER_ITERATIONS = 30  # the secant method normally converges in under ten
SNR_TOLERANCE = 1e-3  # relative; far below the scatter of a measured S/N
MIN_ESTIMATE_SIZE = 8  # samples for a variance, or channels for a correlation
CLIP_SIGMA = 4  # limits the effect of impulsive RFI on the noise estimate
MAX_CORRELATION = 0.5  # the largest that mixing only adjacent channels can produce


@cache
def get_normal_quantiles() -> np.ndarray:
    """A lookup table from 16 random bits to a standard normal deviate."""
    return ndtri((np.arange(1 << 16) + 0.5) / (1 << 16)).astype(np.float32)


def is_coarse(header: Header) -> bool:
    """Whether the quantisation step is comparable to σ, so that a burst cannot simply be added."""
    return header.nbits <= 2


def get_stored_range(header: Header) -> tuple[float, float]:
    if header.nbits == 32:
        return -math.inf, math.inf
    low = -(1 << header.nbits - 1) if header.signed else 0
    return float(low), float(low + (1 << header.nbits) - 1)


def get_recorded_mask(block: Block) -> np.ndarray:
    """True for samples that were neither dropped nor zero-padded, by the search's own rule."""
    is_recorded = block.present.copy()
    if block.packed.shape[1] >= 4 and len(is_recorded):  # shorter samples are often zero by chance
        mask_padding(block.packed, len(is_recorded), is_recorded)
    return is_recorded


def read_recorded_mask(observation: Observation, start: int, count: int) -> np.ndarray:
    """The same, with enough context to judge a run of zeros at either end of the range."""
    first = max(start - MIN_PADDING_SAMPLES, 0)
    stop = min(start + count + MIN_PADDING_SAMPLES, observation.header.n_samples)
    return get_recorded_mask(observation.read(first, stop - first))[start - first :][:count]


def get_row_scales(block: Block, header: Header) -> tuple[np.ndarray, np.ndarray]:
    """The edges of the block's rows, and their scales: (rows, npol, nchan), 0 in bad channels."""
    if block.scaling is None:
        edges = np.array([0, len(block.packed)], np.int64)
        return edges, np.ones((1, header.npol, header.nchan), np.float32)
    return block.scaling.edges, block.scaling.scale * (block.scaling.weight > 0)[:, None, :]


@dataclass(frozen=True, eq=False)
class DigitiserModel:
    """The digitiser's noise and levels. Arrays have shape (intensity pols, nchan, ...)."""

    sigma: np.ndarray  # of the noise: in levels if coarse, else in scaled power; 0 if dead
    level_cdf: np.ndarray  # coarse only: the fraction of the samples below each level
    thresholds: np.ndarray  # coarse only: the lower edge of each level but the first, in σ
    headroom: np.ndarray  # from the mean to the highest level, in σ
    correlation: float  # between neighbouring channels

    def compute_snr(self, template: Template, amplitude: float, n_samples: int) -> float:
        """The expected S/N of a matched filter, for a burst that peaks at `amplitude` σ."""
        response = self.sigma, self.thresholds, self.headroom, self.correlation
        return _compute_matched_snr(template, amplitude, n_samples, response)

    def solve_amplitude(self, template: Template, snr: float, n_samples: int) -> float:
        """The peak amplitude, in σ, that gives `snr`, or the closest S/N if it saturates."""
        can_saturate = np.isfinite(self.headroom).any() or self.thresholds.size
        limit = MAX_AMPLITUDE_SIGMA if can_saturate else math.inf
        # S/N is concave in amplitude, so the secant method converges from below.
        previous, previous_snr, amplitude = 0.0, 0.0, 1e-4
        for _ in range(MAX_SOLVER_ITERATIONS):
            achieved_snr = self.compute_snr(template, amplitude, n_samples)
            is_saturated = amplitude == limit and achieved_snr < snr
            if is_saturated or abs(achieved_snr - snr) <= SNR_TOLERANCE * snr:
                break
            slope = (achieved_snr - previous_snr) / (amplitude - previous)
            if slope <= 0:
                break
            previous, previous_snr = amplitude, achieved_snr
            amplitude = min(max(amplitude + (snr - achieved_snr) / slope, amplitude / 10), limit)
        return amplitude


def estimate_digitiser(block: Block, header: Header) -> DigitiserModel:
    """Estimate the digitiser's noise and levels from a block of its output."""
    pols = list(header.intensity_pols)
    is_recorded = get_recorded_mask(block)
    shape = (len(pols), header.nchan)
    no_levels = np.zeros((*shape, 0))
    if is_recorded.sum() < MIN_ESTIMATE_SIZE:
        return DigitiserModel(np.zeros(shape), no_levels, no_levels, np.zeros(shape), 0.0)
    stored = unpack(block.packed[is_recorded], header)[:, pols]
    edges, scales = get_row_scales(block, header)
    scale = np.median(np.abs(scales[:, pols]), axis=0)
    low, high = get_stored_range(header)
    # First differences in time suppress drift, steps between rows and slow RFI.
    with np.errstate(invalid="ignore"):
        diffs = np.subtract(stored[1:], stored[:-1], dtype=np.float32)
    if header.nbits == 32:
        diffs[~np.isfinite(diffs)] = 0

    if is_coarse(header):
        levels = np.arange(int(low), int(high) + 2)
        level_cdf = np.stack([np.mean(stored < level, axis=0, dtype="f4") for level in levels], -1)
        level_cdf = level_cdf.astype(np.float64)
        level_fractions = np.diff(level_cdf)
        variance = level_fractions @ levels[:-1] ** 2 - (level_fractions @ levels[:-1]) ** 2
        sigma = np.sqrt(np.maximum(variance, 0)) * (scale > 0)
        thresholds = ndtri(level_cdf[..., 1:-1])
        headroom = np.full(shape, np.inf)
        return DigitiserModel(sigma, level_cdf, thresholds, headroom, _estimate_correlation(diffs))

    headroom_levels = high - np.mean(stored, axis=0, dtype="f8") if math.isfinite(high) else high
    # Winsorise all channels at once; `core.statistics` would treat zero differences as missing.
    for _ in range(2):
        limit = CLIP_SIGMA * np.sqrt(np.mean(diffs**2, axis=0))
        diffs = np.clip(diffs, -limit, limit)
    stored_sigma = np.sqrt(np.mean(diffs**2, axis=0, dtype="f8") / 2)
    if len(scales) > 1:
        diffs *= np.repeat(scales[:, pols], np.diff(edges), axis=0)[is_recorded][1:]
        sigma = np.sqrt(np.mean(diffs**2, axis=0, dtype="f8") / 2)
    else:
        sigma = stored_sigma * scale
    headroom = headroom_levels / (stored_sigma + 1e-30)
    return DigitiserModel(sigma, no_levels, no_levels, headroom, _estimate_correlation(diffs))


def _estimate_correlation(diffs: np.ndarray) -> float:
    """Correlation of adjacent channels, minus that of distant channels, which RFI causes."""
    diffs = diffs[:, 0]
    norm = np.sqrt(np.einsum("tc,tc->c", diffs, diffs))
    if np.count_nonzero(norm) < MIN_ESTIMATE_SIZE:
        return 0.0

    def correlate_at(lag: int) -> float:
        product = np.einsum("tc,tc->c", diffs[:, lag:], diffs[:, :-lag])
        norms = norm[lag:] * norm[:-lag]
        return float(np.median(product[norms > 0] / norms[norms > 0])) if norms.any() else 0.0

    distant_lag = max(len(norm) // 8, 3)
    return float(np.clip(correlate_at(1) - correlate_at(distant_lag), 0.0, MAX_CORRELATION))


@compiled
def _compute_matched_snr(
    template: Template, amplitude: float, n_samples: int, response: tuple
) -> float:
    """The filter is the mean change of each pixel, in units of that pixel's noise."""
    sigma, thresholds, headroom, correlation = response
    first, step, table = template.first, template.step, template.table
    nchan, entry_count = table.shape
    energy = cross_term = 0.0
    change, neighbour = np.zeros(entry_count), np.zeros(entry_count)
    for p in range(len(sigma)):
        for c in range(nchan):
            change, neighbour = neighbour, change
            baseline_level = 0.0
            for threshold in thresholds[p, c]:
                baseline_level += normal_cdf(-threshold)
            for j in range(entry_count):
                power, sample = amplitude * table[c, j], first[c] + j * step[c]
                change[j] = 0.0
                if sigma[p, c] == 0 or abs(table[c, j]) < 1e-6 or not 0 <= sample < n_samples:
                    continue
                if thresholds.shape[2]:
                    level = 0.0
                    for threshold in thresholds[p, c]:
                        level += normal_cdf(power - threshold)
                    change[j] = (level - baseline_level) / sigma[p, c]
                else:
                    change[j] = min(power, headroom[p, c])
                energy += change[j] ** 2 * step[c]
                if c:
                    k = (sample - first[c - 1] + step[c - 1] // 2) // step[c - 1]
                    if 0 <= k < entry_count:
                        cross_term += change[j] * neighbour[k] * step[c]
    return energy / math.sqrt(energy + 2 * correlation * cross_term) if energy else 0.0
