"""Publish a pointing's tables and pictures in one rename."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from reprocess.catalog.storage import layout, provenance
from reprocess.catalog.storage.compact import merge_parts
from reprocess.catalog.storage.encoding import schema
from reprocess.catalog.storage.encoding.parts import Commit, stage_part
from reprocess.catalog.storage.encoding.pictures import Pictures, encode_pictures
from reprocess.catalog.tables import PART_TABLES, ROW_IDS

_MERGE_INTERVAL = 32  # mean commits to a collection between merges: a query opens every part


class CatalogWriter:
    """Commits one run's results. It can be pickled, and any number may write concurrently."""

    def __init__(self, path: layout.PathLike, settings: Mapping[str, Any], run_id: str) -> None:
        """`settings` are those that change results; `run_id` comes from `record_run`."""
        self.root = provenance.bind_settings(path, settings)
        self.run_id = run_id
        self._settings = settings

    def commit(
        self,
        collection: str,
        pointing: str | None,
        files: Sequence[Mapping[str, Any]],
        candidates: pd.DataFrame | None = None,
        injections: pd.DataFrame | None = None,
        pictures: Mapping[Any, Pictures] | None = None,
        **other_tables: pd.DataFrame,
    ) -> None:
        """Replace all rows of `files` in every table. A failed attempt never replaces results.

        Rows with the same value in a column `event` get one `event_id`. `pictures` is keyed by the
        index of `candidates`; other tables give theirs in a column `pictures`. A row keeps its own
        `run_id` and IDs if it has them, so that stored rows can be committed again.
        """
        directory = layout.get_collection_directory(self.root, collection)
        if pictures and candidates is not None:
            if not candidates.index.is_unique:
                raise ValueError("`pictures` needs `candidates` to have a unique index")
            candidates = candidates.assign(pictures=[pictures.get(i) for i in candidates.index])
        shared = {
            "collection": collection,
            "pointing": pointing,
            "commit_id": layout.generate_part_name(directory),
            "revision": 0,
        }
        frames = {"candidates": candidates, "injections": injections, **other_tables}
        commit = self._build_commit(shared, files, frames)
        with layout.translate_write_errors(self.root):
            with stage_part(self.root, [commit]) as staged:
                # A rescore, or another run on a still empty catalogue, may have changed them.
                provenance.check_settings(self.root, self._settings)
                layout.publish_part(staged, directory)
            # At random, so that writers need no shared counter and rarely merge the same parts.
            is_due = random.random() < 1 / _MERGE_INTERVAL
            if is_due and len(layout.list_parts(directory)) >= _MERGE_INTERVAL:
                layout.retry_read(lambda: merge_parts(self.root, directory, skip_large=True))

    def _build_commit(
        self,
        shared: Mapping[str, Any],
        files: Sequence[Mapping[str, Any]],
        frames: Mapping[str, pd.DataFrame | None],
    ) -> Commit:
        files = sorted(map(_escape_surrogates, files), key=lambda row: row["file"])
        pictures: dict[str, dict[str, Pictures]] = {row["file"]: {} for row in files}
        if not files or len(pictures) < len(files):
            raise ValueError("`files` must be non-empty and name each file once")
        tables = {table: schema.to_arrow(table, pd.DataFrame()) for table in PART_TABLES}
        for table, rows in {**frames, "files": pd.DataFrame(files, dtype=object)}.items():
            if rows is None or rows.empty:
                continue
            if not rows["file"].isin(list(pictures)).all():
                raise ValueError(f"a row of {table} has a file that is not in `files`")
            order = [name for name in ("file", "time_s", "dm") if name in rows]
            rows = rows.sort_values(order, kind="stable", ignore_index=True)
            rows["run_id"] = _fill_missing(rows, "run_id", [self.run_id] * len(rows))
            if table in ROW_IDS:
                id_column, prefix = ROW_IDS[table]
                _assign_ids(rows, shared["collection"], id_column, prefix)
                rows["has_pictures"] = rows["pictures"].notna() if "pictures" in rows else False
                for row in rows[rows["has_pictures"]].itertuples():
                    pictures[row.file][getattr(row, id_column)] = row.pictures
            tables[table] = schema.to_arrow(table, rows, shared)
        return Commit(tables, list(map(encode_pictures, pictures.values()))).replace_tables()


def _assign_ids(rows: pd.DataFrame, collection: str, id_column: str, prefix: str) -> None:
    ids = [prefix + name for name in schema.make_candidate_ids(collection, rows)]
    rows[id_column] = _fill_missing(rows, id_column, ids)
    if "event" in rows:
        primary_ids = rows[rows["is_primary"].astype(bool)].set_index("event")[id_column]
        rows["event_id"] = _fill_missing(rows, "event_id", rows["event"].map(primary_ids).tolist())


def _fill_missing(rows: pd.DataFrame, column: str, values: list[str]) -> pd.Series:
    fallback = pd.Series(values, rows.index)
    return fallback.where(rows[column].isna(), rows[column]) if column in rows else fallback


def _escape_surrogates(row: Mapping[str, Any]) -> dict[str, Any]:
    """A path, alone or in a message, can hold bytes that are not UTF-8. Parquet's text cannot."""
    return {
        name: value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
        for name, value in row.items()
    }
