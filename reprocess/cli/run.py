"""`reprocess run` and `reprocess profile`."""

import argparse
import os
from contextlib import suppress
from pathlib import Path
from types import FrameType

from reprocess.cli.options import add_setting_options
from reprocess.core.redaction import redact
from reprocess.pipeline.cluster import DATA_DIRECTORY, PROFILE_NAMES
from reprocess.pipeline.cluster.interrupts import install_stop_handler
from reprocess.pipeline.settings import SETTING_GROUPS, SETTING_NAMES


def register(commands: argparse._SubParsersAction) -> None:
    description = "search for bursts, and add them to a catalogue; the same command resumes"
    parser = commands.add_parser(
        "run", help=description, description=description, usage="%(prog)s SOURCE... [options]"
    )
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a file, directory, Zarr store, collection, pattern, @list.txt, all, or SIM-DEMO",
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE.toml",
        help="any of the settings below; options override it",
    )
    add_setting_options(parser, *SETTING_GROUPS.values())
    parser.set_defaults(handler=run_search)

    description = "print a bundled cluster profile, or the driver's job script, to save and edit"
    parser = commands.add_parser("profile", help=description, description=description)
    parser.add_argument("name", choices=[*PROFILE_NAMES, "driver"])
    parser.set_defaults(handler=print_profile)


def print_profile(args: argparse.Namespace) -> None:
    (path,) = DATA_DIRECTORY.glob(f"{args.name}.*")
    print(path.read_text(encoding="utf-8"), end="")


def run_search(args: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(args).items() if name in SETTING_NAMES}
    with install_stop_handler(_exit_on_signal):
        from reprocess.pipeline.job import run

        result = run(*args.sources, config=args.config, **options)
    print(redact(str(result)))
    return 0 if result.ok else 1


def _exit_on_signal(number: int, _: FrameType | None) -> None:
    """A run forwards a signal only after it has stopped its workers, so no clean-up remains.

    An exception could be lost in a destructor, or turned into another by an import.
    """
    with suppress(OSError):  # Ctrl-C also terminates a `tee` that reads stderr
        os.write(2, b"Stopped. What was committed is safe: the same command resumes.\n")
    os._exit(128 + number)
