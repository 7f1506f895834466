"""Run SQL on a verified, consistent snapshot of a catalogue."""

import errno
import math
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import duckdb

from reprocess.catalog.query.definitions.views import StoredFiles, create_views
from reprocess.catalog.query.definitions.views import quote_literal as quote_literal
from reprocess.catalog.storage import layout, snapshot
from reprocess.catalog.storage.checksums import ChecksumError, VerifiedFile
from reprocess.catalog.storage.snapshot import Part
from reprocess.catalog.tables import TABLES
from reprocess.errors import ReprocessError

Connection = duckdb.DuckDBPyConnection

_INTERRUPT_INTERVAL_S = 0.05  # short enough that Ctrl-C appears immediate
_MAX_JOIN_FILTER_VALUES = 1000  # a join on so few, such as labelled rows, skips other row groups
# DuckDB logs each read, so exactly the blocks that a query depended on can be verified.
_LOGGED_READS = r"""
    SELECT regexp_extract(message->>'path', '[^/]*/[^/]*$'),
        list([(message->>'pos')::BIGINT, (message->>'bytes')::BIGINT])
    FROM system.main.duckdb_logs() WHERE (message->>'op') = 'READ' GROUP BY 1
"""


def format_number(value: float) -> str:
    if math.isnan(value):
        raise ReprocessError("a filter needs a number, not nan")
    return f"{quote_literal(value)}::DOUBLE"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def fetch_records(
    connection: Connection, sql: str, parameters: Sequence[Any] = ()
) -> list[dict[str, Any]]:
    result = connection.execute(sql, list(parameters))
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def run_query[T](path: layout.PathLike, query: Callable[[Connection], T]) -> T:
    """Call `query` on one consistent snapshot of all tables, and return its result.

    Checksums are verified after it returns, and it is called again if a run compacts the catalogue
    meanwhile. So it must fetch its rows before it returns, and have no irreversible effect.
    """
    return layout.retry_read(_run_on_snapshot, layout.get_catalog_root(path), query)


def make_interruptible[T](query: Callable[[Connection], T]) -> Callable[[Connection], T]:
    """Wrap `query` so that Ctrl-C stops it. A query in the main thread would block the signal."""

    def run_in_thread(connection: Connection) -> T:
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(query, connection)
            try:
                return future.result()
            finally:
                while not future.done():  # it may be between two statements
                    connection.interrupt()
                    wait([future], timeout=_INTERRUPT_INTERVAL_S)

    return run_in_thread


def _run_on_snapshot[T](root: Path, query: Callable[[Connection], T]) -> T:
    parts: dict[Part, StoredFiles] = {}
    for directory in layout.list_collection_directories(root):
        parts |= layout.retry_read(_read_manifests, directory)  # retry only the busy collection
    with tempfile.TemporaryDirectory(prefix="reprocess-sql-") as spill_directory:
        # By default, DuckDB downloads extensions and spills into the working directory.
        config = {"autoinstall_known_extensions": False, "temp_directory": spill_directory}
        with duckdb.connect(config=config) as connection:  # type: ignore[arg-type]
            connection.execute("SET enable_progress_bar = false")
            connection.execute(f"SET dynamic_or_filter_threshold = {_MAX_JOIN_FILTER_VALUES}")
            connection.execute("CALL enable_logging('FileSystem', storage = 'memory')")
            try:
                create_views(connection, root, parts)
                result = query(connection)
            except Exception as error:
                _verify_reads(connection, parts, has_failed=True)  # damage can cause any error
                raise _translate_error(error, parts) from None
            _verify_reads(connection, parts, has_failed=False)
            return result


def _read_manifests(directory: Path) -> dict[Part, StoredFiles]:
    return {
        part: snapshot.read_part_manifest(part.path)["files"]
        for part in snapshot.resolve_parts(directory)
        if not part.superseded or part.get_current_entries()
    }


def _verify_reads(
    connection: Connection, parts: Mapping[Part, StoredFiles], has_failed: bool
) -> None:
    """Verify the blocks that DuckDB read and, if it `has_failed`, that every table is present."""
    try:
        reads = dict(connection.execute(_LOGGED_READS).fetchall())
    except duckdb.Error:  # a fatal error has invalidated the connection: verify everything
        reads = None
    for part, files in parts.items():
        for name, expected in files.items():
            ranges = (reads or {}).get(f"{part.path.name}/{name}", [])
            if not name.endswith(".parquet") or not (ranges or has_failed or reads is None):
                continue
            if expected is None:
                (part.path / name).stat()
                continue
            try:
                with VerifiedFile(part.path / name, expected) as file:
                    file.verify_ranges([(0, expected["size"])] if reads is None else ranges)
            except ChecksumError as error:
                raise layout.DamagedPartError(part.path, error) from None


def _translate_error(error: Exception, parts: Mapping[Part, StoredFiles]) -> Exception:
    message = str(error).strip()
    if isinstance(error, OSError) and error.errno != errno.ESTALE:
        return ReprocessError(message)
    if not isinstance(error, duckdb.Error):
        return error
    if os.strerror(errno.ESTALE) in message:
        return OSError(errno.ESTALE, message)
    if isinstance(error, duckdb.CatalogException) and re.search(r"\bTable with name", message):
        message = f"{message.splitlines()[0]} The tables are {', '.join(TABLES)} and sources."
    for part, files in parts.items():
        is_unverified = files["files.parquet"] is None
        if (
            is_unverified
            and part.path.name in message
            and isinstance(error, duckdb.InvalidInputException)
        ):
            return layout.DamagedPartError(part.path, message)
    return ReprocessError(message)
