"""Reject users' SQL that could write a file, before any of it runs.

DuckDB has no mode that reads files and cannot write them, and a statement's type is no guide:
a SELECT may hold a COPY, or call a table function that writes a log.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import duckdb

from reprocess.errors import ReprocessError

# Matched against a statement's tokens, joined by spaces. Created objects live in memory.
_READ_ONLY_STATEMENT = re.compile(
    r"(explain (analy[sz]e )?)?(\( )*(select|from|with|values|table|pivot|unpivot|describe|desc"
    r"|summarize|show|create (or replace )?(temp |temporary )?(table|view|macro|function))\b"
)
_READ_ONLY_TABLE_FUNCTION = re.compile(
    r"(read|parquet|duckdb|pragma)_\w+|range|generate_series|unnest|repeat|repeat_row|glob"
    r"|json_each|json_tree|sniff_csv|summary|query_table"
)
_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|\w+|\S""")


def check_read_only(connection: duckdb.DuckDBPyConnection, sql: str) -> None:
    """Raise ReprocessError unless every statement in `sql` only reads."""
    statements = [statement.query for statement in connection.extract_statements(sql)]
    if not statements:
        raise ReprocessError("the SQL is empty: write a SELECT statement")
    for statement in statements:
        tokens = [token.lower() for token in tokenize(statement)]
        forbidden = [] if _READ_ONLY_STATEMENT.match(" ".join(tokens)) else tokens[:1]
        forbidden += [token for token in tokens if token == "copy"]
        calls = {name.strip('"') for name, following in pairwise(tokens) if following == "("}
        forbidden += [
            name
            for name in calls
            if not _READ_ONLY_TABLE_FUNCTION.fullmatch(name) and name in _list_table_functions()
        ]
        if forbidden:
            raise ReprocessError(
                f"SQL may only read, so this {forbidden[0].upper()} was not run: "
                "write a SELECT statement, and save its result with --output"
            )


@cache
def _list_table_functions() -> set[str]:
    with duckdb.connect() as connection:
        sql = "SELECT function_name FROM duckdb_functions() WHERE function_type = 'table'"
        return {name for (name,) in connection.execute(sql).fetchall()}


def find_string_literals(sql: str) -> list[str]:
    """These include the name of any file that `sql` reads."""
    return [token[1:-1].replace("''", "'") for token in tokenize(sql) if token[0] == "'"]


def tokenize(sql: str) -> Iterator[str]:
    """DuckDB's tokens, without comments. Quoted tokens keep their quotes."""
    code = sql.encode()  # the offsets count bytes
    tokens = [*duckdb.tokenize(sql), (len(code), None)]
    for (start, kind), (end, _) in pairwise(tokens):
        if kind != duckdb.token_type.comment:
            yield from _TOKEN.findall(code[start:end].decode())[:1]
