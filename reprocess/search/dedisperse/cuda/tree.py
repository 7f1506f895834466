"""Execute the tree on the GPU: a launch per stage, and a block per row and window.

The CPU keeps one row per node. Here each row that a later stage reads has its own storage, so
that a stage's rows are independent. A row is searched while it is still in shared memory.
"""

import math

import numpy as np

from reprocess.preprocess import boxcar
from reprocess.preprocess.boxcar import ROW_PADDING
from reprocess.preprocess.constants import MAX_BOXCAR
from reprocess.search.dedisperse import cpu
from reprocess.search.dedisperse.cpu import BAND, EXTRA, N_SOURCES, SOURCES, TARGET, align_samples
from reprocess.search.dedisperse.cuda.boxcar import (
    ROW_SAMPLES,
    find_peaks,
    measure_noise,
    might_exceed,
)
from reprocess.search.dedisperse.cuda.jit import (
    THREADS,
    DeviceArray,
    cuda,
    device,
    kernel,
    to_device_function,
)
from reprocess.search.dedisperse.tree import BANDS, NONE

N_BANDS = len(BANDS)
INDEX = cpu.STAGE  # a launch covers one stage, so this column holds the row index instead

sum_band_variance = to_device_function(boxcar.sum_band_variance)


class Schedule:
    """The rows of a tree by stage, with their offsets in one window's work array."""

    def __init__(self, rows: np.ndarray, n: int) -> None:
        self._rows = rows
        extra = rows["last"] - rows["first"] + ROW_PADDING
        if n + extra.max() > ROW_SAMPLES:
            raise ValueError("a row of the tree does not fit in shared memory")
        sources = rows["source"][rows["stage"] > 0]
        is_stored = np.isin(np.arange(len(rows)), sources)
        lengths = np.where(is_stored, align_samples(n + extra), 0)
        self._target = np.where(is_stored, lengths.cumsum() - lengths, NONE)
        self._order = np.argsort(rows["stage"], kind="stable")
        self.window_size = int(lengths.sum())

    def build_operations(self, tile_stride: int) -> np.ndarray:
        """One per row, by stage. Offsets count from a window's start in the tile or work array."""
        operations = cpu.build_operations(self._rows, self._target, tile_stride)
        operations[:, INDEX] = np.arange(len(operations))
        return operations[self._order]

    def list_stages(self, n_rows: int) -> list[tuple[int, int]]:
        """The first operation of each stage, and how many of them the first `n_rows` rows need."""
        stage = self._rows["stage"]
        sizes = np.bincount(stage)
        firsts = sizes.cumsum() - sizes
        return list(zip(firsts.tolist(), np.bincount(stage[:n_rows]).tolist(), strict=True))


@device
def _compute_row(
    operation: DeviceArray,
    source: DeviceArray,
    start: int,
    n: int,
    row: DeviceArray,
    work: DeviceArray,
    window_start: int,
) -> None:
    """Sum into shared `row`, and then store it: with no store between them, loads can overlap.

    A signed `while` with unsigned indices is unrolled, and has no tests for negative indices.
    """
    t, length, n_sources = cuda.threadIdx.x, n + operation[EXTRA], operation[N_SOURCES]
    a, b = source[start + operation[SOURCES] :], source[start + operation[SOURCES + 1] :]
    c, d = source[start + operation[SOURCES + 2] :], source[start + operation[SOURCES + 3] :]
    while n_sources == 1 and t < length:
        i, t = np.uint64(t), t + THREADS
        row[i] = a[i]
    while n_sources == 2 and t < length:
        i, t = np.uint64(t), t + THREADS
        row[i] = a[i] + b[i]
    while n_sources == 3 and t < length:
        i, t = np.uint64(t), t + THREADS
        row[i] = a[i] + b[i] + c[i]
    while t < length:
        i, t = np.uint64(t), t + THREADS
        row[i] = a[i] + b[i] + c[i] + d[i]
    if operation[TARGET] != NONE:
        t, target = cuda.threadIdx.x, work[window_start + operation[TARGET] :]
        while t < length:
            i, t = np.uint64(t), t + THREADS
            target[i] = row[i]


@kernel
def sum_channels(
    operations: DeviceArray,
    tile: DeviceArray,
    n: int,
    n_remaining: int,
    work: DeviceArray,
    window_size: int,
) -> None:
    """Stage 0. Windows lie `n` apart in the flat `tile` and `window_size` apart in `work`."""
    row = cuda.shared.array(ROW_SAMPLES, np.int16)
    operation, window = operations[cuda.blockIdx.x], cuda.blockIdx.y
    _compute_row(
        operation,
        tile,
        window * n,
        min(n, n_remaining - window * n),
        row,
        work,
        window * window_size,
    )


@kernel
def sum_rows(
    operations: DeviceArray,
    first_operation: int,
    n: int,
    n_remaining: int,
    work: DeviceArray,
    window_size: int,
    band_sigmas: DeviceArray,
    thresholds: DeviceArray,
    level: int,
    first: int,
    peaks: DeviceArray,
    count: DeviceArray,
) -> None:
    """A later stage, and the search of its rows, from the level's window `first` on."""
    row = cuda.shared.array(ROW_SAMPLES, np.int16)
    scratch = cuda.shared.array((3, THREADS), np.float64)
    noise = cuda.shared.array((2, MAX_BOXCAR), np.float64)
    operation, window = operations[first_operation + cuda.blockIdx.x], cuda.blockIdx.y
    n_tracks, band = min(n, n_remaining - window * n), operation[BAND]
    _compute_row(operation, work, window * window_size, n_tracks, row, work, window * window_size)
    cuda.syncthreads()
    if band != NONE and band_sigmas[window, band] > 0:
        sigma, threshold = band_sigmas[window, band], thresholds[level, band]
        if might_exceed(row, n_tracks, sigma * threshold):
            measure_noise(row, n_tracks, sigma, scratch, noise)
            location = level, first + window, operation[INDEX]
            find_peaks(row, n_tracks, sigma, threshold, noise, location, peaks, count)


@kernel
def compute_band_sigmas(
    variances: DeviceArray,
    n_chunks: int,
    n_windows: int,
    is_first: bool,
    latest: DeviceArray,
    band_sigmas: DeviceArray,
) -> None:
    """One block. A quarter with no data in a window keeps its `latest` variance."""
    for quarter in range(cuda.threadIdx.x, 4, THREADS):
        variance = 0.0 if is_first else latest[quarter]
        for window in range(n_windows):
            if window < n_chunks and variances[window, quarter] > 0:
                variance = variances[window, quarter]
            variances[window, quarter] = variance
        latest[quarter] = variance
    cuda.syncthreads()
    for window in range(cuda.threadIdx.x, n_windows, THREADS):
        for band in range(N_BANDS):
            first, last = BANDS[band]
            band_sigmas[window, band] = math.sqrt(sum_band_variance(variances[window], first, last))


@kernel
def prepare_tile(tile: DeviceArray, tail: DeviceArray, is_first: bool, end: int, stop: int) -> None:
    """Copy in the previous batch's tail, and zero `end` to `stop`. A block per channel."""
    channel = cuda.blockIdx.x
    for t in range(cuda.threadIdx.x, tail.shape[1], THREADS):
        tile[channel, t] = 0 if is_first else tail[channel, t]
    for t in range(end + cuda.threadIdx.x, stop, THREADS):
        tile[channel, t] = 0


@kernel
def save_tail(tile: DeviceArray, start: int, tail: DeviceArray) -> None:
    """A block per channel."""
    channel = cuda.blockIdx.x
    for t in range(cuda.threadIdx.x, tail.shape[1], THREADS):
        tail[channel, t] = tile[channel, start + t]
