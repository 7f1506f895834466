"""The Milky Way's total DM along a sight line, in NE2001 (Cordes & Lazio 2002), from a grid."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

GRID_FILE = Path(__file__).parent / "data" / "ne2001.npz"  # made by scripts/ne2001_grid.py
LOG_STEP = 0.004  # the file holds ln(DM) in these steps
# Rows are uniform in asinh(b / PLANE_DEG), so densest in the plane, where DM changes fastest.
PLANE_DEG = 3.0
POLE = np.arcsinh(90 / PLANE_DEG)


def dm_galactic(gl_deg: ArrayLike, gb_deg: ArrayLike) -> np.ndarray:
    """DM in pc/cm³ to the edge of the Galaxy; NaN where a coordinate is NaN."""
    grid = _load_log_dm()
    gl_deg, gb_deg = np.broadcast_arrays(np.asarray(gl_deg, float), np.asarray(gb_deg, float))
    valid = np.isfinite(gl_deg) & (np.abs(gb_deg) <= 90)
    rows, columns = grid.shape[0] - 1, grid.shape[1] - 1  # the last column repeats the first
    y = (np.arcsinh(np.where(valid, gb_deg, 0) / PLANE_DEG) / POLE + 1) / 2 * rows
    x = np.where(valid, gl_deg, 0) % 360 / 360 * columns
    i, j = np.clip(y.astype(int), 0, rows - 1), np.clip(x.astype(int), 0, columns - 1)
    below, above = (grid[k, j] + (x - j) * (grid[k, j + 1] - grid[k, j]) for k in (i, i + 1))
    return np.where(valid, np.exp(below + (y - i) * (above - below)), np.nan)


@cache
def _load_log_dm() -> np.ndarray:
    with np.load(GRID_FILE) as file:
        return file["log_dm"] * np.float32(LOG_STEP)
