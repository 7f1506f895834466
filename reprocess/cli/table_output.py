"""The options `--format`, `--output` and `--plot`, and the delivery of an exported table."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprocess.catalog.export.registry import FORMATS, infer_format
from reprocess.catalog.outputs import check_output
from reprocess.catalog.tables import TableColumn
from reprocess.core.atomic import write_atomically
from reprocess.errors import ReprocessError

if TYPE_CHECKING:
    from reprocess.catalog.query.sql import Connection

_TABLE_FORMATS = ("table", "csv", "json", "latex", "parquet", "ecsv", "votable", "fits")


def add_export_options(parser: argparse._ActionsContainer, formats: Sequence[str]) -> None:
    add = parser.add_argument
    add("--format", choices=formats, help="default: by the suffix of --output, or else table")
    add("-o", "--output", type=Path, metavar="FILE", help="default: standard output")


def add_summary_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    add_export_options(group, _TABLE_FORMATS)
    group.add_argument("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg figure")


def get_format_name(args: argparse.Namespace) -> str:
    format_name: str = args.format or infer_format(args.output)
    if format_name in ("parquet", "fits") and not args.output and sys.stdout.isatty():
        raise ReprocessError(f"{format_name} is a binary format: name a file with --output")
    return format_name


def check_summary_outputs(args: argparse.Namespace) -> None:
    """Validate the options of `add_summary_options`, and expand their paths."""
    if (format_name := get_format_name(args)) not in _TABLE_FORMATS:
        raise ReprocessError(f"{format_name} lists bursts: use one of {', '.join(_TABLE_FORMATS)}")
    args.output, args.plot = (
        path and check_output(path, [args.catalog]) for path in (args.output, args.plot)
    )


def export_rows(
    args: argparse.Namespace, rows: Sequence[Mapping[str, Any]], columns: Sequence[TableColumn]
) -> None:
    from reprocess.catalog.query.definitions.views import select_records
    from reprocess.catalog.query.sql import run_query

    def write_rows(connection: Connection) -> None:
        connection.execute(f"CREATE VIEW result AS {select_records(rows, columns)}")
        FORMATS[get_format_name(args)].load_writer()(connection, staged)

    with stage_output(args.output) as staged:
        run_query(args.catalog, write_rows)  # a VOTable also records the catalogue's runs


def is_export(args: argparse.Namespace) -> bool:
    return args.output is not None or args.format not in (None, "table")


def print_notes(args: argparse.Namespace, notes: Sequence[str]) -> None:
    """Print to standard output, unless an exported table goes there."""
    for note in notes:
        print(note, file=sys.stderr if is_export(args) and not args.output else sys.stdout)


@contextmanager
def stage_output(output: Path | None) -> Iterator[Path]:
    """Yield a path to write, whose content reaches `output` or standard output once complete."""
    if output and not output.parent.is_dir():
        raise ReprocessError(f"the directory of --output {output} does not exist")
    if output and (output.is_file() or not output.exists()):
        with write_atomically(output.resolve()) as staged:
            yield staged
        return
    with tempfile.TemporaryDirectory() as directory:
        yield (staged := Path(directory, "result"))
        with staged.open("rb") as source:
            if output:  # a pipe or a device
                with output.open("wb") as sink:
                    shutil.copyfileobj(source, sink)
            else:
                shutil.copyfileobj(source, sys.stdout.buffer)
