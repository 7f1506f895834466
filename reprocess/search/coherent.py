"""Triggers near the DM at which a backend dedispersed each channel coherently.

The DM plan searches high DMs at coarse time resolution, since smearing widens pulses there. Near
`Header.channel_dm` it does not, so the finer levels are searched again, centred on that DM.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from reprocess.preprocess.cutout import compute_arrival_samples
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.dedisperse.triggers import TRIGGER, find_triggers
from reprocess.search.dm_plan import DmPlan
from reprocess.search.settings import SearchSettings


class _DedispersedPyramid(Pyramid):
    """A view of a pyramid whose `walk` yields level k dedispersed at `dms[k]`."""

    def __init__(self, pyramid: Pyramid, dms: np.ndarray) -> None:
        vars(self).update(vars(pyramid))  # shares the caches
        self._dms = dms

    def iterate_chunks(self, n_levels: int) -> Iterator[tuple[int, int, np.ndarray]]:
        chunks = [(level, i) for level in range(n_levels) for i in range(self.count_chunks(level))]
        for level, index in sorted(chunks, key=lambda chunk: (chunk[1] + 1) << chunk[0]):
            start_s = self.sample_to_time(level, index * self.chunk_samples)
            starts = np.rint(compute_arrival_samples(self, start_s, self._dms[level], level))
            yield (
                level,
                index,
                self.gather_samples(level, starts.astype(np.int64), self.chunk_samples),
            )


def find_coherent_triggers(pyramid: Pyramid, plan: DmPlan, settings: SearchSettings) -> np.ndarray:
    """The additional triggers, as TRIGGER; none if the data is not coherently dedispersed."""
    channel_dm = pyramid.header.channel_dm or 0.0
    levels = tuple(level for level in plan.levels if level.dm_max < channel_dm <= plan.dm_max)
    if not levels:
        return np.zeros(0, TRIGGER)
    dms = np.array([channel_dm - level.dm_max / 2 for level in levels])
    view = _DedispersedPyramid(pyramid, dms)
    triggers = find_triggers(view, replace(plan, levels=levels), settings).table
    triggers["dm"] += dms[triggers["level"]]
    triggers["band"] = np.maximum(triggers["band"], 0)  # the view's DM 0 is a dispersed track
    return triggers
