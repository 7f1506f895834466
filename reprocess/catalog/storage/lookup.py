"""Read by key: a collection's files, some files' stored rows, one candidate, its pictures."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from reprocess.catalog.query.sql import fetch_records, quote_literal, run_query
from reprocess.catalog.storage import layout, snapshot
from reprocess.catalog.storage.encoding.parts import Commit, read_commits
from reprocess.catalog.storage.encoding.pictures import Pictures, decode_pictures
from reprocess.catalog.storage.encoding.reader import read_pictures, read_table
from reprocess.catalog.storage.encoding.schema import get_arrow_schema
from reprocess.catalog.storage.rewrite import StoredPointing
from reprocess.catalog.tables import PART_TABLES
from reprocess.errors import ReprocessError

_RESUME_COLUMNS = (
    *("status", "size_bytes", "stamp"),
    *("pointing", "telescope", "backend", "start_mjd", "duration_s"),
)


def read_recorded_files(
    path: layout.PathLike, collection: str, columns: Sequence[str] = _RESUME_COLUMNS
) -> dict[str, dict[str, Any]]:
    """A collection's current rows in `files`, by file name."""
    directory = layout.get_collection_directory(layout.get_catalog_root(path), collection)
    return layout.retry_read(_read_file_rows, directory, columns)


def read_collection_locations(path: layout.PathLike) -> dict[str, str]:
    """Each collection's most recently stored location."""
    directories = layout.list_collection_directories(layout.get_catalog_root(path))
    columns = ("collection", "location")
    tables = (layout.retry_read(_read_file_rows, each, columns) for each in directories)
    return {row["collection"]: row["location"] for rows in tables for row in rows.values()}


def _read_file_rows(directory: Path, columns: Sequence[str]) -> dict[str, dict[str, Any]]:
    return {
        row["file"]: {name: row[name] for name in columns}
        for part in snapshot.resolve_parts(directory)
        for row in read_table(part.path, "files", list({"file", *columns})).to_pylist()
        if row["file"] not in part.superseded
    }


def read_stored_files(
    path: layout.PathLike, collection: str, files: Collection[str]
) -> StoredPointing:
    """The current rows and pictures of `files`. A file that has none is left out."""
    directory = layout.get_collection_directory(layout.get_catalog_root(path), collection)
    commits = layout.retry_read(
        lambda: [
            commit
            for part, entries in _find_entries(directory, files)
            for commit in read_commits(part, entries)
        ]
    )
    tables = {
        name: pa.concat_tables(
            [get_arrow_schema(name).empty_table(), *(c.tables[name] for c in commits)]
        )
        for name in PART_TABLES
    }
    return StoredPointing(Commit(tables, [batch for c in commits for batch in c.pictures]))


def find_candidate(path: layout.PathLike, candidate_id: str) -> dict[str, Any]:
    """One row of `candidates`."""
    sql = f"FROM candidates WHERE candidate_id = {quote_literal(candidate_id.strip())} LIMIT 1"
    rows = run_query(path, lambda connection: fetch_records(connection, sql))
    if not rows:
        raise ReprocessError(f"no candidate {candidate_id!r} in {path}: see `reprocess query`")
    return rows[0]


def load_pictures(
    path: layout.PathLike, rows: Iterable[Mapping[str, Any]], id_column: str = "candidate_id"
) -> dict[str, Pictures]:
    """{ID: pictures} for those `rows` that have any. Each needs `collection`, `file` and its ID."""

    def read_collection(directory: Path, ids_by_file: dict[str, set[str]]) -> dict[str, Pictures]:
        pictures: dict[str, Pictures] = {}
        for part, entries in _find_entries(directory, ids_by_file):
            batches = read_pictures(part, [entry.position for entry in entries])
            for entry, stored in zip(entries, map(decode_pictures, batches), strict=True):
                pictures |= {key: stored[key] for key in ids_by_file[entry.file] & stored.keys()}
        return pictures

    root = layout.get_catalog_root(path)
    requested: dict[str, dict[str, set[str]]] = {}
    for row in rows:
        ids_by_file = requested.setdefault(row["collection"], {})
        ids_by_file.setdefault(row["file"], set()).add(row[id_column])
    pictures: dict[str, Pictures] = {}
    for collection, ids_by_file in requested.items():
        directory = layout.get_collection_directory(root, collection)
        pictures |= layout.retry_read(read_collection, directory, ids_by_file)
    return pictures


def _find_entries(
    directory: Path, files: Collection[str]
) -> list[tuple[Path, list[snapshot.PartEntry]]]:
    return [
        (part.path, entries)
        for part in snapshot.resolve_parts(directory)
        if (entries := [entry for entry in part.get_current_entries() if entry.file in files])
    ]
