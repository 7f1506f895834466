"""`reprocess query`."""

import argparse
import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from reprocess.catalog.export.registry import FORMATS
from reprocess.catalog.outputs import Inputs, check_output
from reprocess.catalog.query.saved import find_saved_query, list_saved_queries, read_saved_query
from reprocess.cli.catalog_options import add_command, add_filters, build_filters
from reprocess.cli.table_output import add_export_options, get_format_name, stage_output
from reprocess.core.settings_parser import expand_home
from reprocess.errors import ReprocessError

if TYPE_CHECKING:
    from reprocess.catalog.export.candidate_lists import FileLists

log = logging.getLogger(__name__)

_PRINTED_ROW_LIMIT = 50  # about one screen
_PRINTED_COLUMNS = (
    *("candidate_id", "snr", "dm", "dm_galactic", "width_ms", "time_s", "probability"),
    *("known_source", "possible_source", "n_beams_searched", "beam", "collection", "file"),
)
_PRINTED_EVENT_COLUMNS = ("expected_false_alarms", "false_alarms_is_upper_limit", "label", "caveat")
_LATEX_COLUMNS = (
    *("candidate_id", "mjd", "ra_deg", "dec_deg", "dm", "dm_err", "dm_galactic", "snr"),
    *("width_ms", "fluence_jy_ms"),
)


def register(commands: argparse._SubParsersAction) -> None:
    parser = add_command(commands, "query", "list or export candidates, or run SQL", _run_query)
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument(
        "--sql", help="on candidates, events, background, files, injections, labels, flags, sources"
    )
    selection.add_argument(
        "--saved", metavar="NAME", help=f"{', '.join(list_saved_queries())}, or a file of SQL"
    )
    selection.add_argument("--all", action="store_true", help="list rejected candidates too")
    add_filters(parser, "These restrict `candidates` and `events`, also in SQL.")
    group = parser.add_argument_group("output")
    add_export_options(group, list(FORMATS))
    add = group.add_argument
    add("--columns", metavar="A,B", help="the columns to give, or `all`")
    add(
        "--limit",
        type=int,
        metavar="N",
        help=f"at most N rows; 0 for all (default: all, but {_PRINTED_ROW_LIMIT} if printed)",
    )


def _run_query(args: argparse.Namespace) -> None:
    from reprocess.analysis.user_query import prepare_query
    from reprocess.catalog.query.read_only import find_string_literals
    from reprocess.catalog.query.result import define_result, select_listing
    from reprocess.catalog.query.sql import Connection, make_interruptible, run_query

    format_name = get_format_name(args)
    if args.limit is not None and args.limit < 0:
        raise ReprocessError(f"--limit must not be negative, got {args.limit}")
    include_rejected = bool(args.all or args.id or args.label)
    columns = [] if args.columns in (None, "all") else args.columns.replace(",", " ").split()
    listing = select_listing(columns, include_rejected)
    user_sql = read_saved_query(args.saved) if args.saved else args.sql
    sql = listing if user_sql is None else user_sql
    inputs = [args.catalog, args.saved and find_saved_query(args.saved), *find_string_literals(sql)]
    export_format, output = FORMATS[format_name], args.output and expand_home(args.output)
    if output:
        check_output(output, inputs, is_directory=not export_format.writer and output.is_dir())

    limit = args.limit
    is_printed = format_name == "table" and not output
    if limit is None and is_printed and (user_sql is None or sys.stdout.isatty()):
        limit = _PRINTED_ROW_LIMIT
    optional_columns: list[str] = []
    if is_abridged := format_name in ("table", "latex") and args.sql is None and not args.columns:
        defaults = _PRINTED_COLUMNS if format_name == "table" else _LATEX_COLUMNS
        columns = [*defaults, *["reject_reason"] * include_rejected]
        optional_columns += _PRINTED_EVENT_COLUMNS if format_name == "table" else ()

    def run[T](export: Callable[[Connection], T]) -> T:
        def define_and_export(connection: Connection) -> T:
            prepare_query(connection, sql, build_filters(args), is_saved=bool(args.saved))
            define_result(
                connection, sql, columns, limit, optional_columns if is_abridged else None
            )
            return export(connection)

        return run_query(args.catalog, make_interruptible(define_and_export))

    if not export_format.writer:
        from reprocess.catalog.export.candidate_lists import build_file_lists

        _write_file_lists(run(partial(build_file_lists, format_name=format_name)), output, inputs)
        return
    with stage_output(output) as staged:
        run(lambda connection: export_format.load_writer()(connection, staged))
        is_truncated = limit != args.limit and staged.read_bytes().count(b"\n") > limit
    if is_truncated:
        sys.stdout.flush()
        log.info("At most %d rows are shown: --limit 0 shows all.", limit)


def _write_file_lists(lists: FileLists, output: Path | None, inputs: Inputs) -> None:
    """Write each input file's list, and its `.inf`, once every output path has been checked."""
    from reprocess.catalog.export.candidate_lists import INF_NOTE

    texts: dict[Path | None, str] = {}
    for stem, by_suffix in lists.items():
        (suffix, text), *sidecars = by_suffix.items()
        if output is None or output.is_fifo() or output.is_char_device():
            if len(lists) > 1:
                raise ReprocessError(
                    f"the rows come from {len(lists)} files, and this format has no file column: "
                    "select one with --file, or name a directory as --output"
                )
            texts[output] = text
            continue
        path = output
        if output.is_dir():
            path = output / f"{stem}{suffix}"
        elif len(lists) > 1:
            path = output.with_name(f"{output.stem}_{stem}{suffix}")
        texts[check_output(path, inputs)] = text
        for suffix, text in sidecars:
            sidecar = check_output(path.with_suffix(suffix), inputs)
            if sidecar.exists() and INF_NOTE not in sidecar.read_text(errors="replace"):
                raise ReprocessError(f"{sidecar} is not an earlier export: change --output")
            texts[sidecar] = text
    for destination, text in texts.items():
        with stage_output(destination) as staged:
            staged.write_text(text, "utf-8")
        if destination != output:
            log.info("Wrote %s", destination)
