"""The report's counts, its list of files with problems, and the comparison with the background."""

from collections import Counter
from typing import Any

import numpy as np

from reprocess.catalog.query.definitions.ranking import BACKGROUND_SCALE
from reprocess.catalog.query.sql import Connection, fetch_records
from reprocess.catalog.query.status import CatalogStatus
from reprocess.report.figures.overview import BackgroundComparison

# From the most serious. A file can have several.
PROBLEM_KINDS = ("failed", "unusable", "partly read", "degraded", "flagged", "skipped", "warning")
_INCOMPLETE_MESSAGE = "truncated: |rows were dropped"  # as the readers of both formats word it

_PROBLEMS = f"""
    SELECT collection, file, coalesce(message, 'no cause was recorded') AS cause, CASE
        WHEN status <> 'done' THEN status
        WHEN regexp_matches(message, '{_INCOMPLETE_MESSAGE}') THEN 'partly read'
        ELSE 'warning' END AS kind
    FROM files WHERE status <> 'done' OR message IS NOT NULL
    UNION ALL
    SELECT collection, file, coalesce(quality_reason, 'no cause was recorded'), quality
    FROM files WHERE quality <> 'good'
    UNION ALL
    SELECT collection, file, reason || CASE
        WHEN to_s IS NOT NULL THEN format(' ({{:g}} to {{:g}} s)', from_s, to_s)
        WHEN from_s > 0 THEN format(' (from {{:g}} s)', from_s)
        ELSE ' (whole file)' END, 'flagged'
    FROM flags SEMI JOIN files USING (collection, file)
    ORDER BY ALL
"""
_EVENT_COUNTS = """
    SELECT collection, count(*), count(*) FILTER (selected) FROM events GROUP BY ALL
"""
_PROVENANCE = """
    SELECT bool_and(is_simulated) AS is_simulated,
        count(*) FILTER (quality IS NULL) AS unassessed_count,
        (SELECT count(psrcat_version) > 0 FROM runs) AS has_psrcat
    FROM files WHERE status = 'done'
"""
_SCALES = f"""
    CREATE TEMP TABLE scales AS
    SELECT background_group, {BACKGROUND_SCALE} AS scale FROM _searched_files
    WHERE background_group IS NOT NULL AND {{condition}} GROUP BY ALL HAVING scale IS NOT NULL
"""
# A rejected event that a label selects is left out: no background event is treated so.
_RANKS = """
    SELECT rank_statistic, {weight} FROM {table} JOIN scales USING (background_group)
    WHERE accepted AND selected AND {condition} ORDER BY rank_statistic DESC
"""
_UNCOMPARED_FILES = """
    _searched_files ANTI JOIN scales USING (background_group) WHERE {condition}
"""


def count_rows(connection: Connection, table: str) -> int:
    return connection.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0]


def read_summary(connection: Connection, status: CatalogStatus) -> dict[str, Any]:
    """`status` with counts of events, and every problem of every file."""
    problems = fetch_records(connection, _PROBLEMS)
    problems.sort(key=lambda problem: PROBLEM_KINDS.index(problem["kind"]))
    files = dict.fromkeys((row["kind"], row["collection"], row["file"]) for row in problems)
    collection_counts = Counter((kind, collection) for kind, collection, _ in files)
    events = {name: counts for name, *counts in connection.execute(_EVENT_COUNTS).fetchall()}
    collections = []
    for row in status.collections:
        event_count, selected_count = events.get(row["collection"], (0, 0))
        partial_count = collection_counts["partly read", row["collection"]]
        counts = {"whole": row["done"] - partial_count, "partial": partial_count}
        collections.append(row | counts | {"events": event_count, "selected": selected_count})
    return fetch_records(connection, _PROVENANCE)[0] | {
        "progress": status,
        "collections": collections,
        "problems": problems,
        "problem_counts": Counter(kind for kind, *_ in files),
    }


def compare_with_background(connection: Connection, condition: str) -> BackgroundComparison | None:
    """Selected events of no known source against false ones. None if no data has a background."""
    connection.execute(_SCALES.format(condition=condition))
    ((max_scale,),) = connection.execute("SELECT max(scale) FROM scales").fetchall()
    if max_scale is None:
        return None

    def fetch_ranks(table: str, weight: str, event_condition: str) -> np.ndarray:
        sql = _RANKS.format(table=table, weight=weight, condition=event_condition)
        return np.array(connection.execute(sql).fetchall(), float).reshape(-1, 2)

    return BackgroundComparison(
        events=fetch_ranks("_events", "1", "known_source IS NULL"),
        background=fetch_ranks("_background", "scale", "true"),
        upper_limit=max_scale,
        omitted_file_count=count_rows(connection, _UNCOMPARED_FILES.format(condition=condition)),
    )
