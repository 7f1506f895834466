"""`reprocess extract`."""

import argparse
from pathlib import Path

from reprocess.archive.collection import sanitize_name
from reprocess.catalog.outputs import check_output
from reprocess.cli.catalog_options import add_command
from reprocess.cli.plot import add_sample_options
from reprocess.core.settings_parser import expand_home
from reprocess.errors import ReprocessError

_FORMATS = ("fil", "sf", "h5", "npz")
_SUFFIXES = {f".{name}": name for name in _FORMATS} | {".fits": "sf", ".hdf5": "h5"}


def register(commands: argparse._SubParsersAction) -> None:
    summary = "write the data around candidates, for other programs"
    parser = add_command(commands, "extract", summary, _run_extract)
    add = parser.add_argument
    add("ids", nargs="+", metavar="CANDIDATE_ID", help="as `reprocess query` lists them")
    add(
        "-o",
        "--output",
        default=".",
        metavar="PATH",
        help="NAME.fil (SIGPROC), NAME.sf (PSRFITS), NAME.h5 (FETCH), NAME.npz (fitburst), "
        "or a directory (default: the current one)",
    )
    add("--format", choices=_FORMATS, help="of the files in a directory (default: fil)")
    add("--bits", type=int, choices=(8, 32), help="total intensity (default: as recorded)")
    add_sample_options(parser)


def _run_extract(args: argparse.Namespace) -> None:
    from reprocess.analysis.raw_data.burst import open_burst
    from reprocess.analysis.raw_data.extract import write_extract
    from reprocess.analysis.raw_data.waterfall import WaterfallOptions
    from reprocess.catalog.query.api import query_records
    from reprocess.catalog.query.sql import quote_literal
    from reprocess.catalog.storage.lookup import find_candidate

    window_s, all_beams = WaterfallOptions(window_s=args.window).window_s, bool(args.all_beams)
    output, file_format, is_directory = _parse_output(args)
    rows = [find_candidate(args.catalog, name) for name in dict.fromkeys(args.ids)]
    for row in rows:
        bursts = open_burst(
            args.catalog, row, all_beams=all_beams, window_s=window_s, archive=args.archive
        )
        # The searched files may be extracts themselves.
        sql = f"SELECT path FROM files WHERE pointing = {quote_literal(row['pointing'])}"
        inputs = [args.catalog, *(file["path"] for file in query_records(args.catalog, sql))]
        numbers = [burst.header.beam for burst in bursts]
        if None in numbers or len(set(numbers)) < len(numbers):
            numbers = list(range(1, len(bursts) + 1))
        for number, burst in zip(numbers, bursts, strict=True):
            name = sanitize_name(row["candidate_id"]) + f"-beam{number:02}" * all_beams
            path = output / f"{name}.{file_format}" if is_directory else output
            check_output(path, inputs, is_extract=True)
            write_extract(path, file_format, burst, name, window_s, args.bits)
            print(path, flush=True)


def _parse_output(args: argparse.Namespace) -> tuple[Path, str, bool]:
    """The path, the format, and whether the path is a directory."""
    output = expand_home(Path(args.output))
    suffix = output.suffix.lower()
    is_directory = output.is_dir() or args.output.endswith("/")
    is_directory |= suffix not in _SUFFIXES and not suffix[1:].isalpha()
    file_format = (args.format or "fil") if is_directory else _SUFFIXES.get(suffix)
    if file_format is None or args.format not in (None, file_format):
        endings = f".{args.format}" if args.format else ".fil, .sf, .h5 or .npz"
        raise ReprocessError(f"end --output in {endings}, or in / for a directory, not {suffix}")
    if not is_directory and (args.all_beams or len(set(args.ids)) > 1):
        raise ReprocessError("several candidates or --all-beams need a directory as --output")
    if args.bits and file_format in ("h5", "npz"):
        raise ReprocessError(f"--bits is for .fil and .sf: .{file_format} holds floats")
    if args.window and file_format == "h5":
        raise ReprocessError("--window does not apply to .h5: FETCH needs 256 bins of half a width")
    return output, file_format, is_directory
