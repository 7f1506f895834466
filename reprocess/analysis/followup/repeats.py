"""The repeats of one source, from all files that cover it. Nothing is written to the catalogue."""

import logging
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from reprocess.analysis.followup.coverage import Target, find_covering_files
from reprocess.analysis.followup.narrow_search import NarrowResult, NarrowSettings, search_dm_range
from reprocess.analysis.period import Period, find_period
from reprocess.analysis.raw_data.beam import get_file_key, open_files
from reprocess.analysis.raw_data.locate import Row
from reprocess.catalog.query.filters import Filters
from reprocess.catalog.query.sql import Connection, fetch_records, quote_literal, run_query
from reprocess.catalog.storage import layout
from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import SECONDS_PER_DAY
from reprocess.errors import ReprocessError
from reprocess.search.matching import COMPONENT_GAP_S, is_same_burst

log = logging.getLogger(__name__)

MAX_THREADS = 8  # each holds a beam's caches, of some 300 MB


class Repeat(NamedTuple):
    collection: str
    pointing: str
    file: str
    beam: int | None
    time_s: float
    mjd: float
    dm: float
    dm_err: float
    snr: float
    width_ms: float
    candidate_id: str | None  # if the blind search has it too
    expected_false_alarms: int = 0  # background events of this S/N or more, in all files searched
    false_alarms_is_upper_limit: bool = False  # there were none, and the count is given as 1


@dataclass(frozen=True)
class Followup:
    repeats: list[Repeat]  # in order of time
    file_count: int  # that were searched
    failed_count: int
    hours: float  # on the source: simultaneous beams count once
    background_count: int
    periods: dict[str, Period]  # by pointing


def search_repeats(
    catalog: layout.PathLike,
    target: Target,
    snr_min: float,
    filters: Filters,
    archive: str = "",
) -> Followup:
    settings = NarrowSettings(dm_min=target.dm_min, dm_max=target.dm_max, snr_min=snr_min)
    files, blind_rows = run_query(catalog, partial(_read_inputs, target=target, filters=filters))
    log.info("Searching %d files at DM %.1f to %.1f", len(files), target.dm_min, target.dm_max)
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, MAX_THREADS)) as pool:
        results = list(pool.map(partial(_search_file, catalog, settings, archive), files))

    by_pointing: dict[str, list[Repeat]] = defaultdict(list)
    beam_seconds: dict[str, dict[object, float]] = defaultdict(lambda: defaultdict(float))
    background_snrs: list[float] = []
    for file, result in zip(files, results, strict=True):
        if result:
            beam = file["beam"] or (file["ra_deg"], file["dec_deg"])
            seconds = result.seconds_searched * file["unflagged_fraction"]
            beam_seconds[file["pointing"]][beam] += seconds
            background_snrs += _drop_flagged(result.background, file)["snr"].tolist()
            events, known = _drop_flagged(result.events, file), blind_rows[get_file_key(file)]
            by_pointing[file["pointing"]] += _describe_events(events, file, known)

    repeats, periods = [], {}
    for pointing, detections in by_pointing.items():
        bursts = _merge_beams(detections)
        for burst in bursts:
            count = sum(snr >= burst.snr for snr in background_snrs)
            repeats.append(
                burst._replace(
                    expected_false_alarms=max(count, 1), false_alarms_is_upper_limit=not count
                )
            )
        times_s = np.array([(burst.mjd - bursts[0].mjd) * SECONDS_PER_DAY for burst in bursts])
        width_s = float(np.median([burst.width_ms for burst in bursts] or [0])) / 1e3
        if period := find_period(times_s, width_s):
            periods[pointing] = period
    return Followup(
        repeats=sorted(repeats, key=lambda repeat: repeat.mjd),
        file_count=sum(map(bool, results)),
        failed_count=results.count(None),
        hours=sum(max(seconds.values()) for seconds in beam_seconds.values()) / 3600,
        background_count=len(background_snrs),
        periods=periods,
    )


def _read_inputs(
    connection: Connection, target: Target, filters: Filters
) -> tuple[list[Row], dict[tuple[str, str], list[Row]]]:
    """The files to search, and the blind search's dispersed candidates in each."""
    files, rows = find_covering_files(connection, target, filters), defaultdict(list)
    names = ", ".join(quote_literal(file["file"]) for file in files) or "NULL"
    columns = "collection, file, candidate_id, time_s, dm, width_ms, multibeam"
    sql = (
        f"SELECT {columns} FROM candidates WHERE file IN ({names}) AND NOT low_dm ORDER BY snr DESC"
    )
    for row in fetch_records(connection, sql):
        rows[get_file_key(row)].append(row)
    return files, rows


def _search_file(
    catalog: layout.PathLike, settings: NarrowSettings, archive: str, file: Row
) -> NarrowResult | None:
    try:
        beam = open_files(catalog, [file], archive=archive, download=True)
        return search_dm_range(beam.observation, replace(settings, zap_mhz=beam.zap_mhz))
    except (ReprocessError, OSError) as error:
        log.warning("%s was not searched: %s", file["file"], error)
        return None


def _drop_flagged(events: np.ndarray, file: Row) -> np.ndarray:
    for flag in file["flags"] or ():
        times_s = events["time_s"].clip(0)
        events = events[(times_s < flag["from_s"]) | (times_s >= flag["to_s"])]
    return events


def _describe_events(events: np.ndarray, file: Row, blind_rows: list[Row]) -> list[Repeat]:
    """The events, without those that the blind search rejected for appearing in all beams."""
    edge_delays_s = 0.0, compute_delay_s(1.0, file["freq_lo_mhz"], file["freq_hi_mhz"])
    repeats = []
    for time_s, dm, dm_err, snr, width_ms in events[
        ["time_s", "dm", "dm_err", "snr", "width_ms"]
    ].tolist():
        matches = (
            row
            for row in blind_rows
            if is_same_burst(
                row["time_s"] - time_s,
                row["dm"] - dm,
                edge_delays_s,
                COMPONENT_GAP_S + (row["width_ms"] + width_ms) / 1e3,
            )
        )
        match = next(matches, {})
        if not match.get("multibeam"):
            names = (file[name] for name in ("collection", "pointing", "file", "beam"))
            mjd = file["start_mjd"] + time_s / SECONDS_PER_DAY
            values = time_s, mjd, dm, dm_err, snr, width_ms, match.get("candidate_id")
            repeats.append(Repeat._make((*names, *values, 0, False)))
    return repeats


def _merge_beams(detections: list[Repeat]) -> list[Repeat]:
    """One pointing's bursts, each in the beam where it is brightest."""
    bursts: list[Repeat] = []
    for detection in sorted(detections, key=lambda each: each.mjd):
        gap_s = (detection.mjd - bursts[-1].mjd) * SECONDS_PER_DAY if bursts else np.inf
        if gap_s > COMPONENT_GAP_S or detection.file == bursts[-1].file:
            bursts.append(detection)
        elif detection.snr > bursts[-1].snr:
            bursts[-1] = detection
    return bursts
