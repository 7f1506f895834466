"""Turn a collection's pending files into pointings, joined with the catalogue's stored beams.

Files are only ever compared and joined with committed results. A file that may depend on another
file of the same pass, as its copy or as a beam of its pointing, is deferred to the next pass.
"""

import logging
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from reprocess.archive.collection import Collection, Entry, hash_names
from reprocess.archive.directory import DirectoryCollection, build_entry
from reprocess.archive.download import strip_secrets
from reprocess.archive.pointings import Pointing, group_pointings
from reprocess.archive.scratch import get_scratch_directory, record_ownership
from reprocess.archive.sources import Archive
from reprocess.catalog.storage.encoding.schema import get_header_columns
from reprocess.core.header import SECONDS_PER_DAY, Header
from reprocess.errors import ReprocessError, Unavailable
from reprocess.pipeline.cluster.thread_pool import DaemonThreadPool
from reprocess.pipeline.inputs import find_samples
from reprocess.pipeline.inventory.catalog_index import (
    CatalogIndex,
    compute_intervals,
    find_overlaps,
)
from reprocess.pipeline.inventory.identity import (
    FileIdentifier,
    PendingFile,
    has_same_start,
    record_move,
)
from reprocess.pipeline.inventory.resume import compare_listing, get_listed_name
from reprocess.pipeline.settings import Settings
from reprocess.pipeline.work import (
    ADDRESS_COLUMNS,
    PlannedFile,
    PlannedPointing,
    PointingBeams,
    Row,
    StoredBeam,
    build_listing_row,
    build_timeline,
    copy_listing_row,
)

log = logging.getLogger(__name__)

# Reading this many headers takes several seconds, and so is logged.
MANY_LOCAL_HEADERS, MANY_REMOTE_HEADERS = 5000, 50


@dataclass(eq=False)
class CollectionPlan:
    collection: Collection
    is_first_pass: bool = True
    finished_count: int = 0  # files that earlier runs dealt with
    outdated_count: int = 0  # those of them whose results are of an older algorithm or model
    pointings: list[PlannedPointing] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)  # duplicates and unreadable files, to commit
    deferred: list[Entry] = field(default_factory=list)
    source_stores: list[Path] = field(default_factory=list)
    error: str = ""  # why the collection could not be listed


class Planner:
    """Plans one pass. Commit all of its plans before creating the next planner."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._scratch_directory = get_scratch_directory(settings.archive, settings.run.catalog)
        self._index = CatalogIndex(settings)
        self._archive = Archive(settings.archive)
        self._claimed_content: set[Hashable] = set()
        self._claimed_intervals = np.empty((0, 2))

    def plan(self, collection: Collection, entries: list[Entry] | None = None) -> CollectionPlan:
        """Plan `entries`, or by default the collection's listing."""
        is_first_pass = entries is None
        try:
            entries = collection.list_entries() if entries is None else entries
        except Unavailable as error:
            return CollectionPlan(collection, error=str(error))
        rerun = self._settings.run.rerun_outdated
        comparison = compare_listing(collection, entries, self._index, rerun)
        plan = CollectionPlan(collection, is_first_pass, len(comparison.finished))
        plan.source_stores = [Path(entry.address) for entry in entries if entry.is_store]
        for entry, row, original in comparison.finished:
            self._refresh_row(collection, entry, row, original)
            plan.outdated_count += row is original and self._index.is_outdated(row)
        if comparison.pending:
            self._plan_pending(plan, comparison.pending)
        self._index.flush()
        return plan

    def _refresh_row(self, collection: Collection, entry: Entry, row: Row, original: Row) -> None:
        """Record where a finished file now is, and complete a row of format 1."""
        listed = build_listing_row(collection, entry)
        if row is not original:
            record_move(original, listed, self._index)
        elif row["status"] == "done" and not row["fingerprint"] and listed["path"]:
            with suppress(ReprocessError, OSError):
                header = collection.read_header(entry)
                # Format 1 lacked some instruments' names, by which beams are joined.
                names = {"telescope": header.telescope, "backend": header.backend}
                self._index.update_row(row, fingerprint=header.fingerprint, **names)
                if row["store"] and not entry.is_store and Path(row["store"]).exists():
                    record_ownership(Path(row["store"]))
        self._index.update_row(row, **{name: listed[name] for name in ADDRESS_COLUMNS})

    def _plan_pending(self, plan: CollectionPlan, entries: list[Entry]) -> None:
        collection, rerun = plan.collection, self._settings.run.rerun_outdated
        identifier = FileIdentifier(collection, self._index, self._claimed_content, rerun)
        files = self._read_headers(plan, entries, identifier)
        is_claimed = find_overlaps(compute_intervals(f.row for f in files), self._claimed_intervals)
        plan.deferred = [f.entry for f, claimed in zip(files, is_claimed, strict=True) if claimed]
        files = [file for file, claimed in zip(files, is_claimed, strict=True) if not claimed]

        rows = self._index.get_rows(collection.name)
        previous = [rows[f.entry.name] for f in files if f.entry.name in rows]
        searched_before = [row for row in previous if row["status"] == "done"]
        stored_rows = self._index.find_overlapping([*(f.row for f in files), *searched_before])
        result = identifier.identify(files, stored_rows)
        plan.rows += result.rows
        plan.deferred += result.deferred
        plan.finished_count += len(result.unchanged)
        plan.outdated_count += sum(map(self._index.is_outdated, result.unchanged))
        self._plan_pointings(plan, result.to_search, {_get_id(row): row for row in stored_rows})

    def _read_headers(
        self, plan: CollectionPlan, entries: list[Entry], identifier: FileIdentifier
    ) -> list[PendingFile]:
        """The files that can be read. The others get a row in `plan`."""
        collection = plan.collection

        def read_header(entry: Entry) -> PendingFile | Row:
            try:
                return PendingFile(collection, entry, self._scratch_directory)
            except Exception as error:
                return identifier.build_failure_row(build_listing_row(collection, entry), error)

        is_local = bool(collection.get_local_path(entries[0]))
        if len(entries) >= (MANY_LOCAL_HEADERS if is_local else MANY_REMOTE_HEADERS):
            log.info("Reading the headers of %d files in %r", len(entries), collection.name)
        with DaemonThreadPool(1 if is_local else collection.settings.connections) as pool:
            results = pool.map(read_header, entries, chunksize=1)
        plan.rows += [result for result in results if not isinstance(result, PendingFile)]
        return [result for result in results if isinstance(result, PendingFile)]

    def _plan_pointings(
        self,
        plan: CollectionPlan,
        to_search: list[tuple[PlannedFile, Header]],
        stored: dict[str, Row],
    ) -> None:
        new_files = {_get_id(file.row): file for file, _ in to_search}
        headers = {_get_id(file.row): header for file, header in to_search}
        # A stored pointing is selected again if it gains or loses a file.
        duplicates = {_get_id(row) for row in plan.rows if row.get("duplicate_of")}
        affected = set()
        for key in (new_files.keys() | duplicates) & stored.keys():
            affected.add(stored[key]["pointing"])
            if key in duplicates or not has_same_start(
                stored[key], get_header_columns(headers[key])
            ):
                del stored[key]  # another observation has overwritten it
        stored_headers = _rebuild_headers(stored, headers.values())
        all_headers = stored_headers | headers
        pointings = group_pointings(all_headers, preferred=stored)
        for pointing in pointings:
            if not new_files.keys().isdisjoint(pointing.files):
                affected |= {stored[key]["pointing"] for key in pointing.files if key in stored}

        intervals = compute_intervals(map(get_header_columns, all_headers.values()))
        is_claimed = find_overlaps(intervals, self._claimed_intervals)
        claimed, members = set(compress(all_headers, is_claimed)), set()
        for pointing in pointings:
            if not claimed.isdisjoint(pointing.files):
                plan.deferred += [
                    new_files[key].entry for key in pointing.files if key in new_files
                ]
            elif any(
                key in new_files or stored[key]["pointing"] in affected for key in pointing.files
            ):
                members.update(pointing.files)
                work = self._build_work(
                    plan.collection, pointing, new_files, stored, stored_headers
                )
                plan.pointings.append(_attach_beam_headers(work, all_headers))
        is_planned = [key in members and bool(h.start_day) for key, h in all_headers.items()]
        self._claimed_intervals = np.concatenate(
            [self._claimed_intervals, intervals[np.array(is_planned, bool)]]
        )

    def _build_work(
        self,
        collection: Collection,
        pointing: Pointing,
        new_files: dict[str, PlannedFile],
        stored: dict[str, Row],
        stored_headers: dict[str, Header],
    ) -> PlannedPointing:
        work = PlannedPointing(collection, pointing.name, [])
        for beam in pointing.beams:
            # A burst can cross from one file into the next, so a beam is searched as a whole.
            if not new_files.keys().isdisjoint(beam):
                files = (
                    new_files.get(key) or self._locate(stored[key], collection) for key in beam
                )
                work.beams.append([file for file in files if file])
            if keys := [key for key in beam if key in stored]:
                rows, headers = [stored[k] for k in keys], [stored_headers[k] for k in keys]
                work.stored_beams.append(StoredBeam(rows, headers))
        return work

    def _locate(self, row: Row, current: Collection) -> PlannedFile | None:
        """A searched file as an input, if its samples are on disk or can be downloaded again."""
        listed = copy_listing_row(row)
        if path := find_samples(row):
            collection = DirectoryCollection(row["collection"], path.parent, self._settings.archive)
            return PlannedFile(collection, build_entry(path, path.name), listed)
        archive = self._settings.archive
        with suppress(ReprocessError):
            origins = [current]
            if row["location"].startswith(strip_secrets(archive.archive or archive.portal_url)):
                origins += self._archive.select(row["collection"])
            for origin in (each for each in origins if each.location == row["location"]):
                for entry in origin.find_entries([get_listed_name(row)]):
                    if entry.size == row["size_bytes"] and row["stamp"] in ("", entry.stamp):
                        return PlannedFile(origin, entry, listed)
        return None


def _attach_beam_headers(work: PlannedPointing, headers: dict[str, Header]) -> PlannedPointing:
    """Tell each beam about the others, so that all get the same stretches and injected bursts."""
    joined = tuple(
        build_timeline([headers[_get_id(file.row)] for file in beam]).header for beam in work.beams
    )
    beams = [
        [replace(file, pointing=PointingBeams(joined, index)) for file in beam]
        for index, beam in enumerate(work.beams)
    ]
    return replace(work, beams=beams)


def _get_id(row: Row) -> str:
    """A name that is unique in the catalogue, and keeps the file's directory and extension."""
    return f"{hash_names(row['collection'])}/{row['file']}"


def _rebuild_headers(rows: dict[str, Row], templates: Iterable[Header]) -> dict[str, Header]:
    """Headers from rows of `files`, so that stored results are usable without their samples.

    A row lacks the channel order and the polarisations. They are taken from a header in
    `templates` with the same band, so that the files can be recognised as consecutive.
    """

    def get_setup(row: Row) -> tuple[float, ...]:
        return tuple(row[name] for name in ("freq_lo_mhz", "freq_hi_mhz", "nchan", "nbits"))

    by_setup = {get_setup(get_header_columns(header)): header for header in templates}
    headers = {}
    for key, row in rows.items():
        if (template := by_setup.get(get_setup(row))) is None:
            width_mhz = (row["freq_hi_mhz"] - row["freq_lo_mhz"]) / row["nchan"]
            freqs_mhz = row["freq_hi_mhz"] - width_mhz * (np.arange(row["nchan"]) + 0.5)
            template = Header(freqs_mhz, width_mhz, row["tsamp_s"], 0, row["nbits"])
        start_day, day_fraction = divmod(row["start_mjd"], 1)
        labels: Row = {n: row[n] or "" for n in ("source", "telescope", "backend", "receiver")}
        headers[key] = replace(
            template,
            n_samples=round(row["duration_s"] / row["tsamp_s"]),
            start_day=int(start_day),
            start_s=round(day_fraction * SECONDS_PER_DAY, 6),
            is_simulated=bool(row["is_simulated"]),
            scan_positions=(),
            **{name: row[name] for name in ("tsamp_s", "beam", "ra_deg", "dec_deg")},
            **labels,
        )
    return headers
