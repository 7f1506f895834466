"""Make, or check, the grid behind `dm_galactic`. Needs gfortran and `pip install pyne2001`.

    python scripts/ne2001_grid.py make     # 35,000 sight lines
    python scripts/ne2001_grid.py check    # 3,000 others, at random

A coarse grid is halved again and again. A new node is computed if interpolation did badly near
it at the level before, and interpolated otherwise, so the work goes to clumps and arm tangents.
"""

import argparse

import numpy as np
import pyne2001
from scipy.ndimage import maximum_filter

from reprocess.crossmatch import galactic_dm

FIRST_SHAPE = (33, 46)  # latitudes, and longitudes from 0° to 360°
SIGHT_LINES = (5000, 9000, 10_000, 10_000)  # the most that each halving may compute


def model(gl_deg: np.ndarray, gb_deg: np.ndarray) -> np.ndarray:
    return np.array([pyne2001.get_galactic_dm(*line) for line in zip(gl_deg, gb_deg, strict=True)])


def compute(log_dm: np.ndarray, chosen: np.ndarray) -> None:
    """Put the model's values in at the chosen nodes."""
    gb_deg = galactic_dm.PLANE_DEG * np.sinh(np.linspace(-1, 1, len(log_dm)) * galactic_dm.POLE)
    gl_deg = np.linspace(0, 360, log_dm.shape[1])
    rows, columns = np.nonzero(chosen[:, :-1])
    log_dm[rows, columns] = np.log(model(gl_deg[columns], gb_deg[rows]))
    log_dm[:, -1] = log_dm[:, 0]


def halve(grid: np.ndarray) -> np.ndarray:
    for _ in range(2):
        finer = np.repeat(grid, 2, axis=0)
        grid = ((finer[:-1] + finer[1:]) / 2).T
    return grid


def make() -> None:
    log_dm = np.zeros(FIRST_SHAPE)
    compute(log_dm, np.ones(FIRST_SHAPE, bool))
    surprise = np.ones(FIRST_SHAPE)
    for budget in SIGHT_LINES:
        guess = halve(log_dm)
        need = halve(maximum_filter(surprise, 2, mode="wrap") + surprise)
        need[::2, ::2] = -1  # known already
        threshold = np.sort(need, axis=None)[-budget]
        log_dm = guess.copy()
        compute(log_dm, need >= max(threshold, 1e-6))
        surprise = np.abs(log_dm - guess)
        surprise[::2, ::2] = maximum_filter(surprise, 3, mode="wrap")[::2, ::2]
        print(f"{log_dm.shape}: {np.count_nonzero(need >= max(threshold, 1e-6))} sight lines")
    np.savez_compressed(
        galactic_dm.GRID_FILE, log_dm=np.rint(log_dm / galactic_dm.LOG_STEP).astype("i2")
    )


def check() -> None:
    rng = np.random.default_rng(2001)
    print("sight lines   within 10%   median error   95th percentile")
    for limit_deg in (90, 5, 1):
        gl_deg = rng.uniform(0, 360, 1000)
        gb_deg = np.degrees(np.arcsin(rng.uniform(-1, 1, 1000) * np.sin(np.radians(limit_deg))))
        error = np.abs(galactic_dm.dm_galactic(gl_deg, gb_deg) / model(gl_deg, gb_deg) - 1)
        median, tail = np.percentile(error, [50, 95])
        print(f"|b| < {limit_deg:2}°   {np.mean(error < 0.1):13.1%} {median:14.2%} {tail:17.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make or check the NE2001 grid.")
    parser.add_argument("action", choices=["make", "check"])
    {"make": make, "check": check}[parser.parse_args().action]()
