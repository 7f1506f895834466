"""The records that pass between the planner, the driver and the workers. None holds samples."""

import errno
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from reprocess.archive.collection import Collection, Entry
from reprocess.archive.directory import to_unicode
from reprocess.core.header import Header
from reprocess.core.redaction import redact
from reprocess.errors import NotSearchData, ReprocessError
from reprocess.formats.memory import InMemoryObservation, JoinedObservation

# Increase this with any change that gives other results for the same data and settings.
ALGORITHM_VERSION = 2

ADDRESS_COLUMNS = ("size_bytes", "stamp", "location", "path")  # where a file is, as listed

type Row = dict[str, Any]  # of the table `files`


@dataclass(frozen=True, eq=False)
class PointingBeams:
    """The beams of a pointing that are searched in this run, and the index of a file's beam."""

    headers: tuple[Header, ...]
    index: int = 0


@dataclass(frozen=True, eq=False)
class PlannedFile:
    """A file to search. `row` names its results; after a move, that is not the entry's name."""

    collection: Collection
    entry: Entry
    row: Row
    pointing: PointingBeams | None = None


@dataclass(frozen=True, eq=False)
class StoredBeam:
    """The consecutive files of one beam that have results in the catalogue."""

    rows: list[Row]
    headers: list[Header]


@dataclass(frozen=True, eq=False)
class PlannedPointing:
    """A pointing: the beams to search, and the beams that have stored results.

    A beam that is searched again is in both lists, so that it keeps its results if that fails.
    """

    collection: Collection
    name: str
    beams: list[list[PlannedFile]]
    stored_beams: list[StoredBeam] = field(default_factory=list)

    @property
    def files(self) -> list[PlannedFile]:
        return [file for beam in self.beams for file in beam]

    @property
    def stored_rows(self) -> list[Row]:
        return [row for beam in self.stored_beams for row in beam.rows]

    @property
    def file_count(self) -> int:
        return len(self.files)

    @property
    def size_bytes(self) -> int:
        return sum(file.row["size_bytes"] for file in self.files)


@dataclass(frozen=True)
class InputFile:
    """One file, at a path that a worker can read."""

    row: Row
    store: Path
    source: Path | None = None  # None if the store exists
    download: Path | None = None  # the directory that holds `source`, removed after conversion
    pointing: PointingBeams | None = None  # None for a beam that is alone


@dataclass(frozen=True)
class PointingOutcome:
    """The rows of the files that were attempted, and their number of accepted candidates."""

    rows: list[Row]
    n_accepted: int = 0


def get_key(row: Row) -> tuple[str, str]:
    return row["collection"], row["file"]


def build_timeline(headers: Iterable[Header]) -> JoinedObservation:
    """The joined header and the `starts` of consecutive files. It has no samples to read."""
    return JoinedObservation([InMemoryObservation(header, np.empty(0)) for header in headers])


def build_listing_row(collection: Collection, entry: Entry) -> Row:
    """The columns that are known before the file is opened."""
    path = collection.get_local_path(entry)
    return {
        "collection": collection.name,
        "file": entry.name,
        "size_bytes": entry.size,
        "stamp": entry.stamp,
        "location": collection.location,
        "doi": collection.doi or None,
        "path": path and to_unicode(path),
    }


def copy_listing_row(row: Row) -> Row:
    """The same columns of a stored row, for searching its file again."""
    return {name: row[name] for name in ("collection", "file", "doi", *ADDRESS_COLUMNS)}


def build_failure_row(row: Row, error: Exception) -> Row:
    """The row of a file that `error` prevented from being searched."""
    status = "skipped" if isinstance(error, NotSearchData) else "failed"
    message = str(error)
    if not isinstance(error, ReprocessError | OSError):  # a bug: give enough to report it
        frames = traceback.extract_tb(error.__traceback__)[-1:]
        origin = "".join(f" in {Path(frame.filename).name}:{frame.lineno}" for frame in frames)
        message = f"unexpected {type(error).__name__}{origin}: {message}"
    return row | {"status": status, "message": redact(to_unicode(message))}


def mark_results_kept(row: Row) -> Row:
    """A file that has results and can no longer be searched has failed, whatever the cause."""
    return row | {"status": "failed", "message": f"{row['message']}; its earlier results are kept"}


class DiskFull(ReprocessError):
    """Stops the run, since no file is at fault."""


def raise_if_disk_full(error: BaseException | None, directory: Path) -> None:
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFull(
                f"cannot write to {directory}: {error.strerror}. Free some space, or set --scratch "
                "or --scratch-limit. What was committed is safe, and the same command resumes"
            ) from error
        error = error.__cause__
