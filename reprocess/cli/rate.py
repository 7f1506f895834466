"""`reprocess exposure` and `reprocess rate`."""

import argparse
import dataclasses

from reprocess.catalog.export.columns import EXPOSURE, RATE
from reprocess.cli.catalog_options import add_command, add_data_filters, add_filters, build_filters
from reprocess.cli.table_output import (
    add_summary_options,
    check_summary_outputs,
    export_rows,
    is_export,
    print_notes,
)
from reprocess.core.terminal import print_table


def register(commands: argparse._SubParsersAction) -> None:
    summary = "show the hours and the solid angle searched against fluence"
    parser = add_command(commands, "exposure", summary, _show_exposure)
    parser.add_argument(
        "--fluence", type=float, nargs="+", default=(), metavar="JY_MS", help="default: a range"
    )
    add_data_filters(parser, parser.add_argument_group("filters"), cone_subject="the sky")
    add_summary_options(parser)

    summary = "estimate the bursts per sky per day above a fluence"
    parser = add_command(commands, "rate", summary, _show_rate)
    add = parser.add_argument
    add("--fluence", type=float, default=2.0, metavar="JY_MS", help="the threshold (default: 2)")
    add("--slope", type=float, default=-1.5, metavar="X", help="of log N(>F) (default: -1.5)")
    add("--confidence", type=float, default=0.95, metavar="P", help="default: 0.95")
    add_filters(parser, "--max-snr, --min-probability and --id have no exposure, and are refused.")
    add_summary_options(parser)


def _show_exposure(args: argparse.Namespace) -> None:
    from reprocess.analysis.exposure import FILE_FILTERS, describe_omitted_files, measure_exposure

    check_summary_outputs(args)
    filters = {name: getattr(args, name) for name in FILE_FILTERS}
    exposure = measure_exposure(args.catalog, args.fluence, **filters)
    notes = describe_omitted_files(exposure.omitted_files)
    if not exposure.rows:
        notes.insert(0, "No selected data has an exposure.")
    elif args.cone:
        notes.append("A scan counts at its starting position, since `files` holds no path.")
    if is_export(args):
        export_rows(args, exposure.rows, EXPOSURE)
    elif exposure.rows:
        rows = ([f"{value:.4g}" for value in row.values()] for row in exposure.rows)
        print_table([column.name for column in EXPOSURE], rows)
    print_notes(args, notes)
    if args.plot:
        from reprocess.report.figures.rates import draw_exposure

        draw_exposure(exposure, args.plot)


def _show_rate(args: argparse.Namespace) -> None:
    from reprocess.analysis.rate import measure_rate

    check_summary_outputs(args)
    filters = dataclasses.asdict(build_filters(args))
    rate = measure_rate(args.catalog, args.fluence, args.slope, args.confidence, **filters)
    if is_export(args):
        export_rows(args, [dataclasses.asdict(rate)], RATE)
    print_notes(args, [*rate.format_summary(), *rate.notes])
    if args.plot:
        from reprocess.report.figures.rates import draw_rate

        draw_rate(rate, args.plot)
