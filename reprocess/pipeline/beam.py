"""Convert, search and classify one beam. Nothing here needs a cluster."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from reprocess.archive.directory import to_unicode
from reprocess.catalog.storage.encoding.schema import get_header_columns
from reprocess.core.header import Header
from reprocess.errors import BadFile
from reprocess.formats.files import open_observation
from reprocess.formats.fingerprint import compute_digest
from reprocess.formats.memory import JoinedObservation
from reprocess.formats.observation import Observation
from reprocess.formats.settings import FormatSettings
from reprocess.formats.zarr_store.store import convert_to_store, open_store
from reprocess.formats.zarr_store.store_reader import Store
from reprocess.inference.model import load_model
from reprocess.pipeline.calibration.background import search_background
from reprocess.pipeline.calibration.injections import plan_injections, search_injections
from reprocess.pipeline.calibration.monitor import MonitoredObservation
from reprocess.pipeline.calibration.quality import assess_file
from reprocess.pipeline.calibration.stretch import choose_stretch, find_overlap
from reprocess.pipeline.detection import Detector
from reprocess.pipeline.inputs import find_samples, format_download_stamp
from reprocess.pipeline.settings import Settings
from reprocess.pipeline.work import (
    ALGORITHM_VERSION,
    InputFile,
    PointingBeams,
    Row,
    build_failure_row,
    raise_if_disk_full,
)
from reprocess.search.beam_search import SearchResult
from reprocess.simulate.injection_batch import InjectionBatch

NOTHING_SEARCHED = "nothing was searched: every channel is constant, masked or of zero weight"
MOSTLY_MASKED_FRACTION = 0.5  # of the time; above it, a channel is listed in `masked_mhz`


@dataclass(frozen=True, eq=False)
class BeamResult:
    """One beam's results, new or stored. `header` is None if none of its files was searched.

    In all tables, `time_s` counts from the start of `header`, `file_index` points into `rows`, and
    `file_start_s` is where that file starts. Events have `pictures`, or None, and the classifier's
    `features`, which are NaN for a stored row with no pictures.
    """

    rows: list[Row]
    header: Header | None = None
    candidates: pd.DataFrame = field(default_factory=pd.DataFrame)
    background: pd.DataFrame = field(default_factory=pd.DataFrame)
    injections: pd.DataFrame = field(default_factory=pd.DataFrame)  # if new, with no outcome yet
    injected_events: pd.DataFrame = field(default_factory=pd.DataFrame)
    injection_batch: InjectionBatch | None = None
    beam_index: int | None = None  # among the batch's beams

    def open_samples(self, settings: FormatSettings) -> JoinedObservation | None:
        """The searched samples, from Zarr stores or else raw files; None if any are gone."""
        paths = [find_samples(row) for row in self.rows if row["status"] == "done"]
        if not (paths and all(paths)):
            return None
        return JoinedObservation([open_observation(path, settings) for path in paths if path])


def process_beam(
    inputs: Sequence[InputFile], settings: Settings, device: str = "cpu"
) -> BeamResult:
    """`inputs` are one beam's consecutive files. An error in a file ends up in its row."""
    rows, parts, failures = [], [], []
    for each in inputs:
        row = dict(each.row)
        try:
            with _record_time(row, "convert_s"):
                store = convert_file(each, settings)
            rows.append(row | _describe_store(store) | {"store": to_unicode(each.store)})
            parts.append(store)
        except Exception as error:
            raise_if_disk_full(error, each.store.parent)
            failures.append(build_failure_row(row, error))
    if not parts:
        return BeamResult(failures)
    try:
        _check_same_layout([part.header for part in parts])
        beam = search_and_classify(parts, rows, settings, device, inputs[0].pointing)
    except Exception as error:
        return BeamResult([*failures, *(build_failure_row(row, error) for row in rows)])
    return replace(beam, rows=beam.rows + failures)


def convert_file(file: InputFile, settings: Settings) -> Store:
    if file.download and file.source and file.source.exists():  # absent on a second attempt
        convert_to_store(file.source, file.store, settings.format, format_download_stamp(file.row))
        shutil.rmtree(file.download, ignore_errors=True)
    elif file.source and not file.download:
        convert_to_store(file.source, file.store, settings.format)
    return open_store(file.store, settings.format)


def search_and_classify(
    parts: Sequence[Observation],
    rows: list[Row],
    settings: Settings,
    device: str,
    pointing: PointingBeams | None = None,
) -> BeamResult:
    """Search the beam, judge its files, and search parts of it reversed and with injections."""
    detector = Detector(load_model(settings.classify.model), settings, device)
    observation, monitors = JoinedObservation(parts), list(map(MonitoredObservation, parts))
    pointing = pointing or PointingBeams((observation.header,))
    totals: Row = {}
    with _record_time(totals, "search_s"):
        result, found_by = detector.find_events(JoinedObservation(monitors))
    with _record_time(totals, "classify_s"):
        candidates = detector.classify_events(result).assign(found_by=found_by)
    totals["seconds_searched"] = result.seconds_searched
    shared = _describe_coverage(result) | {"device": device, "weights": detector.model.digest}

    with _record_time(totals, "calibrate_s"):
        starts_s = np.array(observation.starts) * observation.header.tsamp_s
        rows = [
            row | shared | assess_file(monitor, start_s, result, settings.search.snr_min)
            for row, monitor, start_s in zip(rows, monitors, starts_s, strict=True)
        ]
        del result  # its cache is the largest object that a worker holds
        background, seconds_by_file = pd.DataFrame(), np.zeros(len(parts))
        if fraction := settings.injection.background_fraction:
            stretch = choose_stretch(pointing.headers, fraction)
            background, seconds = search_background(observation, candidates, stretch, detector)
            counts = np.array([find_overlap(part.header, stretch)[1] for part in parts])
            seconds_by_file = seconds * counts / max(counts.sum(), 1)
        for row, seconds in zip(rows, seconds_by_file.tolist(), strict=True):
            row["seconds_background"] = seconds

    with _record_time(totals, "inject_s"):
        injections = injected_events = pd.DataFrame()
        if batch := plan_injections(pointing, settings):
            injections, injected_events = search_injections(
                observation, pointing.index, batch, detector
            )
    tables = (candidates, background, injections, injected_events)
    candidates, background, injections, injected_events = (
        _assign_files(table, observation) for table in tables
    )
    return BeamResult(
        _build_done_rows(rows, parts, totals),
        observation.header,
        candidates,
        background,
        injections,
        injected_events,
        batch,
        pointing.index,
    )


def format_frequency_ranges(freqs_mhz: np.ndarray, selected: np.ndarray) -> str | None:
    """Runs of selected channels by their centres, such as `1231.5,1498.5-1504.5`."""
    edges = np.flatnonzero(np.diff(selected, prepend=False, append=False))
    runs = sorted(sorted({freqs_mhz[a], freqs_mhz[b - 1]}) for a, b in edges.reshape(-1, 2))
    return ",".join("-".join(f"{mhz:.9g}" for mhz in run) for run in runs) or None


def _check_same_layout(headers: list[Header]) -> None:
    """The planner cannot check this for a file that it knows only from the catalogue."""
    if len({(header.npol, header.freqs_mhz.tobytes()) for header in headers}) > 1:
        raise BadFile("consecutive files of this beam differ in polarisations or channel order")


def _describe_store(store: Store) -> Row:
    identity = {"fingerprint": store.header.fingerprint, "content_hash": compute_digest(store)}
    return get_header_columns(store.header) | identity


def _describe_coverage(result: SearchResult) -> Row:
    is_masked = result.masked_by_channel > MOSTLY_MASKED_FRACTION
    return {
        "masked_fraction": result.masked_fraction,
        "masked_mhz": format_frequency_ranges(result.pyramid.freqs_mhz, is_masked),
        "dm_max": result.plan.dm_max,
        "width_min_ms": result.plan.width_min_ms,
        "width_max_ms": result.plan.width_max_ms,
    }


def _build_done_rows(rows: list[Row], parts: Sequence[Observation], totals: Row) -> list[Row]:
    """Each file gets a share of the beam's `totals` in proportion to its length."""
    sample_count = sum(part.header.n_samples for part in parts)
    warnings = () if totals["seconds_searched"] else (NOTHING_SEARCHED,)
    return [
        row
        | {name: total * (part.header.n_samples / sample_count) for name, total in totals.items()}
        | {"message": "; ".join(part.header.notes + warnings) or None}
        | {"status": "done", "algorithm_version": ALGORITHM_VERSION}
        for row, part in zip(rows, parts, strict=True)
    ]


def _assign_files(table: pd.DataFrame, observation: JoinedObservation) -> pd.DataFrame:
    """Add `file_index`, the index of the file that holds each `time_s`, and `file_start_s`."""
    if table.empty:
        return table
    file_index, _ = observation.locate_parts(table["time_s"].to_numpy())
    starts_s = np.array(observation.starts) * observation.header.tsamp_s
    return table.assign(
        file_index=file_index, file_start_s=starts_s[file_index], beam=observation.header.beam
    )


@contextmanager
def _record_time(row: Row, column: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    row[column] = time.perf_counter() - start
