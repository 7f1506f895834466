"""The `reprocess` command."""

import argparse
import importlib
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import reprocess.cli
from reprocess.core.redaction import redact
from reprocess.errors import ReprocessError


class RedactingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact(message))


class RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        with _log_to_stderr():
            status = args.handler(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (ReprocessError, OSError) as error:
        print(redact(f"reprocess: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def build_parser() -> argparse.ArgumentParser:
    """Every module of this package that has a `register` function adds its commands."""
    parser = RedactingParser(prog="reprocess", description=reprocess.__doc__)
    parser.add_argument("--version", action="version", version=reprocess.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    names = [module.name for module in pkgutil.iter_modules(reprocess.cli.__path__)]
    for name in sorted(names, key=lambda name: name != "run"):
        module = importlib.import_module(f"reprocess.cli.{name}")
        if hasattr(module, "register"):
            module.register(commands)
    return parser


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    log = logging.getLogger("reprocess")
    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers, log.propagate = [], True
