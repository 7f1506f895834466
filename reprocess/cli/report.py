"""`reprocess report`."""

import argparse
from pathlib import Path

from reprocess.catalog.outputs import check_output
from reprocess.cli.catalog_options import add_command, add_filters, build_filters
from reprocess.core.settings import check_range

_MAX_EVENTS = 20_000  # more would make the page too large for a browser


def register(commands: argparse._SubParsersAction) -> None:
    report = add_command(
        commands, "report", "write a static web site about a catalogue", _run_report
    )
    report.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: CATALOG/report")
    report.add_argument(
        "--gallery", type=int, default=1000, metavar="N", help="events in it (default: 1000)"
    )
    add_filters(report, "These choose the gallery's candidates.")


def _run_report(args: argparse.Namespace) -> None:
    from reprocess.catalog.storage.layout import get_catalog_root

    check_range(args, gallery=(0, _MAX_EVENTS))
    catalog = get_catalog_root(args.catalog)

    from reprocess.report.site.build import write_report

    output = check_output(args.output or Path(args.catalog, "report"), [catalog], is_directory=True)
    check_output(output / "index.html", [catalog])
    print(write_report(catalog, output, build_filters(args), args.gallery))
