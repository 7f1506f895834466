"""The rule for every output option: a command may replace only an earlier export or figure."""

import codecs
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from reprocess.core.settings_parser import expand_home
from reprocess.errors import ReprocessError

EXTRACT_MARK = "written by reprocess extract"  # near the start of each of its files
# Entries of a catalogue's directory that belong to it. Users may keep exports beside them.
_STORAGE_NAME = re.compile(r"catalog\.json|parts|runs|labels|flags|burst_fits|zarr|logs|\..+")
_HEAD_BYTES = 65536  # longer than the text header of any raw data format
_REPLACEABLE_MAGIC = (b"\x89PNG", b"%PDF", b"PAR1")
_MODEL_MAGIC = b"PK\x03\x04"  # .npz
# An exported table has only the mandatory cards, of 80 bytes each, in its primary header.
_FITS_EXPORT = re.compile(rb"SIMPLE .{73}BITPIX .{73}NAXIS .{74}EXTEND .{73}END ")
_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH

type Inputs = Iterable[str | os.PathLike[str] | None]


def check_output(
    path: Path,
    inputs: Inputs = (),
    *,
    is_directory: bool = False,
    is_store: bool = False,
    is_extract: bool = False,
) -> Path:
    """Return `path` with `~` expanded, or raise ReprocessError if writing it could destroy data.

    `inputs` are the files and catalogues that the command reads. With `is_store`, the
    command writes Zarr stores, so `path` may be one. With `is_extract`, it may be an earlier
    output of `reprocess extract`.
    """
    path = expand_home(path)
    input_paths = [os.path.expanduser(each) for each in inputs if each]  # noqa: PTH111
    reason = _check_location(path, input_paths, is_store) or _check_existing(
        path, input_paths, is_directory or is_store, is_extract
    )
    if reason:
        raise ReprocessError(f"cannot write to {path}: {reason}. Choose another output path")
    return path


def _check_location(path: Path, inputs: list[str], is_store: bool) -> str | None:
    resolved = path.resolve()
    # Either the path as given or its target may lie in a catalogue.
    for variant in (resolved, Path(os.path.abspath(path))):  # noqa: PTH100
        for entry in (variant, *variant.parents):
            if _is_storage(entry):
                return f"it is part of the storage of the catalogue {entry.parent}"
            if (entry / "zarr.json").exists() and not (is_store and entry == variant):
                return f"it is part of the Zarr store {entry}"
    # A catalogue's storage may itself be a symlink to another disk.
    for catalog in map(Path, filter(os.path.isdir, inputs)):
        for entry in filter(_is_storage, catalog.iterdir()):
            if resolved.is_relative_to(entry.resolve()):
                return f"it is part of the storage of the catalogue {catalog}"
    return None


def _is_storage(entry: Path) -> bool:
    return bool(_STORAGE_NAME.fullmatch(entry.name)) and (entry.parent / "catalog.json").exists()


def _check_existing(
    path: Path, inputs: list[str], is_directory: bool, is_extract: bool
) -> str | None:
    resolved = path.resolve()
    existing = next(each for each in (path, resolved, *resolved.parents) if each.exists())
    # The mode bits count too, because os.access lets root write anything.
    if not (existing.stat().st_mode & _WRITE_BITS and os.access(existing, os.W_OK)):
        return f"{existing} is read-only"
    if is_directory or not path.exists():
        return None if existing.is_dir() else f"{existing} is not a directory"
    if path.is_fifo() or path.is_char_device():
        return None
    if not path.is_file():
        return "it is not a regular file"
    if any(map(path.samefile, filter(os.path.exists, inputs))):
        return "it is an input of this command"
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return None if is_extract and EXTRACT_MARK.encode() in head else _check_content(head)


def _check_content(head: bytes) -> str | None:
    if head.startswith(_MODEL_MAGIC):
        # A catalogue anywhere may be bound to its weights, which cannot be trained again exactly.
        return "it holds a model, which a catalogue may need, or another ZIP archive"
    if head.startswith(b"SIMPLE "):
        is_replaceable = bool(_FITS_EXPORT.match(head)) and b"'SUBINT" not in head
    else:
        is_replaceable = head.startswith(_REPLACEABLE_MAGIC) or _is_text(head)
    return None if is_replaceable else "it holds raw data or other binary content, not an export"


def _is_text(head: bytes) -> bool:
    try:
        return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
