"""Tables as text: aligned columns, CSV, JSON and LaTeX."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from reprocess.catalog.export.columns import get_column
from reprocess.catalog.query.sql import Connection, quote_identifier, quote_literal
from reprocess.core.terminal import format_cell, format_table_lines

_FETCH_ROW_COUNT = 2048
# Text that a spreadsheet would run as a formula. Signed numbers and angles are harmless.
_FORMULA = r"^([=@\t\r]|[+-].*[^0-9.:])"
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # would be arguments of a preceding \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_LATEX_HEADINGS = {
    "candidate_id": "Candidate",
    "mjd": "MJD",
    "ra_deg": "RA (J2000)",
    "dec_deg": "Dec (J2000)",
    "dm": "DM",
    "dm_err": r"$\sigma_\mathrm{DM}$",
    "dm_galactic": r"DM$_\mathrm{MW}$",
    "snr": "S/N",
    "width_ms": "Width",
    "fluence_jy_ms": "Fluence",
    "fluence_limit_jy_ms": "Fluence",
    "hours": "Time",
    "beam_hours": "Beam time",
    "deg2_hours": "Exposure",
    "rate": "Rate",
}


def write_table(connection: Connection, path: Path) -> None:
    lines = format_table_lines(*stream_rows(connection, "FROM result"))
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(line + "\n" for line in lines)


def write_csv(connection: Connection, path: Path) -> None:
    result = connection.view("result")
    columns = [
        f"if(regexp_matches({name}, {quote_literal(_FORMULA)}), '''' || {name}, {name}) AS {name}"
        if str(kind) == "VARCHAR"
        else name
        for name, kind in zip(map(quote_identifier, result.columns), result.types, strict=True)
    ]
    select = f"SELECT {', '.join(columns)} FROM result"
    connection.execute(f"COPY ({select}) TO {quote_literal(path)} (FORMAT csv, HEADER)")


def write_json(connection: Connection, path: Path) -> None:
    connection.execute(f"COPY (FROM result) TO {quote_literal(path)} (FORMAT json, ARRAY)")


def write_latex(connection: Connection, path: Path) -> None:
    """A `tabular` with rows of headings and units, which needs no LaTeX package."""
    types = connection.view("result").types
    alignment = "".join("l" if str(kind) == "VARCHAR" else "r" for kind in types)
    names, rows = stream_rows(connection, "FROM result")
    headings = [_LATEX_HEADINGS.get(name) or _format_latex_cell("", name) for name in names]
    units = [re.sub(r"(-?\d)", r"$^{\1}$", get_column(name).unit) for name in names]
    with path.open("w", encoding="utf-8") as stream:
        write_row = partial(print, sep=" & ", end=" \\\\\n", file=stream)
        stream.write(f"\\begin{{tabular}}{{{alignment}}}\n\\hline\n")
        write_row(*headings)
        write_row(*(unit and f"({unit})" for unit in units))
        stream.write("\\hline\n")
        for row in rows:
            write_row(*map(_format_latex_cell, names, row, strict=True))
        stream.write("\\hline\n\\end{tabular}\n")


def _format_latex_cell(name: str, value: Any) -> str:
    if value is None:
        return "--"
    text = format_cell(name, value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return "$" + re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text) + "$"
    return text.translate(_LATEX_ESCAPES)


def stream_rows(connection: Connection, sql: str) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """The column names, and the rows in bounded memory."""
    result = connection.execute(sql)
    rows = chain.from_iterable(iter(partial(result.fetchmany, _FETCH_ROW_COUNT), []))
    return [column[0] for column in result.description], rows
