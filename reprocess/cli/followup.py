"""`reprocess followup`."""

import argparse
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING

from reprocess.catalog.outputs import check_output
from reprocess.cli.catalog_options import add_command, add_file_selection
from reprocess.core.atomic import write_atomically
from reprocess.core.terminal import escape_control_characters, print_table
from reprocess.errors import ReprocessError

if TYPE_CHECKING:
    from reprocess.analysis.followup.coverage import Target
    from reprocess.analysis.followup.repeats import Followup

_DM_RANGE_FRACTION = 0.02  # drift moves a faint repeat's best DM by about this much
_DM_RANGE_SIGMAS = 2.0


def register(commands: argparse._SubParsersAction) -> None:
    summary = "search the files that cover a source for faint repeats, near its DM"
    parser = add_command(commands, "followup", summary, _run_followup)
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # a declination is not an option
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source("candidate_id", nargs="?", metavar="CANDIDATE_ID", help="gives the position and DM")
    source("--cone", nargs=3, metavar=("RA", "DEC", "RADIUS"), help="J2000, and degrees")
    add = parser.add_argument
    add(
        "--dm", type=float, metavar="X", help="default: the candidate's, from its fit if it has one"
    )
    add("--dm-range", type=float, metavar="X", help="on each side (default: 2%% plus 2 errors)")
    add("--snr-min", type=float, default=5.5, metavar="X", help="5 or more (default: %(default)s)")
    add("-o", "--output", type=Path, metavar="FILE", help="also write the repeats as CSV")
    add("--archive", default="", metavar="DIR|URL", help="where the raw files are now")
    add_file_selection(parser)


def _run_followup(args: argparse.Namespace) -> int:
    from reprocess.analysis.followup.repeats import search_repeats
    from reprocess.catalog.query.filters import Filters

    output = args.output and check_output(args.output, [args.catalog]).resolve()
    if output and args.output.suffix.lower() != ".csv":
        raise ReprocessError(f"--output must end in .csv, not {args.output.name!r}")
    target, is_simulated = _build_target(args)
    include_simulated = args.include_simulated or is_simulated
    filters = Filters(collection=args.collection, include_simulated=include_simulated)
    result = search_repeats(args.catalog, target, args.snr_min, filters, args.archive)
    _print_followup(result, args.snr_min)
    if output:
        _write_repeats(result, output)
    return int(result.failed_count > 0)


def _build_target(args: argparse.Namespace) -> tuple[Target, bool]:
    """The target, and whether it is a candidate in simulated data."""
    from reprocess.analysis.burst_fit.candidate import get_event_position
    from reprocess.analysis.followup.coverage import Target
    from reprocess.catalog.query.api import query_records
    from reprocess.catalog.query.filters import parse_cone
    from reprocess.catalog.query.sql import quote_literal
    from reprocess.catalog.storage.lookup import find_candidate
    from reprocess.core.coordinates import compute_separation_deg

    dm, dm_err, is_simulated = args.dm, 0.0, False
    if args.cone:
        if dm is None:
            raise ReprocessError("--cone needs --dm")
        cone = parse_cone(args.cone)
    else:
        candidate = find_candidate(args.catalog, args.candidate_id)
        position_deg, error_deg = get_event_position(candidate)
        if not position_deg:
            raise ReprocessError(f"{args.candidate_id} has no position")
        # A burst that was seen in a sidelobe lies outside the beam, which is still searched.
        offset_deg = compute_separation_deg(
            *position_deg, candidate["ra_deg"], candidate["dec_deg"]
        )
        cone = *position_deg, max(error_deg or 0.0, float(offset_deg))
        (row,) = query_records(
            args.catalog,
            "SELECT coalesce(dm_structure, dm) AS dm, is_simulated, "
            "coalesce(dm_structure_err, dm_err, 0) AS dm_err FROM candidates "
            "JOIN files USING (collection, file) LEFT JOIN burst_fits USING (candidate_id) "
            f"WHERE candidate_id = {quote_literal(candidate['candidate_id'])}",
        )
        is_simulated = row["is_simulated"]
        if dm is None:
            dm, dm_err = row["dm"], row["dm_err"]
    dm_range = args.dm_range
    if dm_range is None:
        dm_range = _DM_RANGE_FRACTION * dm + _DM_RANGE_SIGMAS * dm_err
    if not (0 < dm < math.inf and 0 <= dm_range < math.inf):
        raise ReprocessError(
            f"--dm must be above 0 and --dm-range 0 or more, not {dm} ± {dm_range}"
        )
    return Target(*cone, max(dm - dm_range, 0.0), dm + dm_range), is_simulated


def _print_followup(result: Followup, snr_min: float) -> None:
    print(f"Searched {result.hours:.4g} hours in {result.file_count} files, to S/N {snr_min:g}.")
    if result.failed_count:
        print(f"Files that cover the source and could not be searched: {result.failed_count}.")
    print(f"Events: {len(result.repeats)}. In the background search: {result.background_count}.")
    if result.repeats:
        rows = [
            (
                *(r.file, r.time_s, r.mjd, r.dm, r.snr, r.width_ms),
                f"{'< ' * r.false_alarms_is_upper_limit}{r.expected_false_alarms}",
                r.candidate_id,
            )
            for r in result.repeats
        ]
        names = ["file", "time_s", "mjd", "dm", "snr", "width_ms", "false_alarms", "candidate_id"]
        print_table(names, rows)
    for pointing, (period_s, error_s, chance) in result.periods.items():
        name = escape_control_characters(pointing)
        print(f"Period in {name}: {period_s:.7f} ± {error_s:.2g} s, by chance {chance:.2g}.")
    if not result.periods:
        print("No period was found.")


def _write_repeats(result: Followup, output: Path) -> None:
    import duckdb
    import pandas as pd

    from reprocess.analysis.followup.repeats import Repeat
    from reprocess.catalog.export.text_tables import write_csv

    output.parent.mkdir(parents=True, exist_ok=True)
    with duckdb.connect() as connection, write_atomically(output) as staged:
        connection.register("result", pd.DataFrame(result.repeats, columns=Repeat._fields))
        write_csv(connection, staged)
