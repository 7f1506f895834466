"""Non-maximum suppression of the peaks in one window of one level.

A bright pulse raises a plateau over thousands of DMs, on which the noise makes a peak every few
samples. A second burst is a prominent maximum above that plateau.
"""

import numpy as np

from reprocess.core.jit import compiled

CELL_SAMPLES, CELL_SWEEP = 4, 8  # samples of time and of sweep; tracks in a cell overlap
MAX_UNFILTERED_PEAKS = 200  # up to this many are cheap to keep
PROMINENCE_SIGMA = 3.0  # σ above the median of the surrounding cells
RING_CELLS = 2  # the distance at which a burst's own sidelobes have fallen to a third
NEIGHBOR_OFFSETS = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))


def suppress_non_maxima(
    sample: np.ndarray, sweep: np.ndarray, band: np.ndarray, snr: np.ndarray, delays: np.ndarray
) -> np.ndarray:
    """The indices to keep. `delays` are those of each band's edges, for one sample of sweep."""
    kept = np.arange(len(snr))
    if len(snr) > MAX_UNFILTERED_PEAKS:
        kept = np.flatnonzero(_find_prominent(sample, sweep, band, snr, delays))
    # The highest S/N in each cell, over all bands.
    kept = kept[np.argsort(-snr[kept], kind="stable")]
    middle = ((sample[kept] + sweep[kept] / 2) // CELL_SAMPLES).astype(np.int64)
    cells = (sweep[kept] // CELL_SWEEP).astype(np.int64) * 2**48 + middle
    return kept[np.unique(cells, return_index=True)[1]]


@compiled()
def _find_prominent(
    sample: np.ndarray, sweep: np.ndarray, band: np.ndarray, snr: np.ndarray, delays: np.ndarray
) -> np.ndarray:
    """Each band has a plateau of its own height, and so its own DM-time plane."""
    start = sample.min()
    rows, columns = np.empty(len(snr), np.int64), np.empty(len(snr), np.int64)
    for i in range(len(snr)):
        top, bottom = delays[band[i], 0] * sweep[i], delays[band[i], 1] * sweep[i]
        rows[i] = RING_CELLS + int((bottom - top) / CELL_SWEEP)
        columns[i] = RING_CELLS + int((sample[i] - start + (top + bottom) / 2) / CELL_SAMPLES)
    shape = len(delays), rows.max() + RING_CELLS + 1, columns.max() + RING_CELLS + 1
    planes = np.zeros(shape, np.float32)
    for i in range(len(snr)):
        planes[band[i], rows[i], columns[i]] = max(planes[band[i], rows[i], columns[i]], snr[i])
    prominent = np.zeros(len(snr), np.bool_)
    for i in range(len(snr)):
        peak_snr, b, row, column = np.float32(snr[i]), band[i], rows[i], columns[i]
        if peak_snr < planes[b, row, column]:
            continue
        n_higher, n_comparable = 0, 0
        for row_step, column_step in NEIGHBOR_OFFSETS:
            n_higher += planes[b, row + row_step, column + column_step] > peak_snr
            n_comparable += (
                planes[b, row + RING_CELLS * row_step, column + RING_CELLS * column_step]
                > peak_snr - PROMINENCE_SIGMA
            )
        prominent[i] = not n_higher and 2 * n_comparable <= len(NEIGHBOR_OFFSETS)
    return prominent
