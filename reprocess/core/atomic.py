"""Atomic, durable writes: a file or directory appears complete or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a private path at which to create a file or directory, which then replaces `path`."""
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as directory:
        staged = Path(directory, "staged")
        yield staged
        if staged.is_dir() and path.is_dir():  # a rename cannot replace a non-empty directory
            path.rename(Path(directory, "replaced"))
        publish(staged, path)


def publish(staged: Path, target: Path) -> None:
    """Flush the file or directory `staged` to disk, and rename it to `target`."""
    for path in (*staged.rglob("*"), staged):
        flush_to_disk(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    staged.replace(target)
    flush_to_disk(target.parent)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
