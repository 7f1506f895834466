"""The bursts published from the 1-bit archive.

The table follows FRBCAT and E. Keane's notes (github.com/evanocathain/Useful_FRB_stuff).
"""

import csv
import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from reprocess.core.coordinates import compute_separation_deg, parse_angle_deg
from reprocess.core.header import MJD_ZERO, SECONDS_PER_DAY

TABLE_FILE = Path(__file__).parent / "data" / "known_bursts.csv"
# Papers differ in the frequency to which they refer a time, by up to the whole delay of 3 s.
TIME_TOLERANCE_S = 5.0
DM_TOLERANCE, FRACTIONAL_DM_TOLERANCE = 10.0, 0.1  # the larger applies; 1-bit DMs are coarse
RECEIVER_SPAN_DEG = 2.0  # the span of all 13 beams


@dataclass(frozen=True)
class PublishedBurst:
    name: str
    file: str  # empty if not known
    beam: int
    dm: float
    snr: float
    time_s: float  # in that file; NaN if not known
    mjd: float  # NaN if not known
    ra_deg: float
    dec_deg: float

    def match_file_names(self, files: pd.Series) -> np.ndarray:
        """Which of these names is the published one, in any directory or format."""
        stems = files.str.upper().str.replace(r"^.*/|\..*$", "", regex=True)
        return stems.eq(Path(self.file).stem).to_numpy(bool) & bool(self.file)

    def compute_separation_deg(self, rows: pd.DataFrame) -> np.ndarray:
        return compute_separation_deg(self.ra_deg, self.dec_deg, rows["ra_deg"], rows["dec_deg"])

    def match_dms(self, candidates: pd.DataFrame) -> np.ndarray:
        difference = np.abs(candidates["dm"].to_numpy(float) - self.dm)
        return difference <= max(FRACTIONAL_DM_TOLERANCE * self.dm, DM_TOLERANCE)

    def match_times(self, candidates: pd.DataFrame) -> np.ndarray:
        return (
            np.abs(candidates["mjd"].to_numpy(float) - self.mjd) * SECONDS_PER_DAY
            <= TIME_TOLERANCE_S
        )

    def match_candidates(self, candidates: pd.DataFrame) -> np.ndarray:
        """Which candidates are this burst, by time, DM and, where they have one, position."""
        if (matches := self.match_times(candidates)).any():
            is_elsewhere = self.compute_separation_deg(candidates) > RECEIVER_SPAN_DEG
            return matches & self.match_dms(candidates) & ~is_elsewhere
        return matches


@cache
def load_published_bursts() -> tuple[PublishedBurst, ...]:
    def to_mjd(utc: str) -> float:
        return (datetime.fromisoformat(utc) - MJD_ZERO) / timedelta(days=1)

    with TABLE_FILE.open(encoding="utf-8") as file:
        return tuple(
            PublishedBurst(
                row["name"],
                row["file"],
                int(row["beam"]),
                float(row["dm"]),
                float(row["snr"]),
                float(row["time_s"] or "nan"),
                to_mjd(row["utc"]) if row["utc"] else math.nan,
                parse_angle_deg(row["ra"], hours=True),
                parse_angle_deg(row["dec"]),
            )
            for row in csv.DictReader(file)
        )
