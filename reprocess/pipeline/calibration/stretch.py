"""The stretch of a pointing that is searched again. It is a `Header`, and so has absolute times."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reprocess.archive.pointings import get_start_s
from reprocess.core.header import Header
from reprocess.formats.memory import ObservationSlice
from reprocess.formats.observation import Observation

MIN_STRETCH_S = 3.0  # holds three sweeps up to DM 1700 in the 1-bit surveys
MIN_STRETCH_SAMPLES = 1024  # fewer give no reliable noise estimate
# Of the stretch's position against the start time: longer than a pointing, and no divisor of a day.
PHASE_PERIOD_S = 14_142.0


def choose_stretch(headers: Sequence[Header], fraction: float, phase: float = 0.0) -> Header:
    """`fraction` of the longest of a pointing's beams. `phase`, in turns, moves it.

    The position is a continuous function of the start time, not a random draw. So beams that are
    searched in different runs get the same stretch, even if their clocks differ slightly.
    """
    header = max(headers, key=lambda header: header.duration_s)
    duration_s = max(fraction * header.duration_s, MIN_STRETCH_S)
    count = min(max(round(duration_s / header.tsamp_s), MIN_STRETCH_SAMPLES), header.n_samples)
    turns = (get_start_s(header) / PHASE_PERIOD_S + phase) % 1
    start = round(abs(2 * turns - 1) * (header.n_samples - count))
    return replace(header, n_samples=count, start_s=header.start_s + start * header.tsamp_s)


def find_overlap(header: Header, stretch: Header) -> tuple[int, int]:
    """The first sample of `header` within `stretch`, and their count, which may be 0."""
    bounds_s = stretch.seconds_after(header) + np.array([0, stretch.duration_s])
    start, stop = np.rint(bounds_s / header.tsamp_s).clip(0, header.n_samples).astype(int).tolist()
    return start, stop - start


def cut_stretch(observation: Observation, stretch: Header) -> ObservationSlice:
    return ObservationSlice(observation, *find_overlap(observation.header, stretch))
