"""Compare a collection's listing with the catalogue, without opening any file."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from reprocess.archive.collection import Collection, Entry, hash_names
from reprocess.pipeline.inventory.catalog_index import CatalogIndex
from reprocess.pipeline.work import Row, build_listing_row


@dataclass
class ListingComparison:
    pending: list[Entry] = field(default_factory=list)  # new, changed, failed or to be rerun
    # Each other entry, with its row and the row that holds its results (a duplicate's differ).
    finished: list[tuple[Entry, Row, Row]] = field(default_factory=list)


def compare_listing(
    collection: Collection, entries: Iterable[Entry], index: CatalogIndex, rerun_outdated: bool
) -> ListingComparison:
    rows_by_name = group_by_listed_name(index.get_rows(collection.name).values())
    comparison = ListingComparison()
    for entry in entries:
        listed = build_listing_row(collection, entry)
        row = next((row for row in rows_by_name[entry.name] if _is_unchanged(row, listed)), None)
        original = index.find_original(row) if row and row["duplicate_of"] else row
        if not (row and original) or (rerun_outdated and index.is_outdated(original)):
            comparison.pending.append(entry)
        else:
            comparison.finished.append((entry, row, original))
    return comparison


def add_name_suffix(name: str, *identity: object) -> str:
    """The `file` of a second observation listed as `name`, such as `a.sf#3fa9c2d41b07`."""
    return f"{name}#{hash_names(*identity)}"


def get_listed_name(row: Row) -> str:
    return re.sub(r"#[0-9a-f]{12}$", "", row["file"])


def group_by_listed_name(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        for name in {row["file"], get_listed_name(row)}:
            groups[name].append(row)
    return groups


def has_same_address(row: Row, listed: Row) -> bool:
    """Whether two rows of one listed name refer to the same path or remote location."""
    return (
        row["path"] == listed["path"] if listed["path"] else row["location"] == listed["location"]
    )


def _is_unchanged(row: Row, listed: Row) -> bool:
    return (
        row["status"] != "failed"
        and row["size_bytes"] == listed["size_bytes"]
        and row["stamp"] in ("", listed["stamp"])  # format 1 has no stamp for the portal's files
        and (has_same_address(row, listed) or not row["fingerprint"])
    )
