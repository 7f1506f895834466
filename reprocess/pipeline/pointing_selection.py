"""Put a pointing's candidates, background events and injections through the same selection."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from reprocess.core.header import Header
from reprocess.formats.observation import Observation
from reprocess.inference.model import Model
from reprocess.pipeline.beam import BeamResult
from reprocess.pipeline.calibration.background import reverse_beam
from reprocess.pipeline.calibration.stretch import cut_stretch
from reprocess.pipeline.settings import Settings
from reprocess.pipeline.stored_results import concatenate_tables
from reprocess.pipeline.work import build_timeline, get_key
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.reversed_observation import ReversedObservation, mirror_zap_list
from reprocess.selection.events import select_events
from reprocess.simulate.burst import compute_sweep_s
from reprocess.simulate.injection_matching import record_outcomes

CONTEXT_WIDTHS, CONTEXT_S = 25, 0.1  # forced photometry measures the noise this far from a track
GRID_SAMPLES = 4096  # a span starts at a multiple, so that the bins do not depend on it

# A beam's samples as one search saw them, from its index and its samples as recorded.
type View = Callable[[int, Observation], Observation]


class PointingSelector:
    """Each method returns the rows of all `beams`, with their verdicts and their files' names."""

    def __init__(self, beams: Sequence[BeamResult], model: Model, settings: Settings) -> None:
        self._beams, self._model, self._settings = beams, model, settings
        self._headers = [beam.header for beam in beams if beam.header]
        self._open_samples = cache(lambda index: beams[index].open_samples(settings.format))

    def select_candidates(self) -> pd.DataFrame:
        return self._select_events(self._gather_rows("candidates"))

    def select_background(self) -> pd.DataFrame:
        return self._select_events(
            self._gather_rows("background"),
            lambda index, samples: reverse_beam(samples, self._beams[index].candidates),
        )

    def select_injections(self) -> pd.DataFrame:
        """Stored injections keep their outcome, since a later beam was searched without them."""
        rows = self._gather_rows("injections")
        batch = next(filter(None, (beam.injection_batch for beam in self._beams)), None)
        if batch is None or "injection" not in rows:
            return rows
        events = self._select_events(
            self._gather_rows("injected_events"),
            lambda index, samples: batch.inject_bursts(samples, self._beams[index].beam_index)[0],
        )
        is_new = rows["injection"].notna()
        return concatenate_tables([rows[~is_new], record_outcomes(rows[is_new], events)])

    def _gather_rows(self, table: str) -> pd.DataFrame:
        return concatenate_tables(
            _name_files(getattr(beam, table), beam).assign(beam_index=index)
            for index, beam in enumerate(self._beams)
        )

    def _select_events(self, rows: pd.DataFrame, view: View | None = None) -> pd.DataFrame:
        """Of a `view`, only the span of `rows` is read, and they are selected on its clock."""
        if rows.empty:
            return rows
        headers = self._headers
        if view:
            span = _find_span(rows, headers)
            headers = [cut_stretch(build_timeline([header]), span).header for header in headers]
        shifts_s = np.array(list(map(Header.seconds_after, headers, self._headers, strict=True)))

        def open_beam(index: int) -> Pyramid | None:
            if not (headers[index].n_samples and (samples := self._open_samples(index))):
                return None
            data, limits = view(index, samples) if view else samples, self._settings.search
            if isinstance(data, ReversedObservation):
                limits = mirror_zap_list(limits, samples.header)
            return Pyramid(cut_stretch(data, headers[index]), limits.zap_mhz)

        selected, beam_snr = select_events(
            rows.assign(time_s=rows["time_s"] - shifts_s[rows["beam_index"]]),
            np.stack(rows["features"].tolist()),
            headers,
            self._model,
            self._settings.search.snr_min,
            open_beam,
        )
        pictures = [  # with `beam_snr`, another model can rescore them without the raw data
            picture and picture | {"beam_snr": snrs}
            for picture, snrs in zip(rows["pictures"], beam_snr, strict=True)
        ]
        return selected.assign(time_s=rows["time_s"], pictures=pictures)


def _find_span(rows: pd.DataFrame, headers: Sequence[Header]) -> Header:
    """The stretch that holds the tracks of all `rows` and their surroundings."""
    first = headers[0]
    offsets_s = np.array([header.seconds_after(first) for header in headers])
    times_s = rows["time_s"] + offsets_s[rows["beam_index"]]
    context_s = CONTEXT_S + CONTEXT_WIDTHS * rows["width_ms"] / 1e3
    grid_s = GRID_SAMPLES * first.tsamp_s
    start_s = (times_s - context_s).min() // grid_s * grid_s
    end_s = (times_s + context_s + rows["dm"] * compute_sweep_s(first, 1.0)).max()
    count = round((end_s - start_s) / first.tsamp_s)
    return replace(first, start_s=first.start_s + start_s, n_samples=count)


def _name_files(table: pd.DataFrame, beam: BeamResult) -> pd.DataFrame:
    keys = np.array([get_key(row) for row in beam.rows], object)[list(table.get("file_index", ()))]
    return table.assign(collection=keys[:, 0], file=keys[:, 1])
