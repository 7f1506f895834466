"""`reprocess collections`: what the archive holds."""

import argparse
import logging

from reprocess.archive.settings import ArchiveSettings
from reprocess.cli.options import add_setting_options, parse_settings
from reprocess.errors import Unavailable

log = logging.getLogger(__name__)


def register(commands: argparse._SubParsersAction) -> None:
    summary = "list the collections on the portal or under --archive, with their sizes"
    parser = commands.add_parser("collections", help=summary, description=summary)
    parser.add_argument(
        "pattern", nargs="?", default="all", metavar="PATTERN", help="such as 'P268-*'"
    )
    parser.add_argument(
        "--names",
        action="store_true",
        help="names only, as an @list takes them; sizes take a request each",
    )
    add_setting_options(parser, ArchiveSettings)
    parser.set_defaults(handler=list_collections)


def list_collections(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from reprocess.archive.sources import Archive

    collections = Archive(parse_settings(args, ArchiveSettings)).select(args.pattern)
    if args.names:
        print(*(collection.name for collection in collections), sep="\n")
        return 0
    width = max(len("collection"), *(len(collection.name) for collection in collections))

    def print_row(name: str, files: object, size: int | str, doi: str = "") -> None:
        size = tqdm.format_sizeof(size, "B") if isinstance(size, int) else size
        print(f"{name:{width}} {files:>8} {size:>9}  {doi}".rstrip(), flush=True)

    print_row("collection", "files", "size", "doi")
    total_files = total_bytes = status = 0
    for collection in collections:
        try:
            sizes = [entry.size for entry in collection.list_entries()]
        except Unavailable as error:
            log.warning("%s", error)
            print_row(collection.name, "?", "?", collection.doi)
            status = 1
            continue
        print_row(collection.name, len(sizes), sum(sizes), collection.doi)
        total_files += len(sizes)
        total_bytes += sum(sizes)
    if len(collections) > 1:
        print_row("total", total_files, total_bytes)
    return status
