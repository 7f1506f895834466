"""Read a part's files with Arrow: verified, and converted to the current schema."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reprocess.catalog.storage import layout, snapshot
from reprocess.catalog.storage.checksums import ChecksumError, VerifiedFile
from reprocess.catalog.storage.encoding import conversions, schema


@contextmanager
def translate_read_errors(part: Path) -> Iterator[None]:
    try:
        yield
    except (ChecksumError, pa.ArrowException, OSError) as error:
        # Arrow reports malformed data as an OSError without an errno.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise layout.DamagedPartError(part, error) from None


def _open_file(file: Path, checksums: dict[str, Any] | None) -> IO[bytes] | VerifiedFile:
    return VerifiedFile(file, checksums) if checksums else file.open("rb")


class TableReader:
    """A context manager that reads ranges of rows. Reading forward decodes each row group once."""

    def __init__(
        self,
        part: Path,
        table: str,
        columns: Sequence[str] | None = None,
        accepted: bool | None = None,
    ) -> None:
        """Given `accepted`, only the candidates with that value are numbered and read."""
        self._part, self._table = part, table
        full_schema = schema.get_arrow_schema(table)
        self._columns = list(full_schema.names if columns is None else columns)
        self._empty = pa.Table.from_batches([], full_schema).select(self._columns)
        self._row_counts: dict[int, int] = {}  # by row group
        self._cached_group = (-1, self._empty)
        self._parquet = None
        files, name = snapshot.read_part_manifest(part)["files"], f"{table}.parquet"
        if name not in files:  # the table is newer than the part
            return
        self._is_format_1 = files[name] is None
        with translate_read_errors(part):
            self._parquet = pq.ParquetFile(_open_file(part / name, files[name]), pre_buffer=False)
            for index in range(self._parquet.num_row_groups):
                group = self._parquet.metadata.row_group(index)
                if accepted is not None:
                    column = group.column(self._parquet.schema.names.index("accepted"))
                    if column.statistics.max != accepted:
                        continue
                self._row_counts[index] = group.num_rows

    def __enter__(self) -> TableReader:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._parquet:
            self._parquet.close(force=True)

    def read_all(self) -> pa.Table:
        return self.read_ranges([(0, sum(self._row_counts.values()))])

    def read_ranges(self, ranges: Iterable[Sequence[int]]) -> pa.Table:
        """The rows of each (start, count) in turn."""
        slices = []
        for start, count in _coalesce_ranges(ranges):
            for index, row_count in self._row_counts.items():
                if count and start < row_count:
                    slices.append(self._read_row_group(index).slice(start, count))
                    count -= len(slices[-1])
                start = max(0, start - row_count)
        return pa.concat_tables(slices or [self._empty])

    def _read_row_group(self, index: int) -> pa.Table:
        if self._cached_group[0] != index and self._parquet:
            derives = "is_simulated" in self._columns
            names = list(dict.fromkeys(self._columns + ["source"] * derives))
            with translate_read_errors(self._part):
                rows = self._parquet.read_row_group(index, names, use_threads=False)
            rows = schema.conform_table(self._table, rows, names)
            if derives:
                from_source = pc.equal(rows["source"], conversions.FORMAT_1_SIMULATED_SOURCE)
                derived = pc.coalesce(rows["is_simulated"], from_source, False)
                rows = schema.replace_column(rows, "is_simulated", derived)
            root = self._part.parents[2]
            rules = conversions.get_read_substitutions(root, self._table, self._is_format_1)
            self._cached_group = (index, schema.substitute_text(rows.select(self._columns), rules))
        return self._cached_group[1]


def read_table(part: Path, table: str, columns: Sequence[str] | None = None) -> pa.Table:
    with TableReader(part, table, columns) as reader:
        return reader.read_all()


def read_pictures(part: Path, positions: Iterable[int]) -> Iterator[pa.RecordBatch]:
    """The batches of these rows of `files`."""
    checksums = snapshot.read_part_manifest(part)["files"][layout.PICTURES]
    with translate_read_errors(part), _open_file(part / layout.PICTURES, checksums) as source:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        yield from map(pa.ipc.open_file(source, options=options).get_batch, positions)


def _coalesce_ranges(ranges: Iterable[Sequence[int]]) -> list[list[int]]:
    coalesced: list[list[int]] = []
    for start, count in ranges:
        if coalesced and sum(coalesced[-1]) == start:
            coalesced[-1][1] += count
        elif count:
            coalesced.append([start, count])
    return coalesced
