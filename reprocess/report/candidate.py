"""A candidate with its file and beams, and the order in which candidates are ranked."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from reprocess.catalog.query.definitions.ranking import EVENT_ORDER
from reprocess.catalog.query.sql import Connection, fetch_records, quote_literal

type Row = dict[str, Any]
type FileKey = tuple[str, str]  # collection and file

# Known sources rank after unknown ones, so that a bright pulsar cannot fill the list.
RANK_ORDER = f"selected DESC, known_source IS NOT NULL, {EVENT_ORDER}"


@dataclass(frozen=True)
class BeamSummary:
    number: int | None
    ra_deg: float | None
    dec_deg: float | None
    is_searched: bool
    snr: float | None  # of the candidate's event; None if it was not seen here
    is_own: bool  # the candidate's beam


@dataclass(frozen=True)
class Candidate:
    row: Row  # of `candidates`
    file: Row  # of `files`
    beams: list[BeamSummary]
    event: Row = field(default_factory=dict)  # of `events`

    @property
    def id(self) -> str:
        return self.row["candidate_id"]

    @property
    def stem(self) -> str:
        """`id` as a safe file name; a catalogue from elsewhere may hold any text."""
        return re.sub(r"[^\w-]", "_", self.id)


def select_best_ids(
    connection: Connection,
    conditions: list[str],
    limit: int,
    order: str = RANK_ORDER,
    event_condition: str = "true",
) -> list[str]:
    """The best beams of the first `limit` events in which any beam meets `conditions`.

    Selected events come first. `order` and `event_condition` use the columns of `events`.
    """
    if matching := " AND ".join(condition for condition in conditions if condition != "true"):
        event_condition += f" AND event_id IN (SELECT event_id FROM candidates WHERE {matching})"
    ids: list[str] = []
    for selection in "selected", "NOT selected":  # the second reads far more rows
        if len(ids) < limit:
            rows = connection.execute(
                f"SELECT candidate_id FROM events WHERE {selection} AND {event_condition} "
                f"ORDER BY {order} LIMIT {limit - len(ids)}"
            )
            ids += [candidate_id for (candidate_id,) in rows.fetchall()]
    return ids


def load_candidates(connection: Connection, ids: list[str]) -> list[Candidate]:
    """The candidates with these names, best first."""
    requested = f"FROM candidates WHERE candidate_id IN ({_format_sql_list(ids)})"
    for scope in "accepted AND is_primary", "true":  # the first skips most of a catalogue
        created = connection.execute(
            f"CREATE OR REPLACE TEMP TABLE requested AS {requested} AND {scope}"
        )
        if created.fetchone() == (len(set(ids)),):
            break
    files = fetch_records(connection, "FROM files SEMI JOIN requested USING (pointing)")
    files_by_key = {get_file_key(file): file for file in files}
    files_by_pointing: dict[str, list[Row]] = defaultdict(list)
    for file in files:
        files_by_pointing[file["pointing"]].append(file)
    snr_by_event: dict[str, dict[FileKey, float]] = defaultdict(dict)
    for event_id, collection, name, snr in connection.execute(
        "SELECT event_id, collection, file, max(snr) FROM candidates "
        "SEMI JOIN requested USING (event_id) GROUP BY ALL"
    ).fetchall():
        snr_by_event[event_id][collection, name] = snr
    sql = (
        "FROM memory.main.events SEMI JOIN requested USING (event_id) "
        f"WHERE {scope} ORDER BY {RANK_ORDER}"
    )
    events = {event["event_id"]: event for event in fetch_records(connection, sql)}
    ranks = {event_id: rank for rank, event_id in enumerate(events)}
    rows = fetch_records(connection, "FROM requested ORDER BY snr DESC, candidate_id")
    candidates = []
    for row in sorted(rows, key=lambda row: ranks[row["event_id"]]):
        key = get_file_key(row)
        snr_by_file = snr_by_event[row["event_id"]] | {key: row["snr"]}
        groups = group_by_beam(files_by_pointing[row["pointing"]])
        beams = [_summarise_beam(group, snr_by_file, key) for group in groups]
        candidates.append(Candidate(row, files_by_key[key], beams, events[row["event_id"]]))
    return candidates


def _format_sql_list(names: list[str]) -> str:
    return ", ".join(map(quote_literal, names)) or "NULL"


def get_file_key(row: Row) -> FileKey:
    return row["collection"], row["file"]


def group_by_beam(files: list[Row]) -> list[list[Row]]:
    """The files of one pointing by beam: a split observation has several for each."""
    groups: dict[Any, list[Row]] = defaultdict(list)
    for file in files:
        position = file["ra_deg"], file["dec_deg"]
        groups[position if file["beam"] is None else file["beam"]].append(file)
    return list(groups.values())


def _summarise_beam(
    files: list[Row], snr_by_file: dict[FileKey, float], own_key: FileKey
) -> BeamSummary:
    keys = [get_file_key(file) for file in files]
    return BeamSummary(
        files[0]["beam"],
        files[0]["ra_deg"],
        files[0]["dec_deg"],
        is_searched=any(file["status"] == "done" for file in files),
        snr=max(snr_by_file.get(key, 0) for key in keys) or None,
        is_own=own_key in keys,
    )
