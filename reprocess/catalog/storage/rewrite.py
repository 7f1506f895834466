"""Change columns of stored rows: for rescoring, cross-matching, and files that have moved."""

import errno
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from reprocess.catalog.storage import layout, snapshot
from reprocess.catalog.storage.encoding import schema
from reprocess.catalog.storage.encoding.parts import Commit, read_commits, read_in_bulk, stage_part
from reprocess.catalog.storage.encoding.pictures import Pictures, decode_pictures
from reprocess.catalog.storage.snapshot import PartEntry
from reprocess.catalog.storage.upgrade import upgrade_catalog
from reprocess.catalog.tables import ROW_IDS

if TYPE_CHECKING:  # the driver imports this module, and needs no pandas
    import pandas as pd

_KEY_COLUMNS = {"collection", "pointing", "file", "has_pictures", "commit_id", "revision"} | {
    id_column for id_column, _ in ROW_IDS.values()
}


class StoredPointing:
    """The stored rows of one pointing. Each of PART_TABLES is an attribute, as a DataFrame."""

    def __init__(self, commit: Commit) -> None:
        self._commit = commit

    def __getattr__(self, table: str) -> pd.DataFrame:
        if table.startswith("_") or table not in self._commit.tables:
            raise AttributeError(table)
        return vars(self).setdefault(table, self._commit.tables[table].to_pandas())

    @cached_property
    def pictures(self) -> dict[str, Pictures]:
        """By the row's ID."""
        batches = map(decode_pictures, self._commit.pictures)
        return {key: arrays for batch in batches for key, arrays in batch.items()}


type Change = Callable[[StoredPointing], pd.DataFrame]


def rewrite_tables(
    path: layout.PathLike,
    changes: Mapping[str, Change],
    command: str,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Replace columns of each table with those that its change returns, pointing by pointing.

    A change keeps the rows and their order. It is not called where its table has no rows, and may
    get a pointing twice if a run is active. Each part is replaced in one rename. If this changes
    some of the catalogue's `settings`, runs are refused until `command` has finished.
    """
    root = upgrade_catalog(path)

    def rewrite_next_part(directory: Path, finished: set[tuple[str, str]]) -> bool:
        """False if every (file, commit_id) is in `finished`."""
        for part in snapshot.drop_superseded(root, directory):
            entries = part.get_current_entries()
            keys = {(entry.file, entry.commit_id) for entry in entries}
            if not keys <= finished:
                commits = (_apply_changes(c, changes) for c in read_commits(part.path, entries))
                with stage_part(root, commits) as staged:
                    if settings:
                        layout.update_description(root, unfinished=command)
                    _publish_revision(staged, directory, entries)
                finished |= keys
                return True
        return False

    for directory in layout.list_collection_directories(root):
        finished: set[tuple[str, str]] = set()
        while layout.retry_read(rewrite_next_part, directory, finished):
            pass
    if settings:
        stored = layout.read_description(root)["settings"]
        layout.update_description(root, settings={**stored, **settings}, unfinished=None)


def update_files(
    path: layout.PathLike, collection: str, updates: Mapping[str, Mapping[str, Any]]
) -> None:
    """Set columns of `files` from {file: {column: value}}, and keep those files' results."""
    root = upgrade_catalog(path)
    directory = layout.get_collection_directory(root, collection)

    def update_commits(selected: Iterable[tuple[Path, PartEntry]]) -> Iterator[Commit]:
        for part, group in groupby(selected, itemgetter(0)):
            for commit in read_in_bulk(part, (entry for _, entry in group)):
                files = commit.tables["files"]
                rows = [row | dict(updates.get(row["file"], {})) for row in files.to_pylist()]
                updated = pa.Table.from_pylist(rows, files.schema)
                yield commit.replace_tables(files=_increment_revision(updated))

    def publish_update() -> None:
        current = snapshot.index_current_files(directory)
        # Whole commits are copied, so that a pointing's beams stay in one part.
        commit_ids = {current[file][1].commit_id for file in updates}
        selected = [(part, e) for part, e in current.values() if e.commit_id in commit_ids]
        with stage_part(root, update_commits(selected)) as staged:
            _publish_revision(staged, directory, [entry for _, entry in selected])
        snapshot.drop_superseded(root, directory)

    if updates:
        with layout.translate_write_errors(root):
            layout.retry_read(publish_update)


def _publish_revision(staged: Path, directory: Path, entries: Sequence[PartEntry]) -> None:
    """Publish a revision of `entries`, or make `retry_read` start again from a concurrent one.

    A newer commit is no conflict: it supersedes every revision.
    """
    current = snapshot.index_current_files(directory)
    for entry in entries:
        _, latest = current[entry.file]
        if latest.commit_id == entry.commit_id and latest.revision != entry.revision:
            raise OSError(errno.ESTALE, "another process keeps revising rows", str(directory))
    layout.publish_part(staged, directory)


def _apply_changes(commit: Commit, changes: Mapping[str, Change]) -> Commit:
    tables = dict(commit.tables)
    tables["candidates"] = tables["candidates"].sort_by(
        [("file", "ascending"), ("time_s", "ascending")]
    )
    stored = StoredPointing(replace(commit, tables=dict(tables)))
    for table, change in changes.items():
        if len(tables[table]):
            frame = change(stored)
            changed = schema.to_arrow(table, frame)
            for name in set(frame.columns) & set(changed.column_names) - _KEY_COLUMNS:
                tables[table] = schema.replace_column(tables[table], name, changed[name])
    return commit.replace_tables(**tables | {"files": _increment_revision(tables["files"])})


def _increment_revision(files: pa.Table) -> pa.Table:
    return schema.replace_column(files, "revision", pc.add(files["revision"], 1))
