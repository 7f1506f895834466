"""The events that a review offers, and the decoys that a blind review mixes into them."""

import hashlib
import math
import random
from dataclasses import dataclass
from pathlib import Path

from reprocess.catalog.query.filters import (
    Filters,
    build_simulation_condition,
    warn_of_unknown_names,
)
from reprocess.catalog.query.sql import Connection, fetch_records, quote_literal, run_query
from reprocess.errors import ReprocessError
from reprocess.report.candidate import Candidate, load_candidates, select_best_ids
from reprocess.report.review.blind import BACKGROUND_PREFIX, INJECTION_PREFIX, read_decoy_labels

# Injections as the search measured them, under the column names of `background`.
_DECOYS = """(
    SELECT * FROM background UNION ALL BY NAME
    SELECT injection_id AS candidate_id, injection_id AS event_id, true AS is_primary,
        found_snr AS snr, found_dm AS dm, found_width_ms AS width_ms,
        collection, file, probability, ra_deg, dec_deg, has_pictures
    FROM injections
)"""
# A blind card shows only the stored cut-out, in which the evidence for these two cuts is invisible.
_BLIND_CONDITION = (
    "has_pictures AND is_primary "
    "AND coalesce(reject_reason, '') NOT IN ('multibeam', 'dispersion_index')"
)
_DECOY_ORDERS = {
    INJECTION_PREFIX: "md5(candidate_id)",
    BACKGROUND_PREFIX: "rank_statistic DESC, candidate_id",
}


class EmptyQueueError(ReprocessError):
    """There is nothing to review. The message names the cause."""


@dataclass(frozen=True)
class ReviewItem:
    candidate: Candidate  # a decoy has only its `row`
    is_decoy: bool = False

    @property
    def key(self) -> str:
        """Identifies the item in the page, on every server, without revealing a decoy."""
        return compute_key(self.candidate.id)


@dataclass(frozen=True)
class ReviewQueue:
    items: list[ReviewItem]
    member_keys: dict[str, str]  # candidate_id: key, for `items` and for events labelled earlier
    is_truncated: bool  # more events match than the limit
    includes_labelled: bool
    is_blind: bool


def compute_key(candidate_id: str) -> str:
    return hashlib.md5(candidate_id.encode(), usedforsecurity=False).hexdigest()


def load_review_queue(
    catalog: Path,
    filters: Filters,
    limit: int,
    labelled: bool = False,
    decoy_ratio: float | None = None,
) -> ReviewQueue:
    """The best `limit` events that have a row within `filters`, and `decoy_ratio` decoys for each.

    Events that have a label are offered only with `labelled`.
    """

    def query_catalog(connection: Connection) -> ReviewQueue:
        warn_of_unknown_names(connection, filters)
        conditions = [*filters.build_conditions(), build_simulation_condition(connection, filters)]
        if decoy_ratio:
            conditions.append(_BLIND_CONDITION)
        event_condition = "true" if labelled else "label IS NULL"
        ids = select_best_ids(connection, conditions, limit + 1, event_condition=event_condition)
        earlier_ids = _select_labelled_ids(connection, conditions)
        if not ids:
            raise EmptyQueueError(
                _explain_empty_queue(connection, len(earlier_ids), bool(decoy_ratio))
            )
        items = list(map(ReviewItem, load_candidates(connection, ids[:limit])))
        member_keys = _read_member_keys(connection, ids[:limit] + earlier_ids)
        if decoy_ratio:
            count = math.ceil(decoy_ratio * len(items) / len(_DECOY_ORDERS))
            used_ids = [] if labelled else [r.candidate_id for r in read_decoy_labels(catalog)]
            decoys = _load_decoys(connection, conditions, count, used_ids)
            member_keys |= {decoy.candidate.id: decoy.key for decoy in decoys}
            items += decoys
            random.shuffle(items)
        return ReviewQueue(items, member_keys, len(ids) > limit, labelled, bool(decoy_ratio))

    return run_query(catalog, query_catalog)


def find_item(catalog: Path, key: str) -> tuple[ReviewItem, dict[str, str]] | None:
    """An item outside the queue, and its `member_keys`. A page can outlive its server's queue."""

    def query_catalog(connection: Connection) -> tuple[ReviewItem, dict[str, str]] | None:
        condition = f"md5(candidate_id) = {quote_literal(key)}"
        for row in fetch_records(connection, f"FROM candidates WHERE {condition}"):
            (candidate,) = load_candidates(connection, [row["candidate_id"]])
            member_ids = _read_member_keys(connection, [row["event_id"]])
            return ReviewItem(candidate), dict.fromkeys(member_ids, key)
        for row in fetch_records(connection, f"FROM {_DECOYS} WHERE {condition}"):
            return ReviewItem(Candidate(row, {}, []), is_decoy=True), {row["candidate_id"]: key}
        return None

    return run_query(catalog, query_catalog)


def _select_labelled_ids(connection: Connection, conditions: list[str]) -> list[str]:
    rows = connection.execute(
        "SELECT DISTINCT event_id FROM candidates SEMI JOIN event_labels USING (event_id) "
        f"WHERE {' AND '.join(conditions)}"
    ).fetchall()
    return [event_id for (event_id,) in rows]


def _read_member_keys(connection: Connection, event_ids: list[str]) -> dict[str, str]:
    rows = connection.execute(
        "SELECT candidate_id, md5(event_id) FROM candidates WHERE event_id IN (SELECT unnest(?))",
        [event_ids],
    )
    return dict(rows.fetchall())


def _load_decoys(
    connection: Connection, conditions: list[str], count: int, used_ids: list[str]
) -> list[ReviewItem]:
    """Up to `count` of each kind. They meet the filters, or their values would reveal them."""
    rows = [
        row
        for prefix, order in _DECOY_ORDERS.items()
        for row in fetch_records(
            connection,
            f"FROM {_DECOYS} WHERE {' AND '.join(conditions)} AND candidate_id ^@ '{prefix}' "
            f"AND candidate_id NOT IN (SELECT unnest(?)) ORDER BY {order} LIMIT {count}",
            [used_ids],
        )
    ]
    if not rows:
        raise ReprocessError(
            "--blind found no unlabelled injection or background event that has pictures and "
            "matches the filters: `reprocess run` stores them with --inject-fraction and "
            "--background-fraction"
        )
    return [ReviewItem(Candidate(row, {}, []), is_decoy=True) for row in rows]


def _explain_empty_queue(connection: Connection, labelled_count: int, is_blind: bool) -> str:
    if labelled_count:
        return f"every matching event has a label ({labelled_count}); --labelled offers them again"
    if not connection.execute("FROM candidates LIMIT 1").fetchall():
        return "the catalogue has no candidates"
    return f"no candidate {'that --blind can show ' if is_blind else ''}matches the filters"
