"""The package's own SQL on a catalogue. Users' SQL goes through `analysis.user_query`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from reprocess.catalog.query.sql import fetch_records, run_query
from reprocess.catalog.storage import layout

if TYPE_CHECKING:
    import pandas as pd


def query(path: layout.PathLike, sql: str, parameters: Sequence[Any] = ()) -> pd.DataFrame:
    """The result of `sql`, in DuckDB's dialect, with each `?` standing for a parameter."""
    return run_query(path, lambda connection: connection.execute(sql, list(parameters)).df())


def query_records(
    path: layout.PathLike, sql: str, parameters: Sequence[Any] = ()
) -> list[dict[str, Any]]:
    """The result as dictionaries, with None for null. Imports pandas only to bind `parameters`."""
    return run_query(path, lambda connection: fetch_records(connection, sql, parameters))
