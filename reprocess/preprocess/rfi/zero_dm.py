"""The zero-DM filter: broadband impulses, radar, mains hum and gain drift."""

import numpy as np

from reprocess.core.jit import compiled, hot_loop, inlined, nearest
from reprocess.preprocess.boxcar import (
    CENTER,
    PEAK_COLUMNS,
    ROW_PADDING,
    find_peaks,
    measure_noise,
    might_exceed,
    sum_band_variance,
)
from reprocess.preprocess.constants import MAX_BOXCAR

ZERO_DM_THRESHOLD = 5.8  # S/N; below the lowest `snr_min`, so whatever is blanked is also fitted
MIN_EXCESS = 2.0  # variance at DM 0 over white noise's; correlated channels alone give 1.3
MIN_QUARTER_FRACTION = 0.25  # of its expected part that each quarter holds of a broadband impulse
MIN_EDGE_FRACTION = 0.1  # of the mean, in an impulse's end samples; else one sample would suffice
FRACTION_BITS = 8  # of the fixed-point common mode
DITHER_STEP = 157  # 2**FRACTION_BITS over the golden ratio, and odd, so offsets spread evenly
SEGMENT = 32 - MAX_BOXCAR  # samples; one vector with the boxcar that follows


@compiled()
def find_common_mode(
    quarters: np.ndarray, variances: np.ndarray, n_live: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Peaks at DM 0, the samples to keep, and the fixed-point value to subtract from each channel.

    `variances` are the quarters' for white noise. Subtraction reduces the S/N of low-DM bursts, so
    it is proportional to the excess variance, and zero in clean data. An impulse is blanked only
    where it makes a peak here, so a bright low-DM burst is still fitted.
    """
    n = quarters.shape[1]
    row = np.zeros(n + ROW_PADDING, np.int16)
    total = row[1 : n + 1]
    for quarter in quarters:
        for t in range(n):
            total[t] += quarter[t]
    variance = sum_band_variance(variances, 0, 4)
    sigma = np.sqrt(variance)
    peaks = np.empty((n // 2 + 1, PEAK_COLUMNS))
    keep, common_mode = np.ones(n, np.int8), np.zeros(n, np.int16)
    if sigma == 0:
        return peaks[:0], keep, common_mode
    count = np.int64(0)  # not a literal, for which Numba would compile `find_peaks` again
    if might_exceed(row, n, ZERO_DM_THRESHOLD * sigma):
        count = find_peaks(row, n, sigma, ZERO_DM_THRESHOLD, np.int64(0), peaks, count)
        peaks[:count, CENTER] -= 1

    noise = measure_noise(row, n, sigma)
    gain = compute_common_mode_gain(noise[1, -1], variance, n_live)
    if gain > 0:
        for t in range(n):
            common_mode[t] = scale_common_mode(total[t], gain)
    if count or might_exceed(-row, n, ZERO_DM_THRESHOLD * sigma):
        _blank_impulses(quarters, total, variances, noise, keep)
    return peaks[:count], keep, common_mode


@inlined
def compute_common_mode_gain(widest_sigma: float, variance: float, n_live: int) -> float:
    """The factor from the sum of all channels to the common mode, given the widest boxcar's σ."""
    excess = widest_sigma * widest_sigma / (MAX_BOXCAR * variance)
    return (1 - 1 / excess) * 2**FRACTION_BITS / n_live if excess > MIN_EXCESS else 0.0


@inlined
def scale_common_mode(total: int, gain: float) -> np.int16:
    return np.int16(np.int32(nearest(total * gain)))


@hot_loop()
def _blank_impulses(
    quarters: np.ndarray,
    total: np.ndarray,
    variances: np.ndarray,
    noise: np.ndarray,
    keep: np.ndarray,
) -> None:
    bound = np.inf  # no boxcar of samples with a smaller magnitude reaches the threshold
    for w in range(MAX_BOXCAR):
        bound = min(bound, (ZERO_DM_THRESHOLD * noise[1, w] - abs(noise[0, w])) / (w + 1))
    for first in range(0, len(total), SEGMENT):
        segment, magnitude = total[first : first + SEGMENT + MAX_BOXCAR], np.int16(0)
        for t in range(len(segment)):
            magnitude = max(magnitude, np.int16(abs(segment[t])))
        if magnitude >= bound:
            for start in range(first, min(first + SEGMENT, len(total))):
                blank_impulse(quarters, total, variances, noise, start, keep)


@inlined
def blank_impulse(
    quarters: np.ndarray,
    total: np.ndarray,
    variances: np.ndarray,
    noise: np.ndarray,
    start: int,
    keep: np.ndarray,
) -> None:
    """Clear `keep` over any broadband impulse that begins at sample `start`."""
    height = 0
    for width in range(min(MAX_BOXCAR, total.shape[0] - start)):
        height += int(total[start + width])
        if abs(height - noise[0, width]) < ZERO_DM_THRESHOLD * noise[1, width]:
            continue
        stop, is_broadband = start + width + 1, True
        for quarter in range(4):
            fraction = (
                MIN_QUARTER_FRACTION * variances[quarter] / sum_band_variance(variances, 0, 4)
            )
            part = 0
            for t in range(start, stop):
                part += int(quarters[quarter, t])
            is_broadband &= part * height >= fraction * height * height
        edge = min(int(total[start]) * height, int(total[stop - 1]) * height) * (width + 1)
        if is_broadband and edge > MIN_EDGE_FRACTION * height * height:
            for t in range(start, stop):
                keep[t] = 0


@inlined
def subtract_common_mode(
    value: int, keep: int, common_mode: int, channel: int, limit: int
) -> np.int8:
    # Each channel rounds at a different point, so that together they subtract fractions.
    dither = np.int16(channel * DITHER_STEP & (2**FRACTION_BITS - 1))
    residual = np.int16(value - np.int16(np.int16(common_mode + dither) >> FRACTION_BITS))
    clipped = max(min(residual, np.int16(limit)), np.int16(-limit))
    return np.int8(clipped if keep else 0)


@hot_loop()
def remove_common_mode(
    output: np.ndarray,
    column: int,
    keep: np.ndarray,
    common_mode: np.ndarray,
    weight: np.ndarray,
    limit: int,
) -> None:
    n_blocks, nchan = weight.shape
    block = len(keep) // n_blocks
    for b in range(n_blocks):
        kept, common = keep[b * block : (b + 1) * block], common_mode[b * block : (b + 1) * block]
        n_changes = 0
        for t in range(block):
            n_changes += (kept[t] == 0) | (common[t] != 0)
        if not n_changes:
            continue
        for channel in range(nchan):
            if weight[b, channel] > 0:
                values = output[channel, column + b * block :]
                for t in range(len(kept)):
                    values[t] = subtract_common_mode(values[t], kept[t], common[t], channel, limit)
