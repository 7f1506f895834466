"""The search of one beam in a narrow range of DM, with a background search of the same samples."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.settings import check_range
from reprocess.errors import NotSearchData
from reprocess.formats.observation import Observation
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.dedisperse.cpu import Dedisperser
from reprocess.search.dedisperse.tree import NONE
from reprocess.search.dedisperse.triggers import ZERO_DM, LevelSearch, compute_thresholds, get_tree
from reprocess.search.dm_plan import build_dm_plan
from reprocess.search.fit.refine import SUBBAND_MARGIN
from reprocess.search.matching import MAX_COMPONENT_OFFSET_S
from reprocess.search.second_pass import find_events
from reprocess.search.settings import SearchSettings

DM_SIGMAS = 2.0  # an event counts if its fitted DM is within this many errors of the range
BRIGHT_SNR = 10.0  # a fainter pulse, once reversed, is lost in the noise
BRIGHT_MARGIN_WIDTHS = 5  # covers a scattering tail


@dataclass(frozen=True)
class NarrowSettings(SearchSettings):
    dm_min: float = 0.0

    def __post_init__(self) -> None:
        # The few trials allow a lower threshold than the blind search's.
        check_range(self, dm_max=(1, 20_000), snr_min=(5, 1000))


class NarrowResult(NamedTuple):
    events: np.ndarray  # EVENT
    background: np.ndarray  # the same with the channels in reverse order
    seconds_searched: float  # without gaps


class _ReversedPyramid(Pyramid):
    """A view with the samples of a `ReversedObservation`, which would have to be unpacked again.

    Unpacking is most of the cost of a narrow search.
    """

    def __init__(self, pyramid: Pyramid) -> None:
        vars(self).update(vars(pyramid))
        self._original = pyramid

    def get_chunk(self, level: int, index: int) -> np.ndarray:
        return self._original.get_chunk(level, index)[::-1].copy()

    def gather_samples(self, level: int, starts: np.ndarray, n: int) -> np.ndarray:
        return self._original.gather_samples(level, starts[::-1].copy(), n)[::-1].copy()


def search_dm_range(observation: Observation, settings: NarrowSettings) -> NarrowResult:
    """The blind search's own steps, at only the levels and trials that reach the range."""
    pyramid, plan = (
        Pyramid(observation, settings.zap_mhz),
        build_dm_plan(observation.header, settings),
    )
    views = pyramid, _ReversedPyramid(pyramid)
    tree, snr_min = get_tree(pyramid, plan, settings), compute_thresholds(plan, settings)
    # The fit demands more of a sub-band, and this close to the noise most triggers would fail it.
    snr_min[:, 1:] *= math.sqrt(1 + SUBBAND_MARGIN / settings.snr_min**2)
    searches = {}
    for index, level in enumerate(plan.levels):
        if level.dm_max >= settings.dm_min:
            rows = select_rows(tree, math.floor(settings.dm_min / level.dm_step), level.n_trials)
            dedisperser = Dedisperser(rows, pyramid.header.nchan, pyramid.chunk_samples)
            searches[index] = [LevelSearch(view, plan, index, rows, dedisperser) for view in views]
    if not searches:
        raise NotSearchData(f"too short for a DM of {settings.dm_min:g}")
    for index, chunk_index, power in pyramid.iterate_chunks(len(plan.levels)):
        if index in searches:
            searches[index][0].search_chunk(chunk_index, power, snr_min[index])
            searches[index][1].search_chunk(chunk_index, power[::-1].copy(), snr_min[index])

    def fit_triggers(direction: int) -> np.ndarray:
        triggers = np.concatenate([t for pair in searches.values() for t in pair[direction].tables])
        events = find_events(
            views[direction], plan, settings, triggers[triggers["band"] != ZERO_DM]
        )
        margins = DM_SIGMAS * events["dm_err"]
        is_near = (events["dm"] + margins >= settings.dm_min) & (
            events["dm"] - margins <= settings.dm_max
        )
        return events[is_near & ~events["low_dm"]]

    events, background, finest = fit_triggers(0), fit_triggers(1), min(searches)
    seconds = float(searches[finest][0].used.max()) * pyramid.get_tsamp_s(finest)
    return NarrowResult(events, _drop_bright_intervals(pyramid, background, events), seconds)


def select_rows(tree: np.ndarray, first_trial: int, stop_trial: int) -> np.ndarray:
    """The smallest tree that holds those trials."""
    is_needed = (tree["trial"] > first_trial) & (tree["trial"] < stop_trial)
    for node in np.unique(tree["node"][tree["band"] != NONE]):  # its row at the first trial
        is_needed[np.flatnonzero((tree["node"] == node) & (tree["trial"] <= first_trial))[-1]] = (
            True
        )
    for stage in range(tree["stage"].max(), 0, -1):
        sources = tree["source"][is_needed & (tree["stage"] == stage)]
        is_needed[sources[sources != NONE]] = True
    rows, new_indices = tree[is_needed], is_needed.cumsum() - 1
    is_row = (rows["stage"] > 0)[:, None] & (rows["source"] != NONE)
    rows["source"][is_row] = new_indices[rows["source"][is_row]]
    return rows


def _drop_bright_intervals(
    pyramid: Pyramid, background: np.ndarray, events: np.ndarray
) -> np.ndarray:
    """`background` without the tracks that cross a bright pulse, which is signal and not noise."""
    bright, times_s = events[events["snr"] >= BRIGHT_SNR], background["time_s"][:, None]
    sweeps_s = compute_delay_s(bright["dm"], pyramid.freqs_mhz[-1], pyramid.freqs_mhz[0])
    margins_s = MAX_COMPONENT_OFFSET_S + BRIGHT_MARGIN_WIDTHS * bright["width_ms"] / 1e3
    return background[(abs(times_s - bright["time_s"]) > sweeps_s + margins_s).all(axis=1)]
