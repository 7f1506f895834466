"""Boxcar detection in a row in shared memory. All threads of a block call these together."""

import math

import numpy as np

from reprocess.preprocess import boxcar
from reprocess.preprocess.boxcar import (
    CLIP_MAX_ITERATIONS,
    add_saturating,
    compute_clip_range,
    compute_clipped_noise,
    find_best_boxcar,
    get_max_normalized,
    sum_boxcars,
)
from reprocess.preprocess.constants import MAX_BOXCAR
from reprocess.search.dedisperse.cuda.jit import (
    THREADS,
    DeviceArray,
    cuda,
    device,
    sum_over_block,
    to_device_function,
)

ROW_SAMPLES = 6272  # a chunk, the longest sweep that the tree adds, and ROW_PADDING
# A peak has the CPU's columns and these. Window i is searched after chunk i.
LEVEL, WINDOW, PEAK_COLUMNS = range(boxcar.PEAK_COLUMNS, boxcar.PEAK_COLUMNS + 3)
NO_ROW = -1  # the row index of a peak at DM 0

write_peak = to_device_function(boxcar.write_peak)


@device
def might_exceed(row: DeviceArray, n: int, limit: float) -> bool:
    max1 = max2 = max3 = max4 = np.int16(0)
    for t in range(cuda.threadIdx.x, n, THREADS):
        one, two, three, four = sum_boxcars(row, np.uint16(t))  # unsigned: no wraparound test
        max1, max2, max3, max4 = max(max1, one), max(max2, two), max(max3, three), max(max4, four)
    return cuda.syncthreads_or(np.int32(get_max_normalized(max1, max2, max3, max4) >= limit)) != 0


@device
def measure_noise(
    row: DeviceArray, n: int, white_sigma: float, scratch: DeviceArray, noise: DeviceArray
) -> None:
    """Fill shared `noise`, (2, widths), with the mean and σ of each boxcar's sum."""
    for width in range(MAX_BOXCAR):
        min_sigma = white_sigma * math.sqrt(width + 1.0)
        mean, sigma = 0.0, min_sigma
        for _ in range(CLIP_MAX_ITERATIONS):
            low, high = compute_clip_range(mean, sigma)
            count, total, squares = 0, 0, 0
            for t in range(cuda.threadIdx.x, n, THREADS):
                boxcar_sum = np.int16(0)
                for k in range(width + 1):
                    boxcar_sum = add_saturating(boxcar_sum, row[t + k])
                height = int(boxcar_sum)
                if low <= height <= high and height != 0:
                    count, total, squares = count + 1, total + height, squares + height * height
            sums = sum_over_block(scratch, float(count), float(total), float(squares))
            mean, sigma, converged = compute_clipped_noise(
                sums[0], sums[1], sums[2], min_sigma, sigma
            )
            if converged:
                break
        if cuda.threadIdx.x == 0:
            noise[0, width], noise[1, width] = mean, sigma
    cuda.syncthreads()


@device
def find_peaks(
    row: DeviceArray,
    n: int,
    white_sigma: float,
    threshold: float,
    noise: DeviceArray,
    location: tuple[int, int, int],
    peaks: DeviceArray,
    count: DeviceArray,
) -> bool:
    """Append the peaks of (level, window, row index), in any order; return whether any exist.

    `count` keeps increasing when `peaks` is full.
    """
    found = 0
    for t in range(cuda.threadIdx.x, n, THREADS):
        snr = find_best_boxcar(row, t, noise)[0]
        if snr < threshold or find_best_boxcar(row, t + 1, noise)[0] > snr:
            continue
        if t > 0 and find_best_boxcar(row, t - 1, noise)[0] >= snr:
            continue
        found = 1
        slot = cuda.atomic.add(count, 0, 1)
        if slot < peaks.shape[0]:
            peaks[slot, LEVEL], peaks[slot, WINDOW] = location[0], location[1]
            write_peak(peaks[slot], location[2], row, t, noise, white_sigma)
    return cuda.syncthreads_or(np.int32(found)) != 0
