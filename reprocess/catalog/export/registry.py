"""The export formats. A writer is imported only when it is used, since some are slow to import."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from reprocess.errors import ReprocessError

if TYPE_CHECKING:
    from reprocess.catalog.query.sql import Connection


class ExportFormat(NamedTuple):
    suffixes: tuple[str, ...]
    writer: str | None  # module:function; None for a format with one output per input file

    def load_writer(self) -> Callable[[Connection, Path], None]:
        """The function that writes the view `result` to a path."""
        return pkgutil.resolve_name(f"{__package__}.{self.writer}")


# A double suffix precedes the suffix that it ends in.
FORMATS = {
    "candmaker": ExportFormat((".candmaker.csv",), "candidate_lists:write_candmaker_csv"),
    "tns": ExportFormat((".tns.json",), "tns:write_tns_report"),
    "table": ExportFormat((".txt",), "text_tables:write_table"),
    "csv": ExportFormat((".csv",), "text_tables:write_csv"),
    "json": ExportFormat((".json",), "text_tables:write_json"),
    "latex": ExportFormat((".tex",), "text_tables:write_latex"),
    "parquet": ExportFormat((".parquet", ".pq"), "annotated_tables:write_parquet"),
    "ecsv": ExportFormat((".ecsv",), "annotated_tables:write_ecsv"),
    "votable": ExportFormat((".vot", ".votable", ".xml"), "annotated_tables:write_votable"),
    "fits": ExportFormat((".fits", ".fit"), "annotated_tables:write_fits"),
    "voevent": ExportFormat((".voevent",), "voevent:write_voevent"),
    "singlepulse": ExportFormat((".singlepulse",), None),
    "cand": ExportFormat((".cand",), None),
}


def infer_format(output: Path | None) -> str:
    if output is None or not output.suffix:
        return "table"
    for name, export_format in FORMATS.items():
        if output.name.lower().endswith(export_format.suffixes):
            return name
    raise ReprocessError(f"no format has the suffix {output.suffix}: specify --format")
