"""Baseline subtraction, weighting and quantization of one chunk, for the first pass.

Each level is normalized at its own time scale, so a channel that is noisy only over seconds still
counts for millisecond pulses. A candidate's S/N is measured on the data before this step.
"""

import math
from functools import cache

import numpy as np

from reprocess.core.jit import compiled, hot_loop, inlined, nearest, product
from reprocess.preprocess.unpack_kernels import MISSING

MEDIAN_BLOCKS = 5  # the median of this many replaces a block's statistics, which a burst inflates
MIN_BLOCK_COUNT = 8  # samples present; with fewer, a block's noise is unknown
MIN_VARIANCE = 0.1  # power units squared; below this a channel is constant
MAX_DEVIATION = 2048  # power units (8σ); a power of two whose squares sum in 31 bits over a block
RED_NOISE_SIGMA = 2.5  # lag-1 autocorrelation counts above this many standard errors
RED_NOISE_FACTOR = 4.0  # of the excess lag-1 covariance that is added to the variance
OUTLIER_MEAN_SIGMA = 5  # standard errors by which an outlier block's mean differs from the median
OUTLIER_VARIANCE_RATIO = 2.5  # or its variance over the median; 64 noise samples never reach it
OUTLIER_WEIGHT = 0.75  # a binary fraction, so that sums of weights are exact in any order
OUTLIER_MAX_SIGMA = 2.0  # an outlier block's RMS is scaled down to at most this
LIMIT_SIGMA, MIN_LIMIT_SIGMA = 4.4, 2.0  # samples are clipped here; lower with many channels
MIN_UNIT = 2.5  # quantization steps per σ, with which rounding adds 1.3% to the variance


def choose_quantization(nchan: int) -> tuple[float, int]:
    """`unit`, the value of 1σ in a cleaned sample, and `limit`, the largest magnitude."""
    limit = min(127 // 4, 32767 // nchan)  # the sum of four channels fits 8 bits, and of all 16
    return max(limit / LIMIT_SIGMA, min(limit / MIN_LIMIT_SIGMA, MIN_UNIT)), limit


def get_block_samples(level: int) -> int:
    """Long blocks are cheap at the fine levels, with most of the data; short ones follow drifts."""
    return 256 if level < 3 else 64


@cache
def get_quarter_edges(nchan: int) -> np.ndarray:
    return np.arange(5) * nchan // 4


@hot_loop(fastmath=True)
def sum_blocks(power: np.ndarray, block: int, sums: np.ndarray) -> None:
    """Count, sum, sum of squares and sum of squared first differences: (4, blocks, nchan).

    The sums are integers, exact in any order, so they are equal on every device.
    """
    nchan, length = power.shape
    for channel in range(nchan):
        for b in range(length // block):
            start = b * block
            values = power[channel, start : start + block]
            # The first block has no previous sample, and uses the next one.
            adjacent = power[channel, start - 1 :] if b else power[channel, 1:]
            is_valid, count, total, squares, steps = _sum_in_16_bits(values, adjacent)
            if not is_valid:
                count, total, squares, steps = _sum_block(values, adjacent)
            sums[0, b, channel], sums[1, b, channel] = count, total
            sums[2, b, channel], sums[3, b, channel] = squares, steps


@inlined
def _sum_block(values: np.ndarray, adjacent: np.ndarray) -> tuple[float, float, float, float]:
    count, total, squares, steps = np.int32(0), np.int32(0), 0.0, 0.0
    for t in range(len(values)):
        value = np.int32(values[t])
        step = float(np.int32(value - np.int32(adjacent[t])))
        count = np.int32(count + (value != MISSING))
        total = np.int32(total + value)
        squares += float(value) * float(value)
        steps += step * step
    return float(count), float(total), squares, steps


@inlined
def _sum_in_16_bits(
    values: np.ndarray, adjacent: np.ndarray
) -> tuple[bool, float, float, float, float]:
    """`_sum_block` in half the time. Valid only if all lie within MAX_DEVIATION of the first."""
    total, squares, steps, bits = np.int32(0), np.int32(0), np.int32(0), np.uint16(0)
    for t in range(len(values)):
        offset, step = np.int16(values[t] - values[0]), np.int16(values[t] - adjacent[t])
        bits = np.uint16(bits | np.uint16(offset + MAX_DEVIATION) | np.uint16(step + MAX_DEVIATION))
        total = np.int32(total + offset)
        squares = np.int32(squares + np.int32(offset) * np.int32(offset))
        steps = np.int32(steps + np.int32(step) * np.int32(step))
    n, first, span = float(len(values)), float(values[0]), 2 * MAX_DEVIATION
    is_valid = bool(bits < span) and span < first < 2**16 - span  # nothing wrapped
    return is_valid, n, total + n * first, squares + (2 * total + n * first) * first, float(steps)


@inlined
def compute_block_noise(
    count: float, total: float, squares: float, steps: float, block: int
) -> tuple[float, float]:
    """A block's mean, and its variance with a red-noise term; 0 if it is missing or constant."""
    mean = total / max(count, 1.0)
    variance = max(squares - product(total, mean), 0.0) / max(count - 1, 1.0)
    # Correlated samples sum to more in a boxcar than white noise does.
    covariance = product(variance, 1 - RED_NOISE_SIGMA / math.sqrt(block)) - steps / (2 * block)
    variance += product(RED_NOISE_FACTOR, covariance) if covariance > 0 and count == block else 0.0
    return mean, variance if count >= MIN_BLOCK_COUNT and variance > MIN_VARIANCE else 0.0


@inlined
def get_median_of_five(a: float, b: float, c: float, d: float, e: float) -> float:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))


@inlined
def get_median_start(block_index: int, n_blocks: int) -> int:
    return min(max(block_index - MEDIAN_BLOCKS // 2, 0), n_blocks - MEDIAN_BLOCKS)


@inlined
def compute_median_noise(
    means: np.ndarray, variances: np.ndarray, first: int, block_index: int, channel: int
) -> tuple[float, float]:
    """The median mean and variance of five blocks, with `block_index` in place of empty ones."""
    own_mean, own = means[block_index, channel], variances[block_index, channel]
    v0, v1 = variances[first, channel], variances[first + 1, channel]
    v2, v3 = variances[first + 2, channel], variances[first + 3, channel]
    v4 = variances[first + 4, channel]
    m0, m1 = means[first, channel], means[first + 1, channel]
    m2, m3, m4 = means[first + 2, channel], means[first + 3, channel], means[first + 4, channel]
    mean = get_median_of_five(
        m0 if v0 else own_mean, m1 if v1 else own_mean, m2 if v2 else own_mean,
        m3 if v3 else own_mean, m4 if v4 else own_mean,
    )  # fmt: skip
    variance = get_median_of_five(
        v0 if v0 else own, v1 if v1 else own, v2 if v2 else own,
        v3 if v3 else own, v4 if v4 else own,
    )  # fmt: skip
    return mean, variance


@inlined
def is_outlier_block(
    mean: float, variance: float, median_mean: float, median_variance: float, block: int
) -> bool:
    is_offset = (mean - median_mean) ** 2 * block > OUTLIER_MEAN_SIGMA**2 * median_variance
    return is_offset | (variance > OUTLIER_VARIANCE_RATIO * median_variance)


@compiled()
def compute_baselines(sums: np.ndarray, nchan: int, block: int, unit: float) -> np.ndarray:
    """Baseline, gain and weight of each block and channel: (3, blocks, nchan) float32.

    If under half the channels are outliers in a block, they hold narrowband RFI: each is normalized
    by its own statistics and gets less weight. Otherwise it may be a burst, and is not changed.
    """
    n_blocks = sums.shape[1]
    means, variances = np.empty((n_blocks, nchan)), np.empty((n_blocks, nchan))
    for b in range(n_blocks):
        for c in range(nchan):
            means[b, c], variances[b, c] = compute_block_noise(
                sums[0, b, c], sums[1, b, c], sums[2, b, c], sums[3, b, c], block
            )
    table = np.empty((3, n_blocks, nchan), np.float32)
    median_means, median_variances = np.empty(nchan), np.empty(nchan)
    for b in range(n_blocks):
        first = get_median_start(b, n_blocks)
        for c in range(nchan):
            median_means[c], median_variances[c] = compute_median_noise(
                means, variances, first, b, c
            )
        n_live, n_outliers = 0, 0
        for c in range(nchan):
            n_live += variances[b, c] > 0
            n_outliers += is_outlier_block(
                means[b, c], variances[b, c], median_means[c], median_variances[c], block
            )
        for c in range(nchan):
            table[0, b, c], table[1, b, c], table[2, b, c] = choose_baseline(
                means[b, c], variances[b, c], median_means[c], median_variances[c], block, unit,
                2 * n_outliers < n_live,
            )  # fmt: skip
    return table


@inlined
def choose_baseline(
    mean: float,
    variance: float,
    median_mean: float,
    median_variance: float,
    block: int,
    unit: float,
    is_narrowband: bool,
) -> tuple[float, float, float]:
    is_rfi = is_narrowband & is_outlier_block(mean, variance, median_mean, median_variance, block)
    weight = (OUTLIER_WEIGHT if is_rfi else 1.0) if variance > 0 else 0.0
    # The block's whole variance would suppress a bright burst in part of the band.
    noise = max(variance / OUTLIER_MAX_SIGMA**2 if is_rfi else 0.0, median_variance, MIN_VARIANCE)
    return mean if is_rfi else median_mean, unit * weight / math.sqrt(noise), weight


@inlined
def quantize_sample(
    value: np.uint16, baseline: np.float32, gain: np.float32, limit: np.float32
) -> np.int8:
    scaled = (np.float32(value) - baseline) * gain
    scaled = limit if scaled > limit else scaled
    scaled = -limit if scaled < -limit else scaled
    return np.int8(np.int32(nearest(scaled)) if value != MISSING else np.int32(0))


@hot_loop()
def apply_baselines(
    power: np.ndarray,
    table: np.ndarray,
    limit: int,
    edges: np.ndarray,
    output: np.ndarray,
    column: int,
    quarters: np.ndarray,
) -> None:
    """Write int8 samples to `output` from `column` on, and add each to its row of `quarters`."""
    length = power.shape[1]
    block = length // table.shape[1]
    limit32 = np.float32(limit)
    for quarter in range(4):
        total = quarters[quarter]
        for channel in range(edges[quarter], edges[quarter + 1]):
            cleaned = output[channel, column : column + length]
            for b in range(table.shape[1]):
                source, target = power[channel, b * block :], cleaned[b * block : (b + 1) * block]
                baseline, gain = table[0, b, channel], table[1, b, channel]
                for t in range(len(target)):
                    target[t] = quantize_sample(source[t], baseline, gain, limit32)
            for t in range(len(total)):
                total[t] += cleaned[t]
