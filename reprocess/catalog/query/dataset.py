"""The catalogue's tables as xarray Datasets. That of the candidates is lazy."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from reprocess.catalog.query.read_only import check_read_only
from reprocess.catalog.query.sql import Connection, make_interruptible, run_query
from reprocess.catalog.storage import layout, snapshot
from reprocess.catalog.storage.encoding.reader import TableReader
from reprocess.catalog.tables import CANDIDATES, TABLES, TableColumn
from reprocess.errors import ReprocessError

# An integer column is held as floats, with NaN for null, unless it is never null.
_DTYPES = {"VARCHAR": object, "DOUBLE": float, "BIGINT": float, "BOOLEAN": bool}
_NON_NULL_INTEGERS = {"n_beams"}
_FILL_VALUES = {"VARCHAR": "", "BOOLEAN": False}
# The columns that identify a row. In the other tables, the first column does.
_KEY_COLUMNS = {
    "files": ["collection", "file"],
    "injections": ["injection_id"],
    "events": ["event_id", "candidate_id"],
    "background": ["event_id", "candidate_id"],
}


def open_catalog(
    path: layout.PathLike, table: str = "candidates", where: str | None = None
) -> xr.Dataset:
    """A table's rows, with `units` on each variable that has one.

    The dimension is named for one row, such as `candidate` or `event`, and a row's ID selects it,
    as in `.sel(candidate_id=...)`. `where` is an SQL condition.

    The whole of `candidates` is read lazily, and holds the rows that existed when it was opened,
    whatever a run adds or compacts later. Anything else is read into memory at once.
    """
    if table not in TABLES:
        raise ReprocessError(f"table must be one of {', '.join(TABLES)}, not {table!r}")
    if table == "candidates" and where is None:
        dataset = xr.open_dataset(layout.get_catalog_root(path), engine=_CandidatesBackend)
        return CandidateDataset(dataset.variables, attrs=dataset.attrs)

    def fetch_rows(connection: Connection) -> pa.Table:
        sql = f"FROM {table} WHERE {where or 'true'}"
        check_read_only(connection, sql)
        return connection.sql(sql).to_arrow_table()

    rows = run_query(path, make_interruptible(fetch_rows))
    dimension = table.removesuffix("s")
    if dimension in rows.column_names:  # `file` and `label`
        dimension += "_row"
    variables = {
        c.name: (dimension, _to_numpy(c, rows[c.name]), _get_attributes(c)) for c in TABLES[table]
    }
    dataset = xr.Dataset(variables, attrs={"format_version": layout.FORMAT_VERSION})
    return dataset.set_coords(_KEY_COLUMNS.get(table, TABLES[table][0].name))


class CandidateDataset(xr.Dataset):
    """Makes `candidate_id` a coordinate only in `sel`: arithmetic reads every coordinate."""

    __slots__ = ()

    def sel(self, indexers: Mapping[Any, Any] | None = None, *args: Any, **kwargs: Any) -> Self:
        if "candidate_id" in (indexers or kwargs) and "candidate_id" in self.data_vars:
            return self.set_coords("candidate_id").sel(indexers, *args, **kwargs)
        return super().sel(indexers, *args, **kwargs)


class _RowSpan(NamedTuple):
    """One input file's accepted, or rejected, candidates."""

    directory: Path
    accepted: bool
    file: str
    version: tuple[bool, str, int]
    row_count: int


class _RowLocator:
    """Numbers the candidates, and locates them in whichever parts hold them at each read."""

    def __init__(self, root: Path) -> None:
        self._spans = []
        for directory in layout.list_collection_directories(root):
            current = layout.retry_read(snapshot.index_current_files, directory)
            self._spans += [
                _RowSpan(directory, accepted, entry.file, entry.version, row_count)
                for accepted in (True, False)
                for _, entry in current.values()
                if (row_count := entry.ranges[accepted][1])
            ]
        self._starts = np.cumsum([0, *(span.row_count for span in self._spans)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read_column(self, column: TableColumn, rows: range, dtype: np.dtype) -> np.ndarray:
        values = np.empty(len(rows), dtype)
        if not rows:
            return values
        first, last = np.searchsorted(self._starts, [rows[0], rows[-1]], "right") - 1
        start = int(self._starts[first])
        for directory, spans in groupby(self._spans[first : last + 1], lambda s: s.directory):
            stored = layout.retry_read(_read_spans, directory, list(spans), column.name)
            offset = len(range(rows.start, start, rows.step))
            indices = range(rows.start, min(rows.stop, start + len(stored)), rows.step)[offset:]
            if indices:
                selected = stored[indices.start - start : indices.stop - start : rows.step]
                values[offset : offset + len(indices)] = _to_numpy(column, selected)
            start += len(stored)
        return values


def _to_numpy(column: TableColumn, values: pa.ChunkedArray) -> np.ndarray:
    if column.type in _FILL_VALUES:
        values = values.fill_null(_FILL_VALUES[column.type])
    return values.to_numpy()


def _read_spans(directory: Path, spans: list[_RowSpan], column: str) -> pa.ChunkedArray:
    current = snapshot.index_current_files(directory)
    for span in spans:
        if span.file not in current or current[span.file][1].version != span.version:
            raise ReprocessError(
                f"the candidates of {span.file} have changed since the catalogue was opened: "
                "open it again"
            )
    tables = []
    for (part, accepted), group in groupby(spans, lambda s: (current[s.file][0], s.accepted)):
        with TableReader(part, "candidates", [column], accepted) as reader:
            tables.append(reader.read_ranges(current[s.file][1].ranges[accepted] for s in group))
    return pa.concat_tables(tables)[0]


class _LazyColumn(BackendArray):
    def __init__(self, locator: _RowLocator, column: TableColumn) -> None:
        self._locator, self._column = locator, column
        self.shape = (len(locator),)
        self.dtype = np.dtype(int if column.name in _NON_NULL_INTEGERS else _DTYPES[column.type])

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._read_values
        )

    def _read_values(self, key: tuple[int | slice]) -> np.ndarray:
        rows = range(self.shape[0])[key[0]]
        if isinstance(rows, int):
            return self._read_values((slice(rows, rows + 1),)).reshape(())
        return self._locator.read_column(self._column, rows, self.dtype)


def _get_attributes(column: TableColumn) -> dict[str, str]:
    return {"long_name": column.description} | ({"units": column.unit} if column.unit else {})


class _CandidatesBackend(BackendEntrypoint):
    def open_dataset(  # type: ignore[override]
        self, filename_or_obj: Path, *, drop_variables: Iterable[str] | None = None
    ) -> xr.Dataset:
        locator = _RowLocator(filename_or_obj)
        variables = {
            c.name: (
                "candidate",
                indexing.LazilyIndexedArray(_LazyColumn(locator, c)),
                _get_attributes(c),
            )
            for c in CANDIDATES
        }
        return xr.Dataset(variables, attrs={"format_version": layout.FORMAT_VERSION})
