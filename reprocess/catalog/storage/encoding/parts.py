"""Copy and write parts, the directories that hold pointings' tables and pictures, and run files."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reprocess.catalog.storage import checksums, layout
from reprocess.catalog.storage.encoding import conversions, pictures, schema
from reprocess.catalog.storage.encoding.reader import TableReader, read_pictures, read_table
from reprocess.catalog.storage.snapshot import Part, PartEntry
from reprocess.catalog.tables import PART_SCHEMA_DIGEST, PART_TABLES
from reprocess.core.atomic import publish

_ROW_GROUP_ROWS = 120_000  # about DuckDB's own unit of parallel work
_MAX_PENDING_TABLES = 1000  # each costs some 20 kB of memory, however few its rows
_DETAIL_TABLES = [table for table in PART_TABLES if table not in ("candidates", "files")]


@dataclass(frozen=True)
class Commit:
    """The results of some input files."""

    tables: Mapping[str, pa.Table]  # each of PART_TABLES
    pictures: Iterable[pa.RecordBatch]  # one per row of `files`

    def replace_tables(self, **tables: pa.Table) -> Commit:
        """With these tables, grouped in the order of `files`, and with the counts there updated."""
        tables = {**self.tables, **tables}
        files = tables.pop("files")
        for name, rows in tables.items():
            tables[name] = rows.take(pc.sort_indices(pc.index_in(rows["file"], files["file"])))
        names, accepted = tables["candidates"]["file"], tables["candidates"]["accepted"]
        if accepted.null_count:
            raise ValueError("candidates.accepted must not be null")
        for column, counted in (("n_candidates", names), ("n_accepted", names.filter(accepted))):
            counts = Counter(counted.to_pylist())
            values = [counts[file] for file in files["file"].to_pylist()]
            files = schema.replace_column(files, column, pa.array(values, pa.int64()))
        return replace(self, tables=tables | {"files": files})


def read_commits(part: Path, entries: Iterable[PartEntry]) -> Iterator[Commit]:
    """The rows of `entries`, one pointing at a time."""
    for commit in _read_groups(part, entries, lambda entry: entry.commit_id):
        yield replace(commit, pictures=list(commit.pictures))


def read_in_bulk(part: Path, entries: Iterable[PartEntry]) -> Iterator[Commit]:
    """The rows of `entries`, about a row group at a time. Pictures are read as they are used."""
    return _read_groups(
        part, entries, lambda e: sum(start for start, _ in e.ranges.values()) // _ROW_GROUP_ROWS
    )


def _read_groups(
    part: Path, entries: Iterable[PartEntry], group_key: Callable[[PartEntry], object]
) -> Iterator[Commit]:
    ranges = {table: _index_rows_by_file(part, table) for table in _DETAIL_TABLES}
    with ExitStack() as stack:
        readers = {t: stack.enter_context(TableReader(part, t)) for t in ("files", *ranges)}
        candidate_readers = {
            accepted: stack.enter_context(TableReader(part, "candidates", accepted=accepted))
            for accepted in (True, False)
        }
        for _, iterator in groupby(entries, group_key):
            group = list(iterator)
            tables = {
                table: readers[table].read_ranges(by_file.get(e.file, (0, 0)) for e in group)
                for table, by_file in ranges.items()
            }
            tables["files"] = readers["files"].read_ranges((e.position, 1) for e in group)
            tables["candidates"] = pa.concat_tables(
                reader.read_ranges(e.ranges[accepted] for e in group)
                for accepted, reader in candidate_readers.items()
            )
            yield Commit(tables, read_pictures(part, [e.position for e in group]))


def _index_rows_by_file(part: Path, table: str) -> dict[str, tuple[int, int]]:
    """{file: (first row, row count)}."""
    ranges, start = {}, 0
    for run in pc.value_counts(read_table(part, table, ["file"])["file"]).to_pylist():
        ranges[run["values"]] = (start, run["counts"])  # in order of first appearance
        start += run["counts"]
    return ranges


def merge_into_new_part(root: Path, parts: Sequence[Part]) -> None:
    """Replace `parts` with one part, in the current schema, that holds their current rows."""
    commits = chain.from_iterable(read_in_bulk(p.path, p.get_current_entries()) for p in parts)
    with stage_part(root, commits) as staged:
        layout.publish_part(staged, parts[0].path.parent)
    for part in parts:
        layout.remove_directory(root, part.path)


@contextmanager
def stage_part(root: Path, commits: Iterable[Commit]) -> Iterator[Path]:
    """Write a part to the staging area, in bounded memory, for the caller to publish."""
    with layout.create_staging_directory(root) as directory:
        # Incomplete tables have no suffix, so that a glob for *.parquet does not match them.
        _write_files(root, directory, commits)
        for table in PART_TABLES:
            (directory / table).rename(directory / f"{table}.parquet")
        files = {file.name: checksums.compute_checksums(file) for file in directory.iterdir()}
        manifest = {"files": files, "schema": PART_SCHEMA_DIGEST}
        (directory / checksums.MANIFEST).write_bytes(checksums.encode_record(manifest))
        yield directory


def write_run(root: Path, file: Path, row: Mapping[str, Any]) -> None:
    """Publish one row of `runs`, and then its checksums."""
    rows = pa.Table.from_pylist([row], schema.get_arrow_schema("runs"))
    rows = schema.substitute_text(rows, conversions.get_write_substitutions(root, "runs"))
    with layout.create_staging_directory(root) as directory:
        table, manifest = directory / "table", directory / "manifest"
        pq.write_table(rows, table)
        files = {file.name: checksums.compute_checksums(table)}
        manifest.write_bytes(checksums.encode_record({"files": files}))
        publish(table, file)
        publish(manifest, checksums.get_run_manifest_path(file))


def _write_files(root: Path, directory: Path, commits: Iterable[Commit]) -> None:
    with ExitStack() as stack:
        writers = {t: stack.enter_context(_open_parquet_writer(directory, t)) for t in PART_TABLES}
        buffers = {table: _RowGroupBuffer(writer) for table, writer in writers.items()}
        # Few candidates are accepted and most queries read only those, so they get own row groups.
        accepted_buffer = _RowGroupBuffer(writers["candidates"])
        sink = stack.enter_context(pa.OSFile(str(directory / layout.PICTURES), "wb"))
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        batches = stack.enter_context(pa.ipc.new_file(sink, pictures.SCHEMA, options=options))
        substitutions = conversions.get_write_substitutions(root, "files")
        for commit in commits:
            tables = dict(commit.tables)
            tables["files"] = schema.substitute_text(tables["files"], substitutions)
            candidates = tables["candidates"]
            accepted_buffer.append(candidates.filter(candidates["accepted"]))
            tables["candidates"] = candidates.filter(pc.invert(candidates["accepted"]))
            for table, rows in tables.items():
                buffers[table].append(rows)
            for batch in commit.pictures:
                batches.write_batch(batch)
        for buffer in (accepted_buffer, *buffers.values()):
            buffer.flush()


def _open_parquet_writer(directory: Path, table: str) -> pq.ParquetWriter:
    fields = schema.get_arrow_schema(table)
    # Dictionary encoding of values that rarely repeat only slows a scan.
    repeating = [
        field.name
        for field in fields
        if field.type != pa.float64() and field.name not in ("candidate_id", "event_id")
    ]
    return pq.ParquetWriter(directory / table, fields, compression="zstd", use_dictionary=repeating)


class _RowGroupBuffer:
    """Concatenates small tables into row groups of about _ROW_GROUP_ROWS."""

    def __init__(self, writer: pq.ParquetWriter) -> None:
        self._writer = writer
        self._pending: list[pa.Table] = []
        self._row_count = 0

    def append(self, rows: pa.Table) -> None:
        if len(rows):
            self._pending.append(rows)
            self._row_count += len(rows)
        if self._row_count >= _ROW_GROUP_ROWS or len(self._pending) >= _MAX_PENDING_TABLES:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            self._writer.write_table(pa.concat_tables(self._pending), 2 * _ROW_GROUP_ROWS)
        self._pending, self._row_count = [], 0
