"""Put samples where workers can read them, and find the samples of stored results."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from reprocess.archive.directory import build_entry
from reprocess.archive.scratch import Scratch, estimate_scratch_bytes, get_download_directory
from reprocess.errors import ReprocessError
from reprocess.formats.fingerprint import compute_digest
from reprocess.formats.settings import FormatSettings
from reprocess.formats.zarr_store.store import is_current, open_store
from reprocess.pipeline.work import (
    InputFile,
    PlannedFile,
    PlannedPointing,
    Row,
    build_failure_row,
    raise_if_disk_full,
)


def reserve_scratch(work: PlannedPointing, scratch: Scratch) -> list[Path] | None:
    """The stores of all the pointing's beams, now pinned; None if there is no room yet."""
    new_bytes = {
        scratch.get_store_path(f.collection, f.entry): estimate_scratch_bytes(f.collection, f.entry)
        for f in work.files
        if not f.entry.is_store
    }
    existing = [Path(row["store"]) for row in work.stored_rows if row["store"]]
    return [*new_bytes, *existing] if scratch.reserve(new_bytes, existing) else None


def prepare_input(file: PlannedFile, scratch: Scratch, settings: FormatSettings) -> InputFile | Row:
    """The worker's input, or the row of a failure. Compute nodes often cannot download."""
    collection, entry, row = file.collection, file.entry, file.row
    store = scratch.get_store_path(collection, entry)
    prepared = InputFile(row, store, pointing=file.pointing)
    if local_path := collection.get_local_path(entry):
        return replace(prepared, source=None if entry.is_store else local_path)
    directory, start = get_download_directory(store), time.perf_counter()
    try:
        if is_current(store, entry.size, format_download_stamp(row), settings):
            return prepared
        source = collection.fetch(entry, directory)
    except Exception as error:
        raise_if_disk_full(error, scratch.directory)
        return build_failure_row(row, error)
    row = row | {"fetch_s": time.perf_counter() - start}
    return replace(prepared, row=row, source=source, download=directory)


def format_download_stamp(row: Row) -> str:
    """Identifies a version of a remote file, which the download's own timestamps do not."""
    return f"remote {row['stamp']}"


def is_at_recorded_path(row: Row) -> bool:
    """Whether `row["path"]` holds the file, with the recorded size and stamp."""
    with suppress(OSError):
        entry = row["path"] and build_entry(Path(row["path"]))
        return bool(entry) and (entry.size, entry.stamp) == (row["size_bytes"], row["stamp"])
    return False


def find_samples(row: Row) -> Path | None:
    """The Zarr store, or else the raw file, that still holds the samples of a searched file."""
    if row["store"]:
        with suppress(ReprocessError):
            store = open_store(row["store"])
            # Another file may have been converted to that path since.
            if not row["content_hash"] or compute_digest(store) == row["content_hash"]:
                return Path(row["store"])
    return Path(row["path"]) if is_at_recorded_path(row) else None
