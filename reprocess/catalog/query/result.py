"""The view `result`, which holds a query's rows for the writer of every export format."""

import difflib
from collections.abc import Sequence

import duckdb

from reprocess.catalog.query.sql import Connection, quote_identifier
from reprocess.catalog.tables import CANDIDATES, EVENTS
from reprocess.errors import ReprocessError

_LISTING_ORDER = "accepted DESC, snr DESC, candidate_id"
_EVENT_ONLY_COLUMNS = {c.name for c in EVENTS} - {c.name for c in CANDIDATES}


def select_listing(columns: Sequence[str], include_rejected: bool) -> str:
    """A query of `candidates`, with any of `columns` that only `events` has."""
    condition = "true" if include_rejected else "accepted"
    joined = ", ".join(_EVENT_ONLY_COLUMNS & {name.lower() for name in columns})
    source = "event_labels" if joined == "label" else f"_unfiltered_events WHERE {condition}"
    join = f"LEFT JOIN (SELECT event_id, {joined} FROM {source}) USING (event_id)" if joined else ""
    return f"FROM candidates {join} WHERE {condition} ORDER BY {_LISTING_ORDER}"


def define_result(
    connection: Connection,
    sql: str,
    columns: Sequence[str] = (),
    limit: int | None = None,
    optional_columns: Sequence[str] | None = None,
) -> None:
    """Create the view `result`.

    With `optional_columns`, `columns` are defaults: all columns are kept if one of them is missing,
    and otherwise those of `optional_columns` that exist are appended.
    """
    relation = connection.sql(_strip_semicolons(sql))
    if relation is None:
        raise ReprocessError("the SQL returns no rows: end it with a SELECT statement")
    relation.create_view("_all_columns")  # which also makes repeated names distinct
    available = [name.lower() for name in relation.columns]
    if missing := [name for name in columns if name.lower() not in available]:
        if optional_columns is None:
            similar = difflib.get_close_matches(missing[0].lower(), available) or available
            raise ReprocessError(f"there is no column {missing[0]!r}: try {', '.join(similar)}")
        columns = ()
    elif optional_columns:
        columns = [*columns, *(name for name in optional_columns if name in available)]
    connection.execute(
        f"CREATE TEMP VIEW result AS SELECT {', '.join(map(quote_identifier, columns)) or '*'} "
        f"FROM _all_columns {f'LIMIT {limit:d}' if limit else ''}"
    )


def _strip_semicolons(sql: str) -> str:
    """A view's query cannot end in a semicolon that a comment follows."""
    code = sql.encode()
    starts = [start for start, kind in duckdb.tokenize(sql) if kind != duckdb.token_type.comment]
    while starts and code[starts[-1]] == ord(";"):
        code = code[: starts.pop()]
    return code.decode()


def require_columns(connection: Connection, *names: str) -> None:
    if missing := [name for name in names if name not in connection.view("result").columns]:
        raise ReprocessError(f"this format needs the columns {', '.join(missing)}")
