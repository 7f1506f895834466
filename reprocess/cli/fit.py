"""`reprocess fit`."""

import argparse
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from reprocess.catalog.outputs import check_output
from reprocess.cli.catalog_options import add_command
from reprocess.core.atomic import write_atomically
from reprocess.core.settings_parser import expand_home
from reprocess.core.terminal import print_table
from reprocess.errors import ReprocessError

if TYPE_CHECKING:
    from reprocess.analysis.burst_fit.candidate import BurstFit

_PRINTED_COLUMNS = (
    *("dm_structure", "width_intrinsic_ms", "scattering_ms"),
    *("drift_mhz_per_ms", "fluence_fit_jy_ms", "toa_mjd"),
)


def register(commands: argparse._SubParsersAction) -> None:
    summary = "fit components, scattering and an arrival time, and store them in burst_fits"
    parser = add_command(commands, "fit", summary, _run_fit)
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # a declination is not an option
    add = parser.add_argument
    add("candidate_ids", nargs="+", metavar="CANDIDATE_ID", help="as `reprocess query` lists it")
    add(
        "-o",
        "--output",
        type=Path,
        default=Path(),
        metavar="PATH",
        help="a .png, .pdf or .svg figure, or a directory for ID-fit.png (default: .)",
    )
    add(
        "--position",
        nargs=2,
        metavar=("RA", "DEC"),
        help="J2000, for the barycentric time (default: the event's position)",
    )
    add("--tim", type=Path, metavar="FILE", help="write the arrival times for PINT or Tempo2")
    add("--topocentric", action="store_true", help="write --tim as measured at the telescope")
    add("--archive", default="", metavar="DIR|URL", help="where the raw files are now")


def _run_fit(args: argparse.Namespace) -> None:
    from reprocess.analysis.burst_fit.candidate import fit_candidate
    from reprocess.analysis.burst_fit.tim import format_tim
    from reprocess.catalog.storage.lookup import find_candidate
    from reprocess.catalog.storage.records.burst_fits import save_fit
    from reprocess.report.figures.burst_fit import draw_fit
    from reprocess.report.figures.style import check_format

    position_deg = args.position and parse_position_deg(*args.position)
    candidates = [find_candidate(args.catalog, name) for name in dict.fromkeys(args.candidate_ids)]
    figures = [expand_home(args.output)]
    if figures[0].is_dir() or not figures[0].suffix:
        figures = [figures[0] / f"{quote(row['candidate_id'], '')}-fit.png" for row in candidates]
    elif len(candidates) > 1:
        raise ReprocessError("--output must be a directory for several candidates")
    for figure in figures:
        check_format(check_output(figure, [args.catalog]))
    if args.topocentric and not args.tim:
        raise ReprocessError("--topocentric needs --tim")
    tim = args.tim and check_output(args.tim, [args.catalog]).resolve()

    rows = []
    for candidate, figure in zip(candidates, figures, strict=True):
        fit = fit_candidate(args.catalog, candidate, args.archive, position_deg)
        save_fit(args.catalog, fit.row)
        _print_fit(fit)
        draw_fit(fit, figure)
        print(f"Figure: {figure}\n")
        rows.append(fit.row)
    if tim:
        tim.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(tim) as staged:
            staged.write_text(format_tim(rows, args.topocentric), "utf-8")


def parse_position_deg(ra: str, dec: str) -> tuple[float, float]:
    from reprocess.core.coordinates import parse_angle_deg

    try:
        ra_deg, dec_deg = parse_angle_deg(ra, hours=True), parse_angle_deg(dec)
    except ValueError as error:
        raise ReprocessError(f"cannot read the position: {error}") from None
    if not (0 <= ra_deg <= 360 and abs(dec_deg) <= 90):
        raise ReprocessError("a position needs an RA of 0 to 360° and a declination of -90 to 90°")
    return ra_deg, dec_deg


def _print_fit(fit: BurstFit) -> None:
    row = fit.row
    print(f"Candidate {row['candidate_id']}\n{'n_components':20}{row['n_components']}")
    for name in _PRINTED_COLUMNS:
        print(f"{name:20}{_format_measurement(row[name], row[f'{name}_err'])}")
    if row["toa_position_err_s"]:
        print(f"The position's error adds {row['toa_position_err_s']:.2g} s to that of toa_mjd.")
    if len(fit.components) > 1:
        names = [name for name in fit.components[0] if not name.endswith("_err")]
        cells = [
            [_format_measurement(component[name], component[f"{name}_err"]) for name in names]
            for component in fit.components
        ]
        print_table(names, cells)


def _format_measurement(value: float | None, error: float | None) -> str:
    """Rounded to two significant digits of the error."""
    if value is None or not error:
        return "-"
    decimals = max(1 - math.floor(math.log10(error)), 0)
    return (
        f"{value:.{decimals}f} ± {error:.{decimals}f}" if value else f"< {error:.{decimals}f} (1σ)"
    )
