"""`reprocess merge`."""

import argparse
from pathlib import Path


def register(commands: argparse._SubParsersAction) -> None:
    summary = "merge catalogues into one, counting each observation once"
    parser = commands.add_parser("merge", help=summary, description=summary)
    parser.add_argument("catalogs", nargs="+", metavar="CATALOG", help="these are only read")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="CATALOG",
        help="a new catalogue, or one to add to",
    )
    parser.set_defaults(handler=_run_merge)


def _run_merge(args: argparse.Namespace) -> None:
    from reprocess.analysis.merge.catalogs import merge_catalogs
    from reprocess.pipeline.execution.session import collect_bound_settings
    from reprocess.pipeline.settings import Settings

    print(merge_catalogs(args.catalogs, args.output, collect_bound_settings(Settings())))
