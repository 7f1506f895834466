"""The search of one beam, from samples to events."""

from dataclasses import dataclass

import numpy as np

from reprocess.formats.observation import Observation
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.coherent import find_coherent_triggers
from reprocess.search.dedisperse.triggers import find_triggers
from reprocess.search.dm_plan import DmPlan, build_dm_plan
from reprocess.search.second_pass import find_events
from reprocess.search.settings import SearchSettings

DEFAULT_SETTINGS = SearchSettings()


@dataclass(frozen=True)
class SearchResult:
    events: np.ndarray  # EVENT, by time
    pyramid: Pyramid
    plan: DmPlan
    masked_by_channel: np.ndarray  # the fraction masked or down-weighted, highest channel first
    seconds_searched: float  # without gaps

    @property
    def masked_fraction(self) -> float:
        return float(self.masked_by_channel.mean())


def search_beam(
    observation: Observation, settings: SearchSettings = DEFAULT_SETTINGS, device: str = "cpu"
) -> SearchResult:
    header = observation.header
    plan = build_dm_plan(header, settings)
    pyramid = Pyramid(observation, settings.zap_mhz)
    if device == "gpu":
        from reprocess.search.dedisperse.cuda import triggers as on_gpu

        triggers = on_gpu.find_triggers(pyramid, plan, settings)
    else:
        triggers = find_triggers(pyramid, plan, settings)
    coherent = find_coherent_triggers(pyramid, plan, settings)
    table = np.concatenate([triggers.table, coherent], dtype=coherent.dtype)
    events = find_events(pyramid, plan, settings, table)
    masked = 1 - triggers.used / header.n_samples
    return SearchResult(events, pyramid, plan, masked, float(triggers.used.max()) * header.tsamp_s)
