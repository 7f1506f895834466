"""A catalogue's directory structure, its `catalog.json`, and its staging area."""

import errno
import hashlib
import json
import os
import re
import secrets
import shutil
import socket
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reprocess.core.atomic import publish
from reprocess.core.settings_parser import expand_home
from reprocess.errors import ReprocessError

FORMAT_VERSION = 2
DESCRIPTION = "catalog.json"
PICTURES = "pictures.arrow"
_STAGING = ".staging"
_PART_NAME = re.compile(r"\d{13}-[0-9a-f]{8}")  # milliseconds since 1970, and a random suffix
_MAX_READABLE_NAME_CHARS = 60  # well below any file system's limit
_ABANDONED_AFTER_S = 86400  # a live run touches its staging directory far more often
# About 1 s in all, which outlasts a burst of merges by other processes.
_MAX_RETRIES = 19
_RETRY_BACKOFF_S = 0.005

type PathLike = str | os.PathLike[str]


class DamagedPartError(ReprocessError):
    """A part's files are missing, unreadable or different from what was written."""

    def __init__(self, part: Path, cause: object) -> None:
        super().__init__(part, str(cause))

    def __str__(self) -> str:
        return (
            "{} is damaged ({}). Restore that directory from a backup, or move it out of the "
            "catalogue and repeat the run, which searches its files again"
        ).format(*self.args)


def retry_read[T](
    read: Callable[..., T], *args: Any, codes: Container[int] = (errno.ENOENT, errno.ESTALE)
) -> T:
    """Call `read`, and again if a writer replaced a file under it. NFS reports that as ESTALE.

    This is a loop because importing a retry library would slow every query.
    """
    for attempt in range(_MAX_RETRIES):
        try:
            return read(*args)
        except OSError as error:
            if error.errno not in codes:
                raise
            time.sleep(_RETRY_BACKOFF_S * attempt)
    try:
        return read(*args)
    except FileNotFoundError as error:
        file = Path(error.filename or "")
        if _PART_NAME.fullmatch(file.parent.name) and file.parent.exists():
            raise DamagedPartError(file.parent, f"{file.name} is missing") from None
        raise


def get_absolute_path(path: PathLike) -> Path:
    return expand_home(Path(path)).absolute()


def is_catalog(path: PathLike) -> bool:
    """Whether `path` holds a catalogue."""
    return (get_absolute_path(path) / DESCRIPTION).exists()


def read_description(path: PathLike) -> dict[str, Any]:
    """The contents of `catalog.json`. Refuses a format newer than FORMAT_VERSION."""
    file = get_absolute_path(path) / DESCRIPTION
    try:
        text = retry_read(file.read_text, "utf-8-sig", codes=[errno.ESTALE])
        description: dict[str, Any] = json.loads(text)
        version = int(description["format_version"])
    except FileNotFoundError, NotADirectoryError:
        raise ReprocessError(
            f"no catalogue in {path}: name one with --catalog, or make one with `reprocess run`"
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise ReprocessError(f"{file} is damaged: {error}") from None
    if version > FORMAT_VERSION:
        raise ReprocessError(
            f"{path} is in catalogue format {version}, and this version of reprocess reads "
            f"up to {FORMAT_VERSION}: upgrade reprocess"
        )
    if missing := {"settings", "unfinished"} - description.keys():
        raise ReprocessError(f"{file} is damaged: it lacks {' and '.join(sorted(missing))}")
    return description


def update_description(root: Path, **changes: Any) -> None:
    """Set keys of `catalog.json`, creating it if necessary, and stamp it with FORMAT_VERSION."""
    current = read_description(root) if is_catalog(root) else {"unfinished": None}
    description = current | changes | {"format_version": FORMAT_VERSION}
    with create_staging_directory(root) as directory:
        staged = directory / "description"
        staged.write_text(json.dumps(description, indent=2, default=str) + "\n", "utf-8")
        publish(staged, root / DESCRIPTION)


def get_catalog_root(path: PathLike) -> Path:
    """The root directory of a catalogue that this version can read."""
    read_description(path)
    return get_absolute_path(path)


def get_collection_directory(root: Path, collection: str) -> Path:
    """The hash separates names that differ only in case or in characters that a path omits."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", collection).strip("-")[-_MAX_READABLE_NAME_CHARS:]
    digest = hashlib.sha256(collection.encode()).hexdigest()[:8]
    return root / "parts" / f"{readable or 'collection'}-{digest}"


def list_collection_directories(root: Path) -> list[Path]:
    return sorted((root / "parts").glob("*/"))


def list_run_files(root: Path) -> list[Path]:
    return sorted((root / "runs").glob("[!.]*.parquet"))


def list_parts(directory: Path) -> list[Path]:
    """A collection's parts, oldest first.

    One listing can miss both a new part and those that it replaces, so list until two agree.
    """
    previous = None
    while True:
        try:
            listing = retry_read(os.listdir, directory, codes=[errno.ESTALE])
        except FileNotFoundError:
            return []
        names = sorted(filter(_PART_NAME.fullmatch, listing))
        if names == previous:
            return [directory / name for name in names]
        previous = names


def generate_part_name(directory: Path) -> str:
    """A name that sorts after every part in `directory`, even if the local clock is behind."""
    latest_ms = max((int(part.name.split("-")[0]) for part in list_parts(directory)), default=0)
    return f"{max(time.time_ns() // 10**6, latest_ms + 1):013d}-{secrets.token_hex(4)}"


def publish_part(staged: Path, directory: Path) -> None:
    publish(staged, directory / generate_part_name(directory))


@contextmanager
def translate_write_errors(root: Path) -> Iterator[None]:
    """Explain what a full or read-only disk means for the catalogue."""
    try:
        yield
    except OSError as error:
        raise ReprocessError(
            f"cannot write to the catalogue in {root}: {error}. "
            "What was committed is safe, and the same command resumes"
        ) from error


@contextmanager
def create_staging_directory(root: Path) -> Iterator[Path]:
    """A private directory on the catalogue's file system, which readers ignore."""
    directory = root / _STAGING / f"{socket.gethostname()}.{os.getpid()}.{secrets.token_hex(4)}"
    directory.mkdir(parents=True)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_directory(root: Path, directory: Path) -> None:
    """Delete `directory` atomically, unless another process has already done so."""
    renamed = root / _STAGING / f"removed.{secrets.token_hex(8)}"
    renamed.parent.mkdir(exist_ok=True)
    with suppress(FileNotFoundError):
        retry_read(directory.rename, renamed, codes=[errno.ESTALE])
        shutil.rmtree(renamed, ignore_errors=True)


def clear_staging(root: Path) -> None:
    """Delete the staging directories of killed processes."""
    for directory in (root / _STAGING).glob("*/"):
        with suppress(FileNotFoundError):
            if retry_read(_is_abandoned, directory, codes=[errno.ESTALE]):
                remove_directory(root, directory)


def _is_abandoned(directory: Path) -> bool:
    if directory.name.startswith("removed."):
        return True
    host, _, pid = directory.name.rpartition(".")[0].rpartition(".")
    if host == socket.gethostname():
        try:
            os.kill(int(pid), 0)  # signal 0 only tests whether the process exists
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return time.time() - directory.stat().st_mtime > _ABANDONED_AFTER_S
