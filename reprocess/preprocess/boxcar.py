"""Boxcar detection in one time series, at DM 0 or dedispersed, against its measured noise."""

import math

import numpy as np

from reprocess.core.jit import compiled, hot_loop, inlined, product
from reprocess.preprocess.constants import MAX_BOXCAR

ROW_PADDING = MAX_BOXCAR + 4  # samples that a row holds beyond those searched
SCREEN_SEGMENT = 1024  # samples: short enough to exclude most of a row, long enough to vectorize
SCREEN_OVERLAP = 16  # samples; one vector, although three would suffice
SCREEN_SINGLE_FRACTION = 0.73  # √3 - 1, rounded down; see `screen_row`
CLIP_SIGMA = 3.0  # noise is measured on the samples within this many σ
CLIPPED_VARIANCE = 0.9733  # the variance of a unit Gaussian that is clipped at CLIP_SIGMA
INT16_MAX = 32767
CLIP_MAX = INT16_MAX - 1.0  # so that a saturated sum is an outlier
CLIP_MAX_ITERATIONS = 8
CLIP_CONVERGENCE = 1.03  # iteration stops when σ grows by less than this factor
# Columns of a peak. CENTER is the boxcar's sample, and NOISE its σ over that of white noise.
ROW_INDEX, CENTER, WIDTH, SNR, NOISE, PEAK_COLUMNS = range(6)


@inlined
def sum_band_variance(variances: np.ndarray, first: int, last: int) -> float:
    """The sum over band quarters `first` to `last`, in the same order on every device."""
    variance = 0.0
    for quarter in range(first, last):
        variance += variances[quarter]
    return variance


@inlined
def sum_boxcars(
    row: np.ndarray, t: int | np.uint16
) -> tuple[np.int16, np.int16, np.int16, np.int16]:
    one = row[t + 1]
    two = np.int16(one + row[t + 2])
    three = np.int16(two + row[t])
    return one, two, three, np.int16(three + row[t + 3])


@hot_loop()
def screen_row(row: np.ndarray, n: int, limit: float) -> bool:
    """`might_exceed` with half the loads, for a row with SCREEN_OVERLAP extra samples.

    A boxcar of four passes only if two adjacent samples sum to `limit`, and one of three only if
    two do or the third reaches √3 - 1 of it. Noise does so in few segments of a row.
    """
    for first in range(0, n, SCREEN_SEGMENT):
        segment, length = row[first:], min(SCREEN_SEGMENT, n - first)
        one = two = np.int16(0)
        for t in range(length + SCREEN_OVERLAP):
            one, two = max(one, segment[t]), max(two, np.int16(segment[t] + segment[t + 1]))
        is_possible = two >= limit or one >= SCREEN_SINGLE_FRACTION * limit
        if is_possible and might_exceed(segment, length, limit):
            return True
    return False


@hot_loop()
def might_exceed(row: np.ndarray, n: int, limit: float) -> bool:
    """Whether any boxcar's sum, divided by the square root of its width, reaches `limit`.

    Sums wrap in 16 bits, but only where a single sample is far above any threshold.
    """
    max1 = max2 = max3 = max4 = np.int16(0)
    for t in range(n):
        one, two, three, four = sum_boxcars(row, t)
        max1, max2, max3, max4 = max(max1, one), max(max2, two), max(max3, three), max(max4, four)
    return get_max_normalized(max1, max2, max3, max4) >= limit


@inlined
def get_max_normalized(one: np.int16, two: np.int16, three: np.int16, four: np.int16) -> float:
    return max(float(one), two / math.sqrt(2.0), three / math.sqrt(3.0), four / 2.0)


# This clipping is separate from core.statistics, whose float sums depend on their order. Integer
# sums do not, so CUDA threads can share them and still equal the CPU's to the last bit.
@inlined
def compute_clip_range(mean: float, sigma: float) -> tuple[np.int32, np.int32]:
    radius = product(CLIP_SIGMA, sigma)
    return np.int32(max(mean - radius, -CLIP_MAX)), np.int32(min(mean + radius, CLIP_MAX))


@inlined
def compute_clipped_noise(
    count: float, total: float, squares: float, min_sigma: float, previous_sigma: float
) -> tuple[float, float, bool]:
    """Mean and σ from the sums within the clip range, and whether σ has converged."""
    mean = total / max(float(count), 1.0)
    variance = max(squares / max(float(count), 1.0) - product(mean, mean), 0.0)
    sigma = max(math.sqrt(variance / CLIPPED_VARIANCE), min_sigma)
    return mean, sigma, sigma < CLIP_CONVERGENCE * previous_sigma


@inlined
def add_saturating(a: np.int16, b: np.int16) -> np.int16:
    return np.int16(min(max(int(a) + int(b), -INT16_MAX - 1), INT16_MAX))


@hot_loop()
def _keep_within(values: np.ndarray, low: np.int16, high: np.int16, kept: np.ndarray) -> int:
    """Copy `values` with zeros for outliers, and count the others. A zero is a missing sample."""
    count = np.uint16(0)
    for t in range(len(values)):
        value = np.int16(values[t] if min(max(values[t], low), high) == values[t] else 0)
        kept[t], count = value, np.uint16(count + (value != 0))
    return int(count)


@hot_loop()
def _sum_powers(pairs: np.ndarray, bound: int) -> tuple[int, int]:
    """Sum and sum of squares of int16 values within `bound`, two in each word of `pairs`.

    Words fill whole vectors, and segments keep the sums in 32 bits: each doubles the speed.
    """
    length = (2**31 - 1) // (2 * max(bound, 1) ** 2)
    total = squares = 0
    for first in range(0, len(pairs), length):
        segment, total32, squares32 = pairs[first : first + length], np.int32(0), np.int32(0)
        for t in range(len(segment)):
            even, odd = np.int32(np.int16(segment[t])), np.int32(segment[t] >> 16)
            total32 = np.int32(total32 + even + odd)
            squares32 = np.int32(squares32 + even * even + odd * odd)
        total, squares = total + int(total32), squares + int(squares32)
    return total, squares


@compiled()
def measure_noise(row: np.ndarray, n: int, white_sigma: float) -> np.ndarray:
    """Mean and σ of each boxcar's sum, (2, widths), for `n` < 2**16. σ is at least white.

    The estimate grows from `white_sigma`, so a bright pulse in a short row cannot inflate it.
    """
    noise = np.zeros((2, MAX_BOXCAR))
    sums, kept = np.zeros(n, np.int16), np.zeros(n + n % 2, np.int16)
    pairs = kept.view(np.int32)
    for width in range(MAX_BOXCAR):
        shifted = row[width:]
        for t in range(n):
            sums[t] = add_saturating(sums[t], shifted[t])
        min_sigma = white_sigma * np.sqrt(width + 1.0)
        mean, sigma = 0.0, min_sigma
        for _ in range(CLIP_MAX_ITERATIONS):
            low, high = compute_clip_range(mean, sigma)
            count = _keep_within(sums, np.int16(low), np.int16(high), kept)
            total, squares = _sum_powers(pairs, max(abs(int(low)), abs(int(high))))
            mean, sigma, converged = compute_clipped_noise(count, total, squares, min_sigma, sigma)
            if converged:
                break
        noise[0, width], noise[1, width] = mean, sigma
    return noise


@inlined
def find_best_boxcar(row: np.ndarray, t: int, noise: np.ndarray) -> tuple[np.float32, int]:
    """The highest S/N of the boxcars centered on sample t + 1, and its width."""
    best_snr, best_width, total = np.float32(-np.inf), 0, np.float32(0)
    for width in range(MAX_BOXCAR):
        total += np.float32(row[t + (3 if width == 3 else (width + 1) % 3)])  # offsets 1, 2, 0, 3
        snr = (total - np.float32(noise[0, width])) * np.float32(1 / noise[1, width])
        if snr > best_snr:
            best_snr, best_width = snr, width + 1
    return best_snr, best_width


@inlined
def write_peak(
    peak: np.ndarray, row_index: int, row: np.ndarray, t: int, noise: np.ndarray, white_sigma: float
) -> None:
    snr, width = find_best_boxcar(row, t, noise)
    peak[ROW_INDEX], peak[CENTER] = row_index, t + (1.0 if width % 2 else 1.5)
    peak[WIDTH], peak[SNR] = width, snr
    peak[NOISE] = noise[1, width - 1] / (white_sigma * math.sqrt(width))


@compiled()
def find_peaks(
    row: np.ndarray,
    n: int,
    white_sigma: float,
    threshold: float,
    row_index: int,
    peaks: np.ndarray,
    count: int,
) -> int:
    """Append the local maxima above `threshold`. The returned count may exceed `len(peaks)`."""
    noise, flags = measure_noise(row, n, white_sigma), np.zeros(n // 8 + 1, np.uint64)
    _flag_samples(row, noise, threshold, flags.view(np.uint8)[:n])
    return _append_peaks(row, flags, noise, white_sigma, threshold, row_index, peaks, count)


@hot_loop()
def _flag_samples(row: np.ndarray, noise: np.ndarray, threshold: float, flags: np.ndarray) -> None:
    """Flag where a boxcar might reach `threshold`. The limits are one less, for rounding."""
    limit1 = np.int32(noise[0, 0] + threshold * noise[1, 0] - 1)
    limit2 = np.int32(noise[0, 1] + threshold * noise[1, 1] - 1)
    limit3 = np.int32(noise[0, 2] + threshold * noise[1, 2] - 1)
    limit4 = np.int32(noise[0, 3] + threshold * noise[1, 3] - 1)
    for t in range(len(flags)):
        one = np.int32(row[t + 1])
        two = np.int32(one + row[t + 2])
        three = np.int32(two + row[t])
        four = np.int32(three + row[t + 3])
        flags[t] = (one >= limit1) | (two >= limit2) | (three >= limit3) | (four >= limit4)


@hot_loop()
def _append_peaks(
    row: np.ndarray,
    flags: np.ndarray,
    noise: np.ndarray,
    white_sigma: float,
    threshold: float,
    row_index: int,
    peaks: np.ndarray,
    count: int,
) -> int:
    """Each word of `flags` has a byte for each of eight samples, and most words are zero."""
    next_t, snr, next_snr = -1, np.float32(0), np.float32(0)
    for word in range(len(flags)):
        bits, t = flags[word], 8 * word
        while bits:
            if bits & np.uint64(1):
                previous_snr = snr
                if t != next_t:  # the previous sample has no flag, so it is below the threshold
                    previous_snr, next_snr = np.float32(0), find_best_boxcar(row, t, noise)[0]
                snr, next_snr, next_t = next_snr, find_best_boxcar(row, t + 1, noise)[0], t + 1
                if (snr >= threshold) & (previous_snr < snr) & (snr >= next_snr):
                    if count < len(peaks):
                        write_peak(peaks[count], row_index, row, t, noise, white_sigma)
                    count += 1
            bits, t = bits >> np.uint64(8), t + 1
    return count
