"""Peaks at DM 0, blanking and common-mode subtraction, for a batch of chunks."""

import math

import numpy as np

from reprocess.preprocess.boxcar import ROW_PADDING, sum_band_variance
from reprocess.preprocess.constants import MAX_BOXCAR
from reprocess.preprocess.rfi import cleaner, zero_dm
from reprocess.preprocess.rfi.zero_dm import (
    ZERO_DM_THRESHOLD,
    compute_common_mode_gain,
    scale_common_mode,
    subtract_common_mode,
)
from reprocess.search.dedisperse.cuda.boxcar import (
    NO_ROW,
    ROW_SAMPLES,
    find_peaks,
    measure_noise,
    might_exceed,
)
from reprocess.search.dedisperse.cuda.jit import (
    THREADS,
    DeviceArray,
    cuda,
    kernel,
    to_device_function,
)
from reprocess.search.dedisperse.cuda.normalization import WEIGHT

compute_white_variances = to_device_function(cleaner.compute_white_variances)
blank_impulse = to_device_function(zero_dm.blank_impulse)


@kernel
def find_common_mode(
    quarters: DeviceArray,
    weight_sums: DeviceArray,
    block: int,
    unit: float,
    level: int,
    first: int,
    variances: DeviceArray,
    common_mode: DeviceArray,
    keep: DeviceArray,
    kept_fractions: DeviceArray,
    peaks: DeviceArray,
    count: DeviceArray,
) -> None:
    """A block per chunk, from the level's chunk `first` on. `kept_fractions` is per block."""
    row = cuda.shared.array(ROW_SAMPLES, np.int16)
    negative = cuda.shared.array(ROW_SAMPLES, np.int16)
    scratch = cuda.shared.array((3, THREADS), np.float64)
    noise = cuda.shared.array((2, MAX_BOXCAR), np.float64)
    white_variances = cuda.shared.array(4, np.float64)
    n_live = cuda.shared.array(1, np.int64)
    chunk, thread, n = cuda.blockIdx.x, cuda.threadIdx.x, quarters.shape[2]

    if thread == 0:
        n_live[0] = compute_white_variances(weight_sums[chunk, : n // block], unit, white_variances)
        for quarter in range(4):
            variances[chunk, quarter] = white_variances[quarter]
    for t in range(thread, n + ROW_PADDING, THREADS):
        total = 0
        if 1 <= t <= n:
            for quarter in range(4):
                total += int(quarters[chunk, quarter, t - 1])
            common_mode[chunk, t - 1], keep[chunk, t - 1] = 0, 1
        row[t], negative[t] = total, -total
    cuda.syncthreads()

    variance = sum_band_variance(white_variances, 0, 4)
    if variance > 0:
        sigma = math.sqrt(variance)
        measure_noise(row, n, sigma, scratch, noise)
        gain = compute_common_mode_gain(noise[1, MAX_BOXCAR - 1], variance, n_live[0])
        for t in range(thread, n, THREADS):
            common_mode[chunk, t] = scale_common_mode(row[t + 1], gain)
        has_peaks = might_exceed(row, n, ZERO_DM_THRESHOLD * sigma) and find_peaks(
            row, n, sigma, ZERO_DM_THRESHOLD, noise, (level, first + chunk, NO_ROW), peaks, count
        )
        if has_peaks or might_exceed(negative, n, ZERO_DM_THRESHOLD * sigma):
            parts, totals = quarters[chunk], row[1 : n + 1]
            for start in range(thread, n, THREADS):
                # Threads that overlap write the same value.
                blank_impulse(parts, totals, white_variances, noise, start, keep[chunk])
    cuda.syncthreads()

    for b in range(thread, n // block, THREADS):
        samples = 0
        for t in range(b * block, (b + 1) * block):
            samples += int(keep[chunk, t])
        kept_fractions[chunk, b] = samples / block


@kernel
def remove_common_mode(
    tile: DeviceArray,
    column: int,
    keep: DeviceArray,
    common_mode: DeviceArray,
    table: DeviceArray,
    block: int,
    limit: int,
) -> None:
    """A block per channel and chunk."""
    channel, chunk, n = cuda.blockIdx.x, cuda.blockIdx.y, keep.shape[1]
    for t in range(cuda.threadIdx.x, n, THREADS):
        is_kept, amount = keep[chunk, t], common_mode[chunk, t]
        if (is_kept == 0 or amount != 0) and table[chunk, WEIGHT, t // block, channel] > 0:
            t_tile = column + chunk * n + t
            value = tile[channel, t_tile]
            tile[channel, t_tile] = subtract_common_mode(value, is_kept, amount, channel, limit)
