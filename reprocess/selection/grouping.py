"""Group the rows that one signal has in several beams into an event.

Rows are one signal only if their tracks agree in time, sweep and width, so RFI that merely crosses
a burst is another event.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.core.jit import compiled
from reprocess.search.matching import compute_separation_s

MAX_WIDTH_RATIO = 5.0  # between rows of one signal, unless saturation has widened the brighter
TOLERANCE_WIDTHS = 1.0  # of the sum of two rows' widths: the separation allowed in any channel
ROWS_COMPARED_PER_BEAM = 10  # on each side in time, which bounds the work in an RFI storm
# Real RFI gives each beam a row with a DM and time of its own, which agree only this roughly.
LOOSE_TOLERANCE_FACTOR = 4.0
LOOSE_MIN_DM_FRACTION = 0.25  # a row of lower DM than this says nothing about a dispersed one


class Grouping(NamedTuple):
    """Events are in time order. All arrays but `event_index` have one entry for each."""

    primaries: np.ndarray  # the index of its brightest row
    event_index: np.ndarray  # for each row
    matched_snr: np.ndarray  # (events, beams): the brightest row that matches; 0 if there is none
    chance: np.ndarray  # the probability that an unrelated row matches in any given beam
    loose_snr: np.ndarray  # the same two, with the rows that agree only roughly
    loose_chance: np.ndarray


class _Tracks(NamedTuple):
    """Rows in order of `middle_s`. In each channel a row arrives at `middle_s + dm * delay`."""

    middle_s: np.ndarray  # arrival half-way through the sweep, on the first beam's clock
    dm: np.ndarray
    top_delay_s: np.ndarray  # per unit of DM, from the middle of the sweep to the band's edge
    bottom_delay_s: np.ndarray
    width_s: np.ndarray  # at least one sample
    snr: np.ndarray
    is_saturated: np.ndarray
    beam: np.ndarray
    beam_count: int


def group_rows(candidates: pd.DataFrame, headers: Sequence[Header]) -> Grouping:
    """`candidates` has the columns of EVENT, and `beam_index`, an index into `headers`."""
    tracks, order = _build_tracks(candidates, headers)
    primary = _assign_primaries(tracks, np.argsort(-tracks.snr, kind="stable"))
    primaries, event, sizes = np.unique(primary, return_inverse=True, return_counts=True)
    # What most beams saw alike is a signal of its own, and no rough match for another.
    is_loose = sizes[event] <= len(headers) // 2
    return Grouping(
        order[primaries],
        event[np.argsort(order)],
        *_match_rows(tracks, primaries, is_loose, 1.0),
        *_match_rows(tracks, primaries, is_loose, LOOSE_TOLERANCE_FACTOR),
    )


def _build_tracks(
    candidates: pd.DataFrame, headers: Sequence[Header]
) -> tuple[_Tracks, np.ndarray]:
    """The tracks, and the row of `candidates` that each came from."""
    first = headers[0]
    middle_mhz = ((first.freqs_mhz.min() ** -2 + first.ref_freq_mhz**-2) / 2) ** -0.5
    time_s, dm, high_mhz, low_mhz, width_ms, snr = (
        candidates[name].to_numpy(np.float64)
        for name in ("time_s", "dm", "freq_hi_mhz", "freq_lo_mhz", "width_ms", "snr")
    )
    beam = candidates["beam_index"].to_numpy(np.int64)
    by_beam = np.array([(h.seconds_after(first), h.ref_freq_mhz, h.tsamp_s) for h in headers])
    start_s, ref_freq_mhz, tsamp_s = by_beam[beam].T
    middle_s = start_s + time_s + compute_delay_s(dm, middle_mhz, ref_freq_mhz)
    order = np.argsort(middle_s, kind="stable")
    tracks = _Tracks(
        middle_s[order],
        dm[order],
        compute_delay_s(1.0, high_mhz, middle_mhz)[order],
        compute_delay_s(1.0, low_mhz, middle_mhz)[order],
        np.fmax(width_ms / 1e3, tsamp_s)[order],
        snr[order],
        candidates["saturated"].to_numpy(bool)[order],
        beam[order],
        len(headers),
    )
    return tracks, order


@compiled
def _assign_primaries(tracks: _Tracks, by_snr: np.ndarray) -> np.ndarray:
    """The brightest free row takes at most one row from each other beam, so events never chain."""
    primary, members = np.full(len(by_snr), -1), np.empty(tracks.beam_count, np.int64)
    reach = ROWS_COMPARED_PER_BEAM * tracks.beam_count
    for row in by_snr:
        if primary[row] >= 0:
            continue
        members[:] = -1
        members[tracks.beam[row]] = row
        for other in range(max(row - reach, 0), min(row + reach + 1, len(by_snr))):
            rival = members[tracks.beam[other]]
            is_better = primary[other] < 0 and (rival < 0 or tracks.snr[other] > tracks.snr[rival])
            if is_better and _compare_rows(tracks, row, other, 1.0)[0]:
                members[tracks.beam[other]] = other
        for member in members:
            if member >= 0:
                primary[member] = row
    return primary


@compiled
def _match_rows(
    tracks: _Tracks, rows: np.ndarray, is_loose: np.ndarray, factor: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rows`: each beam's brightest match, and the chance of a match in one beam.

    The tolerance is widened by `factor` for the rows marked `is_loose`.
    """
    matched_snr, chance = np.zeros((len(rows), tracks.beam_count)), np.zeros(len(rows))
    reach = ROWS_COMPARED_PER_BEAM * tracks.beam_count
    for index, row in enumerate(rows):
        first, last = max(row - reach, 0), min(row + reach, len(tracks.snr) - 1)
        span_s = max(tracks.middle_s[last] - tracks.middle_s[first], 1e-9)
        for other in range(first, last + 1):
            beam = tracks.beam[other]
            if beam != tracks.beam[row]:
                is_wide = (
                    is_loose[other] and tracks.dm[other] > LOOSE_MIN_DM_FRACTION * tracks.dm[row]
                )
                is_match, window_s = _compare_rows(tracks, row, other, factor if is_wide else 1.0)
                chance[index] += window_s / span_s / (tracks.beam_count - 1)
                matched_snr[index, beam] = max(
                    matched_snr[index, beam], tracks.snr[other] * is_match
                )
        matched_snr[index, tracks.beam[row]] = tracks.snr[row]
    return matched_snr, chance


@compiled(inline="always")
def _compare_rows(tracks: _Tracks, row: int, other: int, factor: float) -> tuple[bool, float]:
    """Whether two rows match; and if not, the range of times at which `other` would have."""
    width_s, other_width_s = tracks.width_s[row], tracks.width_s[other]
    top_s = max(tracks.top_delay_s[row], tracks.top_delay_s[other])
    bottom_s = min(tracks.bottom_delay_s[row], tracks.bottom_delay_s[other])
    is_narrower = width_s > MAX_WIDTH_RATIO * other_width_s and not tracks.is_saturated[row]
    if top_s >= bottom_s or is_narrower or other_width_s > MAX_WIDTH_RATIO * width_s:
        return False, 0.0
    tolerance_s = factor * TOLERANCE_WIDTHS * (width_s + other_width_s)
    dm_difference = tracks.dm[other] - tracks.dm[row]
    time_difference_s = tracks.middle_s[other] - tracks.middle_s[row]
    if compute_separation_s(time_difference_s, dm_difference, (top_s, bottom_s)) <= tolerance_s:
        return True, 0.0
    return False, max(2 * tolerance_s - abs(dm_difference) * (bottom_s - top_s), 0.0)
