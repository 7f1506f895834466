"""Add and withdraw flags, which exclude files or time intervals from results and exposure."""

import math
from datetime import UTC, datetime
from typing import Any

from reprocess.catalog.query.filters import Filters, warn_of_unknown_names
from reprocess.catalog.query.sql import Connection, fetch_records, run_query
from reprocess.catalog.storage import layout
from reprocess.catalog.storage.records.flags import write_flag_record
from reprocess.errors import ReprocessError


def flag_files(
    path: layout.PathLike,
    pattern: str,
    reason: str,
    *,
    collection: str | None = None,
    from_s: float | None = None,
    to_s: float | None = None,
) -> list[dict[str, Any]]:
    """Exclude the files that match `pattern` now, or an interval of each. Returns the new flags."""
    if not reason.strip():
        raise ReprocessError("a flag needs a reason: give --reason TEXT")
    start_s, end_s = _validate_interval(from_s, to_s)
    files = _find_rows(path, "files", pattern, collection)
    if not files:
        raise ReprocessError(f"no file matches {pattern!r}, so nothing was flagged")
    shared = {"from_s": start_s, "to_s": None if math.isinf(end_s) else end_s, "reason": reason}
    shared["flagged_at"] = f"{datetime.now(UTC):%F %T}"
    rows = [
        {name: file[name] for name in ("collection", "file", "beam", "fingerprint")} | shared
        for file in files
        if start_s < (file["duration_s"] or math.inf)
    ]
    if not rows:
        raise ReprocessError(f"every file that matches {pattern!r} ends before {start_s:g} s")
    write_flag_record(path, added=rows)
    return rows


def unflag_files(
    path: layout.PathLike,
    pattern: str,
    *,
    collection: str | None = None,
    from_s: float | None = None,
    to_s: float | None = None,
) -> list[dict[str, Any]]:
    """Withdraw and return the matching files' flags that lie within `from_s` to `to_s`."""
    start_s, end_s = _validate_interval(from_s, to_s)
    rows = [
        row
        for row in _find_rows(path, "flags", pattern, collection)
        if start_s <= row["from_s"] and (row["to_s"] or math.inf) <= end_s
    ]
    if not rows:
        raise ReprocessError(
            f"no flag on {pattern!r} lies within {start_s:g} to {end_s:g} s: "
            "see `reprocess query --sql 'FROM flags'`"
        )
    write_flag_record(path, withdrawn=[row["flag_id"] for row in rows])
    return rows


def _validate_interval(from_s: float | None, to_s: float | None) -> tuple[float, float]:
    start_s, end_s = from_s or 0.0, math.inf if to_s is None else to_s
    if not 0 <= start_s < end_s:
        raise ReprocessError(f"an interval needs 0 <= from < to, got {start_s:g} to {end_s:g} s")
    return start_s, end_s


def _find_rows(
    path: layout.PathLike, table: str, pattern: str, collection: str | None
) -> list[dict[str, Any]]:
    filters = Filters(file=pattern, collection=collection)
    columns = "collection, file, beam, fingerprint, duration_s" if table == "files" else "*"

    def fetch_rows(connection: Connection) -> list[dict[str, Any]]:
        warn_of_unknown_names(connection, filters)
        condition = " AND ".join(filters.build_file_conditions())
        return fetch_records(connection, f"SELECT {columns} FROM {table} WHERE {condition}")

    return run_query(path, fetch_rows)
