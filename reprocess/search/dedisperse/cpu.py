"""Execute the tree on the CPU, with one row per node so that the work stays in cache."""

import numpy as np

from reprocess.core.jit import compiled, hot_loop, inlined
from reprocess.preprocess.boxcar import PEAK_COLUMNS, ROW_PADDING, find_peaks, screen_row
from reprocess.search.dedisperse.tree import MIDDLE, NONE, RADIX

ALIGN = 128  # samples; rows are whole vectors long, so that no loop has a scalar tail
LEAD = 16  # columns of a tile before its first track: rounding makes some shifts negative
CACHE_LINE_BYTES = 64  # also added to row lengths, so that rows fall in different cache sets
INITIAL_PEAKS = 1024  # the buffer grows when a window has more
# Columns of an operation, followed by the offsets of its four sources.
STAGE, TARGET, EXTRA, BAND, N_SOURCES, SOURCES = range(6)


def align_samples(samples: np.ndarray | int) -> np.ndarray | int:
    return -(-samples // ALIGN) * ALIGN


def count_tail_samples(rows: np.ndarray) -> int:
    """The columns of a tile beyond the window searched, for the longest sweep."""
    leaves = rows[rows["stage"] == 0]
    longest_sweep = int((leaves["last"] + leaves["shift"].max(axis=1)).max())
    return int(align_samples(longest_sweep + ROW_PADDING + LEAD))


def build_operations(rows: np.ndarray, target: np.ndarray, tile_stride: int) -> np.ndarray:
    """The operation of each row, given its offset `target`. An absent source has offset 0."""
    source, start = rows["source"].astype(np.int64), rows["first"][:, None] + rows["shift"]
    source_row = np.clip(source, 0, len(rows) - 1)
    from_rows = target[source_row] + start - rows["first"][source_row]
    offsets = np.where(rows["stage"][:, None] == 0, source * tile_stride + start + LEAD, from_rows)
    extra, n_sources = rows["last"] - rows["first"] + ROW_PADDING, (source != NONE).sum(axis=1)
    offsets[source == NONE] = 0
    return np.column_stack([rows["stage"], target, extra, rows["band"], n_sources, offsets])


class Dedisperser:
    """Searches tiles of cleaned data, (nchan + 1, stride) int8, whose last row is zeros."""

    def __init__(self, rows: np.ndarray, nchan: int, max_tracks: int) -> None:
        padding = ALIGN + CACHE_LINE_BYTES
        self.stride = int(align_samples(max_tracks)) + count_tail_samples(rows) + ALIGN + padding
        extra = rows["last"] - rows["first"] + ROW_PADDING
        # Node 0 of each buffer is a row of zeros, for sums of one source.
        node, is_leaf = rows["node"] + 1, rows["stage"] == 0
        sizes = np.zeros((2, node.max() + 2), np.int64)
        np.maximum.at(sizes, (1 - is_leaf, node + 1), align_samples(max_tracks + extra) + padding)
        sizes[:, 1] = sizes.max()
        starts = sizes.cumsum(axis=1)
        target = starts[1 - is_leaf, node]
        self._leaves = _allocate_aligned(starts[0, -1], np.int8)
        self._nodes = _allocate_aligned(starts[1, -1], np.int16)
        self._operations = build_operations(rows, target, self.stride)
        is_absent = is_leaf[:, None] & (rows["source"] == NONE)
        self._operations[:, SOURCES:][is_absent] = nchan * self.stride  # the tile's row of zeros
        self._peaks = np.empty((INITIAL_PEAKS, PEAK_COLUMNS))

    def search_tile(
        self, tile: np.ndarray, n_rows: int, n: int, sigmas: np.ndarray, thresholds: np.ndarray
    ) -> np.ndarray:
        """Peaks in the first `n_rows` rows, for `n` tracks. Their time counts from `first`."""
        operations, buffers = self._operations[:n_rows], (tile.ravel(), self._leaves, self._nodes)
        while True:
            count = _search_rows(operations, buffers, n, sigmas, thresholds, self._peaks)
            if count <= len(self._peaks):
                return self._peaks[:count].copy()
            self._peaks = np.empty((2 * count, PEAK_COLUMNS))


def _allocate_aligned(size: int, dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector store straddles two."""
    array: np.ndarray = np.zeros(size + CACHE_LINE_BYTES, dtype)
    return array[-array.ctypes.data % CACHE_LINE_BYTES // array.itemsize :][:size]


@inlined
def _sum_sources(
    output: np.ndarray, source: np.ndarray, offsets: np.ndarray, n_sources: int
) -> None:
    a, b = source[offsets[0] :], source[offsets[1] :]
    c, d = source[offsets[2] :], source[offsets[3] :]
    if n_sources <= 2:
        for t in range(len(output)):
            output[t] = a[t] + b[t]
    elif n_sources == 3:
        for t in range(len(output)):
            output[t] = a[t] + b[t] + c[t]
    else:
        for t in range(len(output)):
            output[t] = a[t] + b[t] + c[t] + d[t]


@compiled()
def _search_rows(
    operations: np.ndarray,
    buffers: tuple[np.ndarray, np.ndarray, np.ndarray],
    n: int,
    white_sigmas: np.ndarray,
    thresholds: np.ndarray,
    peaks: np.ndarray,
) -> int:
    limits = np.empty(len(thresholds))
    for band, sigma in enumerate(white_sigmas):
        limits[band] = sigma * thresholds[band] if sigma > 0 else np.inf
    count = first = np.int64(0)  # not a literal, for which Numba would compile the callees again
    index = _compute_rows(operations, first, buffers, n, limits)
    while index < len(operations):
        row, band = buffers[2][operations[index, TARGET] :], operations[index, BAND]
        count = find_peaks(row, n, white_sigmas[band], thresholds[band], index, peaks, count)
        index = _compute_rows(operations, index + 1, buffers, n, limits)
    return int(count)


@hot_loop()
def _compute_rows(
    operations: np.ndarray,
    first: int,
    buffers: tuple[np.ndarray, np.ndarray, np.ndarray],
    n: int,
    limits: np.ndarray,
) -> int:
    """Compute rows from `first` on, and stop at one that might hold a peak."""
    tile, leaves, nodes = buffers
    for index in range(first, len(operations)):
        operation = operations[index]
        start, offsets = operation[TARGET], operation[SOURCES : SOURCES + RADIX]
        stop = start + (n + operation[EXTRA] + ALIGN - 1) // ALIGN * ALIGN
        if operation[STAGE] == 0:
            _sum_sources(leaves[start:stop], tile, offsets, operation[N_SOURCES])
            continue
        output, band = nodes[start:stop], operation[BAND]
        if band == MIDDLE and limits[band] == np.inf:
            continue
        if operation[STAGE] == 1:
            _sum_sources(output, leaves, offsets, operation[N_SOURCES])
        else:
            _sum_sources(output, nodes, offsets, operation[N_SOURCES])
        if band != NONE and limits[band] < np.inf and screen_row(output, n, limits[band]):
            return index
    return len(operations)
