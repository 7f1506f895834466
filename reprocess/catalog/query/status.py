"""Progress counts for `reprocess status`."""

from dataclasses import dataclass
from typing import Any

from reprocess.catalog.query.sql import Connection, fetch_records, run_query
from reprocess.catalog.storage import layout

_COLLECTION_COUNTS = """
    SELECT collection,
        count(*) FILTER (status = 'done') AS done,
        count(*) FILTER (status = 'failed') AS failed,
        count(*) FILTER (status = 'skipped') AS skipped,
        coalesce(sum(seconds_searched), 0) / 3600 AS hours,
        sum(n_candidates) AS candidates,
        sum(n_accepted) AS accepted
    FROM files GROUP BY collection ORDER BY collection
"""
COUNT_COLUMNS = ("done", "failed", "skipped", "hours", "candidates", "accepted")


@dataclass(frozen=True)
class CatalogStatus:
    collections: list[dict[str, Any]]  # `collection`, and each of COUNTS
    failures: list[dict[str, Any]]  # `collection`, `file` and `message` of the first few
    last_run: dict[str, Any] | None
    unfinished: str | None  # a command that has rewritten only some of the candidates

    @property
    def totals(self) -> dict[str, float]:
        return {name: sum(row[name] for row in self.collections) for name in COUNT_COLUMNS}


def get_status(path: layout.PathLike, max_failures: int = 20) -> CatalogStatus:
    return run_query(path, lambda connection: read_status(connection, path, max_failures))


def read_status(connection: Connection, path: layout.PathLike, max_failures: int) -> CatalogStatus:
    failures = (
        "SELECT collection, file, message FROM files WHERE status = 'failed' "
        f"ORDER BY ALL LIMIT {max_failures:d}"
    )
    runs = fetch_records(connection, "FROM runs ORDER BY started DESC LIMIT 1")
    return CatalogStatus(
        fetch_records(connection, _COLLECTION_COUNTS),
        fetch_records(connection, failures),
        runs[0] if runs else None,
        layout.read_description(path)["unfinished"],
    )
