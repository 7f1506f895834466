"""A review's shared state. Each page sends its unsaved labels, and gets what has changed."""

import re
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any, TypedDict

from reprocess.catalog.storage.records.labels import (
    InvalidLabelError,
    LabelRecord,
    LabelStore,
    compute_statuses,
)
from reprocess.report.review.blind import DECOY_DIRECTORY
from reprocess.report.review.claims import ClaimDirectory
from reprocess.report.review.queue import ReviewItem, ReviewQueue, find_item

RECENT_COUNT = 3  # labels in the page's activity line
_PAGE_ID = re.compile(r"[0-9a-f-]{1,64}")  # it names a file
_SHOWN_FIELDS = ("record_id", "label", "labelled_by", "comment", "labelled_at")

type History = list[dict[str, Any]]


class Action(TypedDict):
    """A label or an undo: the fields of a LabelRecord, with the item's key for `candidate_id`."""

    record_id: str
    key: str
    label: str | None
    labelled_by: str
    comment: str | None
    replaces: list[str]
    undoes: str | None


class SyncRequest(TypedDict):
    page_id: str
    actions: list[Action]
    held: list[str]  # the keys on the screen and ahead of it
    passed: list[str]  # the keys that must not be assigned to this page again
    watched: list[str]  # further keys whose history the page needs


class ReviewSession:
    def __init__(self, catalog: Path, queue: ReviewQueue) -> None:
        self.catalog, self.queue = catalog, queue
        self._items = {item.key: item for item in queue.items}
        self._queue_keys = list(self._items)
        self._counted_keys = set(queue.member_keys.values())
        self._member_keys = dict(queue.member_keys)
        self._event_store = LabelStore(catalog)
        self._decoy_store = LabelStore(catalog, DECOY_DIRECTORY)
        self._claims = ClaimDirectory(catalog)
        self._page_ids: set[str] = set()
        self._lock = threading.RLock()

    def get_item(self, key: str) -> ReviewItem:
        with self._lock:
            if key not in self._items:
                if not (found := find_item(self.catalog, key)):
                    raise InvalidLabelError("the event is no longer in the catalogue")
                self._items[key], member_keys = found
                self._member_keys = member_keys | self._member_keys
            return self._items[key]

    def sync_page(self, request: SyncRequest) -> dict[str, Any]:
        """Save the page's actions in order. All but those in `rejected` are on disk on return."""
        if not _PAGE_ID.fullmatch(request["page_id"]):
            raise ValueError("invalid page_id")
        with self._lock:
            rejected = []
            for action in request["actions"]:
                try:
                    self._save_action(action)
                except InvalidLabelError as error:
                    rejected.append(f"Not saved ({action['label'] or 'undo'}): {error}.")
            histories = self._read_histories()
            labelled = {key for key, rows in histories.items() if _has_label(rows)}
            remaining = [
                key
                for key in self._queue_keys
                if self.queue.includes_labelled or key not in labelled
            ]
            passed = set(request["passed"])
            open_keys = [key for key in remaining if key not in passed]
            self._page_ids.add(request["page_id"])
            assigned = self._claims.claim_keys(request["page_id"], open_keys, request["held"])
            shown_keys = (*request["held"], *request["watched"], *assigned)
            return {
                "rejected": rejected,
                "assigned": assigned,
                "histories": {key: histories.get(key, []) for key in shown_keys},
                "recent": _select_recent(histories),
                "labelled_count": len(labelled & self._counted_keys),
                "total_count": len(self._counted_keys),
                "skipped_count": len(passed.intersection(remaining) - labelled),
                "unassigned_count": len(open_keys) - len(assigned),
            }

    def close_page(self, page_id: str) -> None:
        with self._lock:
            if page_id in self._page_ids:
                self._claims.release_keys(page_id)

    def close(self) -> None:
        with self._lock:
            while self._page_ids:
                self._claims.release_keys(self._page_ids.pop())

    def _save_action(self, action: Action) -> None:
        item = self.get_item(action["key"])
        fields: dict[str, Any] = {name: value for name, value in action.items() if name != "key"}
        store = self._decoy_store if item.is_decoy else self._event_store
        store.append_record(LabelRecord(candidate_id=item.candidate.id, **fields))

    def _read_histories(self) -> dict[str, History]:
        """{key: its records, oldest first}, with no field that tells a decoy from a real event."""
        histories: dict[str, History] = defaultdict(list)
        for store in self._event_store, self._decoy_store:
            records = store.read_records().values()
            statuses = compute_statuses(records)
            for record in records:
                if record.label and (key := self._member_keys.get(record.candidate_id)):
                    row = {name: getattr(record, name) for name in _SHOWN_FIELDS}
                    histories[key].append(row | {"status": statuses[record.record_id]})
        return histories


def _has_label(history: History) -> bool:
    return any(row["status"] == "current" for row in history)


def _select_recent(histories: dict[str, History]) -> list[dict[str, Any]]:
    """The latest labels by their authors' clocks, which is good enough for display."""
    recent = []
    latest = sorted(histories, key=lambda key: histories[key][-1]["labelled_at"], reverse=True)
    for key in [key for key in latest if _has_label(histories[key])][:RECENT_COUNT]:
        held = [row for row in histories[key] if row["status"] in ("current", "overruled")]
        is_disputed = len({row["label"] for row in held}) > 1
        recent.append(held[-1] | {"key": key, "is_disputed": is_disputed})
    return recent
