"""From samples to classified events: what a beam, its background and its injections share."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from reprocess.formats.observation import Observation
from reprocess.inference.classify import classify_events
from reprocess.inference.direct_search import merge_events, search_direct
from reprocess.inference.model import Model
from reprocess.pipeline.settings import Settings
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.unpack_kernels import MISSING
from reprocess.search.beam_search import SearchResult, search_beam
from reprocess.search.dm_plan import build_dm_plan
from reprocess.search.events import EVENT, choose_representatives
from reprocess.search.fit.drift import compute_dm_errors
from reprocess.search.fit.fluence import measure_fluences


@dataclass(frozen=True)
class Detector:
    model: Model
    settings: Settings
    device: str = "cpu"

    def find_events(self, observation: Observation) -> tuple[SearchResult, np.ndarray]:
        """The result of the selected searches, and `found_by` for each of its events."""
        method, limits = self.settings.run.search, self.settings.search
        if method == "direct":
            result = self._measure_coverage(observation)
        else:
            result = search_beam(observation, limits, self.device)
        if method == "dedisperse":
            return result, np.full(len(result.events), "dedisperse")
        direct = search_direct(result.pyramid, self.model, limits)
        events, found_by = merge_events(result.events, direct, observation.header)
        return replace(result, events=events), found_by

    def classify_events(self, result: SearchResult) -> pd.DataFrame:
        """A row per event, with its `features` for the classifier, and its `pictures` or None.

        Most pulses of a template are not cut out, and take a representative's features.
        """
        events, pyramid = result.events, result.pyramid
        chosen, sources = np.unique(choose_representatives(events), return_inverse=True)
        scored = classify_events(pyramid, events[chosen], self.model, self.settings.classify)
        pictures = {chosen[index]: picture for index, picture in scored.pictures.items()}
        return pd.concat([pd.DataFrame(events), scored.columns.set_index(chosen)], axis=1).assign(
            **measure_fluences(pyramid, events),
            dm_err=compute_dm_errors(pyramid, events),
            probability=scored.columns["probability"].to_numpy()[sources],
            features=list(scored.features[sources]),
            pictures=[pictures.get(index) for index in range(len(events))],
        )

    def _measure_coverage(self, observation: Observation) -> SearchResult:
        """A result with no events. The direct search masks only missing and constant samples."""
        header, limits = observation.header, self.settings.search
        plan, pyramid = build_dm_plan(header, limits), Pyramid(observation, limits.zap_mhz)
        used = np.zeros(header.nchan)
        for _, _, power in pyramid.iterate_chunks(1):
            is_present = power != MISSING
            is_varying = (is_present & (power != power.max(axis=1, keepdims=True))).any(axis=1)
            used += np.count_nonzero(is_present, axis=1) * is_varying
        masked, seconds = 1 - used / header.n_samples, float(used.max()) * header.tsamp_s
        return SearchResult(np.zeros(0, EVENT), pyramid, plan, masked, seconds)
