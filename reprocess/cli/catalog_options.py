"""Options shared by the commands that read a catalogue."""

import argparse
import dataclasses
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from reprocess.catalog.storage.records.labels import LABEL_NAMES

if TYPE_CHECKING:
    from reprocess.catalog.query.filters import Filters

type Handler = Callable[[argparse.Namespace], int | None]


def add_command(
    commands: argparse._SubParsersAction, name: str, summary: str, handler: Handler
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument(
        "--catalog", default="catalogs/output", metavar="DIR", help="default: %(default)s"
    )
    parser.set_defaults(handler=handler)
    return parser


def add_file_selection(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--collection", action="append", metavar="PATTERN", help="such as 'P268-*'; repeatable"
    )
    parser.add_argument(
        "--include-simulated",
        action="store_true",
        help="keep simulated files in saved queries, sources and statistics beside real data",
    )


def add_data_filters(
    parser: argparse.ArgumentParser, group: argparse._ActionsContainer, cone_subject: str
) -> None:
    """Add to `group` the filters that select data, whatever was found in it."""
    # So that a declination such as -75:12:18 is not parsed as an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add = group.add_argument
    add(
        "--cone",
        nargs=3,
        metavar=("RA", "DEC", "RADIUS"),
        help=f"{cone_subject} within RADIUS degrees of J2000 degrees, or of 01:18:06 -75:12:18",
    )
    add("--since", metavar="DATE", help="2001-07-24, 2001-07-24T19:50 (UTC) or an MJD")
    add("--until", metavar="DATE", help="a whole day is included")
    add_file_selection(group)
    add("--file", action="append", metavar="PATTERN", help="repeatable")


def add_filters(parser: argparse.ArgumentParser, description: str) -> None:
    group = parser.add_argument_group("filters", description)
    add = group.add_argument
    for name in ("min-snr", "max-snr", "min-dm", "max-dm", "min-probability"):
        add(f"--{name}", type=float, metavar="X")
    add("--min-dm-excess", type=float, metavar="X", help="dm minus dm_galactic")
    add_data_filters(parser, group, cone_subject="beam centres")
    add("--id", action="append", metavar="CANDIDATE_ID", help="accepted or not; repeatable")
    add("--label", choices=LABEL_NAMES, help="as labelled in review; accepted or not")
    add("--primary", action="store_true", help="only the brightest beam of each burst")
    known = group.add_mutually_exclusive_group().add_argument
    known("--known", action="store_const", const=True, help="only those with a known_source")
    known("--unknown", action="store_const", const=False, dest="known", help="only those without")


def build_filters(args: argparse.Namespace) -> Filters:
    from reprocess.catalog.query.filters import Filters

    return Filters(**{f.name: getattr(args, f.name) for f in dataclasses.fields(Filters)})
