"""SQL that presents a snapshot of the stored files as the catalogue's tables."""

import glob
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb

from reprocess.catalog.query.definitions.events import select_event_views
from reprocess.catalog.query.definitions.labels import LABEL_SOURCES
from reprocess.catalog.storage import checksums, layout
from reprocess.catalog.storage.encoding import conversions
from reprocess.catalog.storage.records.burst_fits import read_fit_rows
from reprocess.catalog.storage.records.flags import read_flag_rows
from reprocess.catalog.storage.records.labels import read_label_history
from reprocess.catalog.storage.snapshot import Part
from reprocess.catalog.tables import (
    BURST_FITS,
    FLAGS,
    LABEL_RECORDS,
    PART_TABLES,
    STORED_TABLES,
    TABLES,
    TableColumn,
)

type StoredFiles = Mapping[str, Mapping[str, Any] | None]  # name: checksums, None in format 1

# The columns of `_files`: those that events, labels, flags and exposure need.
_INTERNAL_FILE_COLUMNS = """
    collection, pointing, file, beam, status, fingerprint, is_simulated, telescope, receiver,
    backend, ra_deg, dec_deg, start_mjd, duration_s, freq_lo_mhz, freq_hi_mhz, quality,
    seconds_searched, seconds_usable, seconds_background, fluence_limit_jy_ms
"""

log = logging.getLogger(__name__)


def quote_literal(text: object) -> str:
    """`text` as an SQL string. Bound parameters would import pandas, and views cannot hold them."""
    return "'" + str(text).replace("'", "''") + "'"


def select_records(records: Sequence[Mapping[str, Any]], columns: Iterable[TableColumn]) -> str:
    """A query whose rows are `records`."""
    structure = [{column.name: column.type for column in columns}]
    arguments = _join_literals(map(json.dumps, (records, structure)))
    return f"SELECT unnest(from_json({arguments}), recursive := true)"


def create_views(
    connection: duckdb.DuckDBPyConnection, root: Path, parts: Mapping[Part, StoredFiles]
) -> None:
    views = {table: _select_part_rows(root, table, parts) for table in PART_TABLES}
    views["_candidates"] = views["candidates"]
    views["_files"] = f"SELECT {_INTERNAL_FILE_COLUMNS} FROM ({views['files']})"
    views["runs"] = _select_runs(connection, root)
    label_rows, flag_rows = read_label_history(root), read_flag_rows(root)
    views["_label_records"] = select_records(label_rows, LABEL_RECORDS)
    for table, source in LABEL_SOURCES.items():
        views[table] = f"SELECT {', '.join(c.name for c in TABLES[table])} FROM ({source})"
    views["_stored_flags"] = select_records(flag_rows, FLAGS)
    views["burst_fits"] = select_records(read_fit_rows(root), BURST_FITS)
    views |= select_event_views(views["background"], len(label_rows), bool(flag_rows))
    for table, select in views.items():
        # Deferred, so that a query pays only for the tables that it reads.
        connection.execute(f"CREATE VIEW {table} WITH (defer_binding) AS {select}")


def cache_files(connection: duckdb.DuckDBPyConnection) -> None:
    """Load `_files` into memory. A query of events otherwise reads it up to five times."""
    connection.execute("CREATE TEMP TABLE IF NOT EXISTS _files AS FROM memory.main._files")


def _select_part_rows(root: Path, table: str, parts: Mapping[Part, StoredFiles]) -> str:
    name = f"{table}.parquet"
    scans: dict[tuple[bool, frozenset[str]], list[str]] = {}  # one for all parts that read alike
    for part, files in parts.items():
        if name in files:
            is_format_1 = files[name] is None and table in conversions.REDACTED_COLUMNS
            scans.setdefault((is_format_1, part.superseded), []).append(f"{part.path}/{name}")
    selects = [
        _select_files(root, table, paths, is_format_1)
        + (f" WHERE file NOT IN ({_join_literals(superseded)})" if superseded else "")
        for (is_format_1, superseded), paths in scans.items()
    ]
    return _unite_selects(table, selects)


def _select_runs(connection: duckdb.DuckDBPyConnection, root: Path) -> str:
    """A damaged file is logged and left out."""
    verified, unverified = [], []
    for file in layout.list_run_files(root):
        try:
            if manifest := checksums.read_manifest(checksums.get_run_manifest_path(file)):
                (expected,) = manifest["files"].values()
                with checksums.VerifiedFile(file, expected) as source:
                    source.read()
                verified.append(str(file))
            else:
                unverified.append(str(file))
        except checksums.ChecksumError as error:
            _warn_of_damaged_run(file, error)

    def filter_readable(files: list[str]) -> list[str]:
        try:
            connection.execute(_select_files(root, "runs", files, False)).fetchall()
        except duckdb.Error as error:
            if len(files) > 1:
                return [readable for file in files for readable in filter_readable([file])]
            _warn_of_damaged_run(files[0], error)
            return []
        return files

    groups = {False: verified, True: unverified and filter_readable(unverified)}
    selects = [_select_files(root, "runs", files, key) for key, files in groups.items() if files]
    return _unite_selects("runs", selects)


def _warn_of_damaged_run(file: object, error: Exception) -> None:
    log.warning("%s is damaged (%s): delete it, as no result depends on it", file, error)


def _select_files(root: Path, table: str, paths: Sequence[str], is_format_1: bool) -> str:
    """The explicit schema makes a missing column null, without opening every file in advance."""
    expressions = {}
    for name, rules in conversions.get_read_substitutions(root, table, is_format_1).items():
        expressions[name] = name
        for rule in rules:
            expressions[name] = f"regexp_replace({expressions[name]}, {_join_literals(rule)}, 'g')"
    if table == "files":
        source = quote_literal(conversions.FORMAT_1_SIMULATED_SOURCE)
        expressions["is_simulated"] = f"coalesce(is_simulated, source = {source}, false)"
    replacements = ", ".join(f"{value} AS {name}" for name, value in expressions.items())
    fields = ", ".join(
        f"'{column.name}': {{name: '{column.name}', type: '{column.type}', default_value: NULL}}"
        for column in STORED_TABLES[table]
    )
    return (
        f"SELECT * {f'REPLACE ({replacements})' if replacements else ''} "
        f"FROM read_parquet([{_join_literals(map(glob.escape, paths))}], "
        f"hive_partitioning = false, schema = MAP {{{fields}}})"
    )


def _unite_selects(table: str, selects: Sequence[str]) -> str:
    nulls = ", ".join(f'NULL::{column.type} AS "{column.name}"' for column in STORED_TABLES[table])
    return " UNION ALL ".join(selects) or f"SELECT {nulls} WHERE false"


def _join_literals(values: Iterable[str]) -> str:
    return ", ".join(map(quote_literal, values))
