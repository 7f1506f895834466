"""Baseline subtraction and quantization, for a batch of chunks."""

import numpy as np

from reprocess.core.jit import product
from reprocess.preprocess.rfi import normalization
from reprocess.preprocess.rfi.normalization import (
    choose_baseline,
    compute_block_noise,
    get_median_start,
    is_outlier_block,
    quantize_sample,
)
from reprocess.preprocess.unpack_kernels import MISSING
from reprocess.search.dedisperse.cuda.jit import (
    THREADS,
    DeviceArray,
    cuda,
    kernel,
    sum_over_block,
    to_device_function,
)

# The planes of `moments` (float64) and `table` (float32), both (chunks, 3, blocks, nchan).
COUNT, MEAN, VARIANCE = range(3)
BASELINE, GAIN, WEIGHT = range(3)
GROUP_THREADS = max(THREADS // 8, 2)  # read one block of samples, a memory sector at a time

compute_median_noise = to_device_function(normalization.compute_median_noise)


@kernel
def measure_blocks(power: DeviceArray, block: int, moments: DeviceArray) -> None:
    """A block of threads per channel and chunk."""
    sums = cuda.shared.array((4, THREADS), np.int64)
    channel, chunk, thread = cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x
    n_blocks = power.shape[2] // block
    for first in range(0, n_blocks, THREADS // GROUP_THREADS):
        b = first + thread // GROUP_THREADS
        count = total = squares = steps = np.int64(0)
        if b < n_blocks:
            for t in range(b * block + thread % GROUP_THREADS, (b + 1) * block, GROUP_THREADS):
                value = np.int64(power[chunk, channel, t])
                step = value - np.int64(power[chunk, channel, t - 1 if b else t + 1])
                count += value != MISSING
                total += value
                squares += value * value
                steps += step * step
        sums[0, thread], sums[1, thread] = count, total
        sums[2, thread], sums[3, thread] = squares, steps
        cuda.syncthreads()
        if b < n_blocks and thread % GROUP_THREADS == 0:
            for other in range(thread + 1, thread + GROUP_THREADS):
                count, total = count + sums[0, other], total + sums[1, other]
                squares, steps = squares + sums[2, other], steps + sums[3, other]
            moments[chunk, COUNT, b, channel] = count
            moments[chunk, MEAN, b, channel], moments[chunk, VARIANCE, b, channel] = (
                compute_block_noise(float(count), float(total), float(squares), float(steps), block)
            )
        cuda.syncthreads()


@kernel
def compute_baselines(
    moments: DeviceArray,
    block: int,
    unit: float,
    edges: DeviceArray,
    table: DeviceArray,
    weight_sums: DeviceArray,
) -> None:
    """Fill `table` and `weight_sums`. A block of threads per block and chunk."""
    scratch = cuda.shared.array((3, THREADS), np.float64)
    b, chunk, thread = cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x
    means, variances = moments[chunk, MEAN], moments[chunk, VARIANCE]
    first = get_median_start(b, cuda.gridDim.x)
    n_live, n_outliers = 0.0, 0.0
    for c in range(thread, moments.shape[3], THREADS):
        median_mean, median_variance = compute_median_noise(means, variances, first, b, c)
        n_live += variances[b, c] > 0
        n_outliers += is_outlier_block(
            means[b, c], variances[b, c], median_mean, median_variance, block
        )
    n_live, n_outliers, _ = sum_over_block(scratch, n_live, n_outliers, 0.0)
    is_narrowband = 2 * n_outliers < n_live

    for quarter in range(4):
        squares, n_live = 0.0, 0.0
        for c in range(edges[quarter] + thread, edges[quarter + 1], THREADS):
            median_mean, median_variance = compute_median_noise(means, variances, first, b, c)
            mean, variance = means[b, c], variances[b, c]
            baseline, gain, weight = choose_baseline(
                mean, variance, median_mean, median_variance, block, unit, is_narrowband
            )
            table[chunk, BASELINE, b, c], table[chunk, GAIN, b, c] = baseline, gain
            table[chunk, WEIGHT, b, c] = weight
            squares += product(weight, weight)
            n_live += weight > 0
        squares, n_live, _ = sum_over_block(scratch, squares, n_live, 0.0)
        if thread == 0:
            weight_sums[chunk, b, quarter, 0], weight_sums[chunk, b, quarter, 1] = squares, n_live


@kernel
def apply_baselines(
    power: DeviceArray,
    table: DeviceArray,
    block: int,
    limit: int,
    edges: DeviceArray,
    tile: DeviceArray,
    column: int,
    quarters: DeviceArray,
) -> None:
    """Write int8 samples to `tile` from `column` on. A block per block, quarter and chunk."""
    b, quarter, chunk = cuda.blockIdx.x, cuda.blockIdx.y, cuda.blockIdx.z
    start, limit32 = column + chunk * power.shape[2], np.float32(limit)
    for t in range(b * block + cuda.threadIdx.x, (b + 1) * block, THREADS):
        total = 0
        for c in range(edges[quarter], edges[quarter + 1]):
            baseline, gain = table[chunk, BASELINE, b, c], table[chunk, GAIN, b, c]
            value = quantize_sample(power[chunk, c, t], baseline, gain, limit32)
            tile[c, start + t] = value
            total += int(value)
        quarters[chunk, quarter, t] = total


@kernel
def count_used_samples(
    moments: DeviceArray,
    table: DeviceArray,
    kept_fractions: DeviceArray,
    n_blocks: int,
    used: DeviceArray,
) -> None:
    """Add each channel's samples at full weight. A block per chunk; the sums are exact."""
    chunk = cuda.blockIdx.x
    for c in range(cuda.threadIdx.x, used.shape[0], THREADS):
        samples = 0.0
        for b in range(n_blocks):
            if table[chunk, WEIGHT, b, c] == 1:
                samples += product(kept_fractions[chunk, b], moments[chunk, COUNT, b, c])
        cuda.atomic.add(used, c, samples)
