"""Packed words to power, and power to the next level: (chunks, nchan, samples) uint16."""

import numpy as np

from reprocess.core.jit import product
from reprocess.preprocess.unpack_kernels import (
    MASK_SAMPLES,
    MISSING,
    average_pair,
    extract_field,
    to_power,
)
from reprocess.search.dedisperse.cuda.jit import (
    THREADS,
    DeviceArray,
    cuda,
    device,
    kernel,
    reinterpret_as_float,
)

PATCH_SAMPLES, PATCH_WORDS = 128, 32
PATCH_PITCH = PATCH_WORDS + 1  # so that a column lies in 32 different banks of shared memory


@kernel
def transpose_words(words: DeviceArray, n_words: int, columns: DeviceArray) -> None:
    """(samples, words) to (words, samples). A block per patch, read and written along its rows."""
    patch = cuda.shared.array((PATCH_SAMPLES, PATCH_PITCH), np.uint32)
    start, first = cuda.blockIdx.x * PATCH_SAMPLES, cuda.blockIdx.y * PATCH_WORDS
    height = min(PATCH_SAMPLES, words.shape[0] - start)
    width = min(PATCH_WORDS, n_words - first)
    for i in range(cuda.threadIdx.x, height * width, THREADS):
        t = i // width
        patch[t, i - t * width] = words[start + t, first + i - t * width]
    cuda.syncthreads()
    for column in range(width):
        for t in range(cuda.threadIdx.x, height, THREADS):
            columns[first + column, start + t] = patch[t, column]


@device
def _find_scale_row(edges: DeviceArray, sample: int) -> int:
    """The row of scales that covers `sample`, by bisection."""
    low, high = 0, edges.shape[0] - 1
    while high - low > 1:
        middle = (low + high) // 2
        if edges[middle] <= sample:
            low = middle
        else:
            high = middle
    return low


@kernel
def unpack_fields(
    columns: DeviceArray,
    present: DeviceArray,
    fill: DeviceArray,
    edges: DeviceArray,
    gain: DeviceArray,
    offset: DeviceArray,
    word: DeviceArray,
    shift: DeviceArray,
    mask: int,
    sign_bit: int,
    is_float: bool,
    power: DeviceArray,
) -> None:
    """A block per channel and chunk."""
    channel, chunk, n = cuda.blockIdx.x, cuda.blockIdx.y, power.shape[2]
    mask32, sign32 = np.uint32(mask), np.uint32(sign_bit)
    row = _find_scale_row(edges, chunk * n)
    for t in range(cuda.threadIdx.x, n, THREADS):
        sample = chunk * n + t
        mask_row = sample // MASK_SAMPLES
        fill_bits = np.int64(fill[mask_row, channel]) if mask_row < fill.shape[0] else 0
        if sample >= present.shape[0] or not present[sample] or (fill_bits >> t % MASK_SAMPLES) & 1:
            power[chunk, channel, t] = MISSING
            continue
        while edges[row + 1] <= sample:
            row += 1
        total = offset[row, channel]
        for pol in range(word.shape[1]):
            bits = columns[word[channel, pol], sample]
            if is_float:
                value = reinterpret_as_float(bits)
            else:
                value = extract_field(bits, shift[channel, pol], mask32, sign32)
            total += product(value, gain[row, channel, pol])
        power[chunk, channel, t] = to_power(total)


@kernel
def halve_chunks(power: DeviceArray, n_chunks: int, coarser: DeviceArray, first: int) -> None:
    """Fill `coarser` from its chunk `first` on. A block per channel and half of a coarser chunk."""
    channel, chunk, half = cuda.blockIdx.x, cuda.blockIdx.y, power.shape[2] // 2
    target, start = first + chunk // 2, chunk % 2 * half
    for t in range(cuda.threadIdx.x, half, THREADS):
        pair = 0  # MISSING twice, after an odd last chunk
        if chunk < n_chunks:
            pair = int(power[chunk, channel, 2 * t]) | int(power[chunk, channel, 2 * t + 1]) << 16
        coarser[target, channel, start + t] = average_pair(np.uint32(pair))
