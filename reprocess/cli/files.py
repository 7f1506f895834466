"""`reprocess info` and `reprocess convert`."""

import argparse
import logging
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from reprocess.archive.settings import ArchiveSettings
from reprocess.catalog.outputs import check_output
from reprocess.cli.options import add_setting_options, parse_settings
from reprocess.core.settings_parser import expand_home
from reprocess.errors import BadFile, NotSearchData, ReprocessError
from reprocess.formats.settings import FormatSettings
from reprocess.search.settings import SearchSettings

if TYPE_CHECKING:
    from reprocess.archive.collection import Collection, Entry

log = logging.getLogger(__name__)


def register(commands: argparse._SubParsersAction) -> None:
    summary = "show a file's parsed header, and how it would be searched"
    parser = commands.add_parser("info", help=summary, description=summary)
    parser.add_argument("file", type=Path, metavar="FILE", help="PSRFITS, SIGPROC or a Zarr store")
    add_setting_options(parser, FormatSettings, SearchSettings)
    parser.set_defaults(handler=_show_info)

    summary = "convert files to Zarr stores, with no search"
    parser = commands.add_parser("convert", help=summary, description=summary)
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="as for `reprocess run`")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="a directory for the stores, or NAME.zarr for one file's store "
        "(default: --scratch if given, else stores)",
    )
    add_setting_options(parser, FormatSettings, ArchiveSettings)
    parser.set_defaults(handler=_run_convert)


def _show_info(args: argparse.Namespace) -> None:
    from reprocess.formats.describe import describe_header
    from reprocess.formats.files import preview_header
    from reprocess.search.dm_plan import build_dm_plan

    settings = parse_settings(args, SearchSettings)
    try:
        header = preview_header(expand_home(args.file), parse_settings(args, FormatSettings))
    except (BadFile, NotSearchData) as error:
        raise ReprocessError(f"{args.file}: {error}") from error
    print(describe_header(header), end="\n\n")
    try:
        print(build_dm_plan(header, settings).describe())
    except ReprocessError as error:
        print(f"It cannot be searched: {error}")


def _run_convert(args: argparse.Namespace) -> int:
    """Prints each store's path. A file that fails does not stop the others."""
    from reprocess.archive.sources import resolve_sources

    settings, archive = parse_settings(args, FormatSettings), parse_settings(args, ArchiveSettings)
    if archive.scratch_limit:
        raise ReprocessError("convert keeps every store, so it cannot apply a --scratch-limit")
    output = check_output(Path(args.output or archive.scratch or "stores"), is_store=True)
    collections = resolve_sources(args.sources, archive, ignore=[output])
    files = (
        (each, entry) for each in collections for entry in each.list_entries() if not entry.is_store
    )
    if single := output.suffix.lower() == ".zarr":
        first = next(files, None)
        if next(files, None):
            raise ReprocessError(f"{output} can hold one file: give a directory as --output")
        files = (each for each in [first] if each)
    converted = failed = 0
    for collection, entry in files:
        store = output if single else output / _build_store_path(collection, entry)
        try:
            _convert_file(collection, entry, store, settings)
        except NotSearchData as error:
            log.info("skipped %s: %s", entry.name, error)
        except (ReprocessError, OSError) as error:
            log.error("failed %s: %s", entry.name, error)
            failed += 1
        else:
            print(store, flush=True)
            converted += 1
    if not (converted or failed):
        raise ReprocessError("found no file of search data to convert")
    return 1 if failed else 0


def _build_store_path(collection: Collection, entry: Entry) -> Path:
    """Mirrors the source's directories. A name that had to be sanitised gets a hash prefix."""
    from reprocess.archive.collection import hash_names, sanitize_name

    parts = f"{collection.name}/{entry.name}.zarr".split("/")
    return Path(
        *(p if sanitize_name(p) == p else f"{hash_names(p)[:6]}_{sanitize_name(p)}" for p in parts)
    )


def _convert_file(
    collection: Collection, entry: Entry, path: Path, settings: FormatSettings
) -> None:
    from reprocess.formats.zarr_store import store

    collection.read_header(entry)  # rejects other file types before any download
    source = f"{collection.location}/{entry.name}"
    earlier = store.read_stamp(path)
    if earlier and earlier.rpartition("\n")[0] != source:
        raise ReprocessError(f"{path} was made from another file: remove it, or change --output")
    stamp = f"{source}\n{entry.stamp}"
    if store.is_current(path, entry.size, stamp, settings):
        return
    check_output(path, is_store=True)
    downloads = (
        store.get_staging_directory(path) / "download"
    )  # an interrupted download resumes here
    file = collection.fetch(entry, downloads)
    try:
        store.convert_to_store(file, path, settings, stamp)
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
