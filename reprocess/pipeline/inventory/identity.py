"""Identify each pending file by its content: new, changed, moved, a duplicate, or damaged."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from reprocess.archive.collection import Collection, Entry
from reprocess.catalog.storage.encoding.schema import get_header_columns
from reprocess.core.header import SECONDS_PER_DAY, Header
from reprocess.errors import BadFile, ReprocessError
from reprocess.formats.files import open_observation
from reprocess.formats.fingerprint import compute_digest
from reprocess.pipeline.inputs import find_samples, is_at_recorded_path
from reprocess.pipeline.inventory.catalog_index import CatalogIndex
from reprocess.pipeline.inventory.resume import (
    add_name_suffix,
    group_by_listed_name,
    has_same_address,
)
from reprocess.pipeline.work import (
    ADDRESS_COLUMNS,
    PlannedFile,
    Row,
    build_failure_row,
    build_listing_row,
    copy_listing_row,
    get_key,
    mark_results_kept,
    raise_if_disk_full,
)

log = logging.getLogger(__name__)

SAME_START_S = 0.01  # above the rounding of an MJD in any format, and below a file's length


class PendingFile:
    """A listed file and its header. Raises if the header cannot be read."""

    def __init__(self, collection: Collection, entry: Entry, scratch_directory: Path) -> None:
        self.collection, self.entry = collection, entry
        self.header: Header = collection.read_header(entry)
        self.listed = build_listing_row(collection, entry)
        self.scratch_directory = scratch_directory

    @property
    def row(self) -> Row:
        return (
            self.listed | get_header_columns(self.header) | {"fingerprint": self.header.fingerprint}
        )

    @cached_property
    def content_hash(self) -> str:
        """Reads the whole file, which also makes `header` exact for a gzipped one."""
        self.scratch_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".compare-", dir=self.scratch_directory) as name:
            scratch = Path(name)
            recording = open_observation(
                self.collection.fetch(self.entry, scratch), scratch=scratch
            )
            self.header = recording.header
            return compute_digest(recording)


@dataclass
class Identification:
    to_search: list[tuple[PlannedFile, Header]] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)  # duplicates and failures, to be committed
    deferred: list[Entry] = field(default_factory=list)  # possible copies of files in `to_search`
    unchanged: list[Row] = field(default_factory=list)  # touched, with the same samples


class FileIdentifier:
    """Matches one collection's pending files with the catalogue's rows."""

    def __init__(
        self, collection: Collection, index: CatalogIndex, claims: set[Hashable], rerun: bool
    ) -> None:
        """`claims` identifies the content that this pass searches, in all collections."""
        self._index, self._claims, self._rerun_outdated = index, claims, rerun
        self._rows_by_name = group_by_listed_name(index.get_rows(collection.name).values())
        self._result = Identification()
        self._has_compared = False

    def identify(self, files: list[PendingFile], stored_rows: Iterable[Row]) -> Identification:
        """`stored_rows` must include the searched files that start at the same times."""
        rows_by_second = defaultdict(list)
        for row in stored_rows:
            rows_by_second[round(row["start_mjd"] * SECONDS_PER_DAY)].append(row)
        matches = []
        # Every move is recorded first, since a moved file frees its name for another file.
        for file in sorted(files, key=_rank_copy):
            second = round(file.header.start_mjd * SECONDS_PER_DAY)
            nearby = (row for offset in (-1, 0, 1) for row in rows_by_second[second + offset])
            try:
                matches.append((file, *self._find_original(file, nearby)))
            except Exception as error:
                raise_if_disk_full(error, file.scratch_directory)
                self._result.rows.append(self.build_failure_row(file.listed, error))
        for file, original, is_compared in matches:
            if original is None:
                self._add_new(file, is_compared)
            else:
                self._add_match(file, original)
        return self._result

    def build_failure_row(self, listed: Row, error: Exception) -> Row:
        previous = self._find_at_address(listed)
        row = build_failure_row(listed | {"file": (previous or listed)["file"]}, error)
        has_results = any(each["status"] == "done" for each in self._rows_by_name[listed["file"]])
        return mark_results_kept(row) if has_results else row

    def _find_original(self, file: PendingFile, rows: Iterable[Row]) -> tuple[Row | None, bool]:
        """The stored row with the same samples, and whether any row had to be compared."""
        similar = [row for row in rows if _may_be_same(row, file.row)]
        if self._rerun_outdated and any(self._is_own_row(row, file) for row in similar):
            # Format 1 may hold two copies. One is searched, and the other then matches it.
            similar = [
                r for r in similar if self._is_own_row(r, file) or not self._index.is_outdated(r)
            ]
        similar.sort(key=lambda row: (self._needs_rerun(row), not self._is_own_row(row, file)))
        original = next((row for row in similar if self._has_same_samples(row, file)), None)
        if original and self._is_own_row(original, file):
            columns = {name: file.listed[name] for name in ADDRESS_COLUMNS}
            self._index.update_row(original, **columns)
        elif original:
            record_move(original, file.listed, self._index)
        return original, bool(similar)

    def _has_same_samples(self, row: Row, file: PendingFile) -> bool:
        listed = file.listed
        # A move or a link keeps the size and stamp, which saves reading the file.
        is_alike = row["stamp"] and all(row[n] == listed[n] for n in ("size_bytes", "stamp"))
        if is_alike and (self._is_own_row(row, file) or _is_moved_or_linked(row, listed)):
            return True
        if not self._has_compared:
            log.info("Reading files of %r that may have been searched before", file.collection.name)
            self._has_compared = True
        content_hash = file.content_hash
        if not row["content_hash"] and (path := find_samples(row)):  # a row of format 1
            with suppress(ReprocessError, OSError):
                self._index.update_row(row, content_hash=compute_digest(open_observation(path)))
        return bool(row["content_hash"] == content_hash)

    def _add_match(self, file: PendingFile, original: Row) -> None:
        is_own_row = self._is_own_row(original, file)
        if self._needs_rerun(original):
            if not self._claim(file, copy_listing_row(original), file.header.fingerprint):
                return
        elif is_own_row:
            self._result.unchanged.append(original)
        if not is_own_row:
            name = "/".join(get_key(original))
            has_moved = file.listed["path"] and original["path"] == file.listed["path"]
            reason = "moved or renamed from" if has_moved else "a duplicate of"
            columns = {
                "file": self._choose_name(file),
                "status": "skipped",
                "message": f"{reason} {name}, which holds its results",
                "duplicate_of": name,
                "content_hash": original["content_hash"],
            }
            self._result.rows.append(file.row | columns)

    def _add_new(self, file: PendingFile, is_compared: bool) -> None:
        row = file.listed | {"file": self._choose_name(file)}
        previous = self._index.get_rows(row["collection"]).get(row["file"])
        if previous and previous["status"] == "done" and _is_truncation(file.row, previous):
            lengths = f"{file.header.duration_s:g} s of the {previous['duration_s']:g} s"
            error = BadFile(f"the file is truncated: it holds {lengths} that were searched")
            self._result.rows.append(mark_results_kept(build_failure_row(row, error)))
        else:
            self._claim(file, row, file.content_hash if is_compared else file.header.fingerprint)

    def _claim(self, file: PendingFile, row: Row, content: str) -> bool:
        """Search the file, or defer it until a possible copy has been searched."""
        if content in self._claims:
            self._result.deferred.append(file.entry)
            return False
        self._claims.add(content)
        self._result.to_search.append((PlannedFile(file.collection, file.entry, row), file.header))
        return True

    def _choose_name(self, file: PendingFile) -> str:
        """The `file` of a new row. It replaces results only if they are of this file."""
        name = file.entry.name
        if previous := self._find_at_address(file.listed):
            return str(previous["file"])
        previous = self._index.get_rows(file.collection.name).get(name)
        if not previous or previous["status"] != "done":
            return name
        is_gone = previous["path"] and not is_at_recorded_path(previous)
        if is_gone and has_same_start(previous, file.row):  # modified while the archive moved
            return name
        return add_name_suffix(
            name, file.listed["path"] or file.collection.location, file.header.fingerprint
        )

    def _find_at_address(self, listed: Row) -> Row | None:
        rows = self._rows_by_name[listed["file"]]
        return next((row for row in rows if has_same_address(row, listed)), None)

    def _is_own_row(self, row: Row, file: PendingFile) -> bool:
        return any(row is each for each in self._rows_by_name[file.entry.name])

    def _needs_rerun(self, row: Row) -> bool:
        return self._rerun_outdated and self._index.is_outdated(row)


def record_move(original: Row, copy: Row, index: CatalogIndex) -> None:
    """Point a local file's row at its copy, if the file is no longer at its recorded path."""
    if original["path"] and copy["path"] and not is_at_recorded_path(original):
        index.update_row(original, **{name: copy[name] for name in ("path", "size_bytes", "stamp")})


def has_same_start(first: Row, second: Row) -> bool:
    return bool(abs(first["start_mjd"] - second["start_mjd"]) * SECONDS_PER_DAY < SAME_START_S)


def _may_be_same(stored: Row, row: Row) -> bool:
    if stored["fingerprint"]:
        return bool(stored["fingerprint"] == row["fingerprint"])
    columns = ("nchan", "nbits", "beam", "ra_deg", "dec_deg")
    return has_same_start(stored, row) and all(stored[name] == row[name] for name in columns)


def _is_moved_or_linked(stored: Row, listed: Row) -> bool:
    if not (stored["path"] and listed["path"]):
        return False
    return not is_at_recorded_path(stored) or Path(stored["path"]).samefile(listed["path"])


def _is_truncation(row: Row, previous: Row) -> bool:
    missing_s = previous["duration_s"] - row["duration_s"]
    return has_same_start(row, previous) and missing_s > row["tsamp_s"] / 2


def _rank_copy(file: PendingFile) -> tuple[bool, bool, bool, str]:
    """Of several copies, a plain file is searched in preference to a link, store or gzip."""
    path, entry = file.collection.get_local_path(file.entry), file.entry
    return bool(path and path.is_symlink()), entry.is_store, entry.name.endswith(".gz"), entry.name
