"""The planner's view of the table `files`: rows by collection, and by time across collections."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from reprocess.catalog.storage import layout
from reprocess.catalog.storage.lookup import read_collection_locations, read_recorded_files
from reprocess.core.header import SECONDS_PER_DAY
from reprocess.inference.model import get_weights_digest
from reprocess.pipeline.settings import Settings
from reprocess.pipeline.work import ALGORITHM_VERSION, Row

OVERLAP_MARGIN_S = 1.0  # so that consecutive files, and beams of one pointing, count as overlapping
_COLUMNS = (
    *("collection", "file", "pointing", "status", "algorithm_version", "weights", "duplicate_of"),
    *("size_bytes", "stamp", "location", "doi", "path", "store", "fingerprint", "content_hash"),
    *("beam", "source", "telescope", "backend", "receiver", "ra_deg", "dec_deg", "is_simulated"),
    *("start_mjd", "duration_s", "tsamp_s", "nchan", "nbits", "freq_lo_mhz", "freq_hi_mhz"),
)


def compute_intervals(rows: Iterable[Row]) -> np.ndarray:
    """(n, 2): the start and end of each row's recording, in seconds from MJD 0."""
    pairs = [(row["start_mjd"] * SECONDS_PER_DAY, row["duration_s"]) for row in rows]
    return np.reshape(pairs, (-1, 2)).cumsum(axis=1)


def find_overlaps(intervals: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of `intervals` overlap or adjoin any of `others`."""
    others = others[others[:, 0].argsort()]
    latest_ends = np.maximum.accumulate(np.append(-np.inf, others[:, 1]))
    started_count = np.searchsorted(others[:, 0], intervals[:, 1] + OVERLAP_MARGIN_S, "right")
    return latest_ends[started_count] >= intervals[:, 0] - OVERLAP_MARGIN_S


class CatalogIndex:
    """Rows are cached, and changes to them buffered, until `flush`."""

    def __init__(self, settings: Settings) -> None:
        self._catalog, self._weights = (
            settings.run.catalog,
            get_weights_digest(settings.classify.model),
        )
        self._rows: dict[str, dict[str, Row]] = {}
        self._changes: dict[str, dict[str, Row]] = defaultdict(dict)

    def get_rows(self, collection: str) -> dict[str, Row]:
        """A collection's rows, by `file`."""
        if collection not in self._rows:
            exists = layout.is_catalog(self._catalog)
            rows = read_recorded_files(self._catalog, collection, _COLUMNS) if exists else {}
            self._rows[collection] = rows
        return self._rows[collection]

    def is_outdated(self, row: Row) -> bool:
        """Whether its results come from an older algorithm, or from other weights."""
        is_old = (row["algorithm_version"] or 1) < ALGORITHM_VERSION
        return row["status"] == "done" and (is_old or row["weights"] != self._weights)

    def find_original(self, duplicate: Row) -> Row | None:
        """The row named by `duplicate_of`, if it still holds results for the same samples."""
        parts = duplicate["duplicate_of"].split("/")
        for index in range(1, len(parts)):  # both names can contain slashes
            row = self.get_rows("/".join(parts[:index])).get("/".join(parts[index:]))
            if row and row["status"] == "done" and row["content_hash"] == duplicate["content_hash"]:
                return row
        return None

    def find_overlapping(self, rows: Iterable[Row]) -> list[Row]:
        """All searched files of the pointings that overlap `rows` in time, in any collection."""
        intervals, collections, pointings = self._timeline
        overlapping = set(pointings[find_overlaps(intervals, compute_intervals(rows))])
        if not overlapping:
            return []
        is_member = np.array([pointing in overlapping for pointing in pointings], bool)
        return [
            row
            for collection in sorted(set(collections[is_member]))
            for row in self.get_rows(collection).values()
            if row["status"] == "done" and row["pointing"] in overlapping
        ]

    def update_row(self, row: Row, **columns: Any) -> None:
        if changed := {name: value for name, value in columns.items() if row[name] != value}:
            row |= changed
            self._changes[row["collection"]].setdefault(row["file"], {}).update(changed)

    def flush(self) -> None:
        """Write the changes, and empty the cache so that memory does not grow with the archive."""
        while self._changes:
            from reprocess.catalog.storage.rewrite import update_files  # imports pandas

            update_files(self._catalog, *self._changes.popitem())
        self._rows.clear()

    @cached_property
    def _timeline(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The interval, collection and pointing of every searched file, read once."""
        intervals, collections, pointings = [np.empty((0, 2))], [], []
        columns = ("status", "pointing", "start_mjd", "duration_s")
        for name in (
            read_collection_locations(self._catalog) if layout.is_catalog(self._catalog) else ()
        ):
            rows = read_recorded_files(self._catalog, name, columns).values()
            searched = [row for row in rows if row["status"] == "done"]
            intervals.append(compute_intervals(searched))
            collections += [name] * len(searched)
            pointings += [row["pointing"] for row in searched]
        return np.concatenate(intervals), np.array(collections, object), np.array(pointings, object)
