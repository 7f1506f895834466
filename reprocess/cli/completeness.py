"""`reprocess completeness`."""

import argparse
import math
from typing import TYPE_CHECKING

from reprocess.catalog.export.columns import COMPLETENESS
from reprocess.cli.catalog_options import add_command, add_file_selection
from reprocess.cli.table_output import (
    add_summary_options,
    check_summary_outputs,
    export_rows,
    is_export,
    print_notes,
)
from reprocess.core.terminal import print_table
from reprocess.errors import ReprocessError

if TYPE_CHECKING:
    from reprocess.analysis.completeness import Completeness


def register(commands: argparse._SubParsersAction) -> None:
    summary = "show what fraction of the injected bursts was recovered"
    parser = add_command(commands, "completeness", summary, _show_completeness)
    add_file_selection(parser)
    parser.add_argument(
        "--bright-snr",
        type=float,
        default=10.0,
        metavar="SNR",
        help="count only bursts this bright against DM, width and bandwidth (default: 10)",
    )
    add_summary_options(parser)


def _show_completeness(args: argparse.Namespace) -> None:
    from reprocess.analysis.completeness import measure_completeness

    check_summary_outputs(args)
    result = measure_completeness(
        args.catalog,
        args.collection or (),
        args.bright_snr,
        include_simulated=args.include_simulated,
    )
    print_notes(args, _summarize_completeness(result))
    if is_export(args):
        export_rows(args, result.to_rows(), COMPLETENESS)
    elif result.injected:
        _print_curves(result)
    if args.plot:
        from reprocess.report.figures.overview import draw_completeness

        if not draw_completeness(result, args.plot):
            raise ReprocessError("no bursts were injected, so there is nothing to plot")


def _summarize_completeness(result: Completeness) -> list[str]:
    notes = [
        f"Searched {result.hours_searched:.4g} beam hours ({result.hours_unmasked:.4g} after "
        f"masking) in {result.hours_on_sky:.4g} hours on the sky."
    ]
    if result.files_failed:
        notes.append(f"Files that failed, and were not searched: {result.files_failed}.")
    if not result.injected:
        return [*notes, "No bursts were injected into this data."]
    notes.append(f"Recovered {result.recovered} of {result.injected} injected bursts.")
    if count := result.injected - sum(each.n for each in result.curves.get("fluence_jy_ms", ())):
        notes.append(f"Bursts with no fluence, as in format 1, left out of that curve: {count}.")
    return notes


def _print_curves(result: Completeness) -> None:
    from reprocess.analysis.completeness import BRIGHTNESS_AXES

    bright = f"S/N >= {result.bright_snr:g}"
    for axis, bins in result.curves.items():
        heading = axis if axis in BRIGHTNESS_AXES else f"{axis} ({bright})"
        rows = [
            (
                f"{b.low:g} and up" if math.isinf(b.high) else f"{b.low:g} to {b.high:g}",
                *(b.n, b.recovered, f"{b.fraction:.3f}", f"{b.lower:.3f} to {b.upper:.3f}"),
            )
            for b in bins
        ]
        print()
        print_table([heading, "injected", "recovered", "fraction", "68% interval"], rows)
    if result.lost:
        print()
        losses = [(stage, n, result.lost_bright[stage]) for stage, n in result.lost.items()]
        print_table(["lost at", "bursts", f"with {bright}"], losses)
