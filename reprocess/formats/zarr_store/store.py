"""The Zarr store: a file's samples, scales and header, in checksummed chunks that xarray opens."""

import re
import shutil
import warnings
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from reprocess.core.atomic import publish
from reprocess.errors import BadFile, NotSearchData, ReprocessError
from reprocess.formats.files import open_observation
from reprocess.formats.fingerprint import ContentDigest
from reprocess.formats.reading.recording import READ_BYTES, Recording, floor_power_of_two
from reprocess.formats.settings import FormatSettings
from reprocess.formats.zarr_store.store_reader import (
    ARRAYS,
    FORMAT_VERSION,
    DamagedStore,
    Store,
    compute_checksum,
    read_attributes,
)

_DEFAULTS = FormatSettings()
_ROW_CHUNK_BYTES = 2**19  # the search reads few rows at a time
_SHARD_CHUNKS = 16  # a shard is written at once, so this sets the memory used
_STORE_MEMBER = re.compile(rf"zarr\.json|({'|'.join(ARRAYS)})(/zarr\.json|/c[.\d]+)?")
_DIMENSIONS = {
    "samples": ("time", "byte"),
    "frequency_mhz": ("channel",),
    "present": ("row",),
    "scale": ("row", "polarisation", "channel"),
    "offset": ("row", "polarisation", "channel"),
    "weight": ("row", "channel"),
    "logged": ("row", "column"),
}


def open_store(path: Path | str, settings: FormatSettings = _DEFAULTS) -> Store:
    """A store as an `Observation`. Reading a corrupt chunk raises `DamagedStore`."""
    return Store(Path(path), settings)


def convert_to_store(
    source_path: Path | str,
    store_path: Path | str,
    settings: FormatSettings = _DEFAULTS,
    stamp: str | None = None,
) -> None:
    """Write the store atomically, unless a valid one of the unchanged source exists.

    `stamp` identifies the source's version where its path and times cannot, as for a download.
    """
    source, target = Path(source_path), Path(store_path).resolve()
    if source.is_dir():
        raise ReprocessError(f"{source} is a directory: only a file can be converted")
    status = source.stat()
    stamp = stamp or f"{source.resolve()} {status.st_mtime_ns} {status.st_ctime_ns}"
    origin = {"name": source.name, "size": status.st_size, "stamp": stamp} | asdict(settings)
    is_target_current = partial(is_current, target, status.st_size, stamp, settings)
    if is_target_current():
        return
    staging = get_staging_directory(target)
    attempt = staging / uuid4().hex
    try:
        attempt.mkdir(parents=True)
        _write_store(open_observation(source, settings, scratch=attempt), attempt / "new", origin)
        if target.exists() and not is_target_current():
            target.rename(attempt / "old")
        publish(attempt / "new", target)
    except Exception:
        if not is_target_current():  # another process may have finished, and removed `staging`
            raise
    finally:
        shutil.rmtree(attempt, ignore_errors=True)
        with suppress(OSError):
            staging.rmdir()
    shutil.rmtree(staging, ignore_errors=True)  # with the files of killed attempts


def get_staging_directory(store_path: Path) -> Path:
    """Where a store is written. It is hidden, so that listings omit incomplete stores."""
    return store_path.with_name(f".{store_path.name}.partial")


def read_stamp(path: Path) -> str:
    """The stamp of the store at `path`; empty if there is no readable store."""
    try:
        return read_attributes(path)["origin"]["stamp"]
    except (BadFile, NotSearchData):
        return ""


def is_current(target: Path, size: int, stamp: str, settings: FormatSettings) -> bool:
    """Whether the store can be reused. Raises ReprocessError if `target` is something else."""
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return False
    not_a_store = ReprocessError(f"{target} exists and is not a store: it is left as it is")
    members = (each.relative_to(target).as_posix() for each in target.rglob("*"))
    if not target.is_dir() or not all(map(_STORE_MEMBER.fullmatch, members)):
        raise not_a_store
    try:
        origin = asdict(_DEFAULTS) | read_attributes(target)["origin"]
    except DamagedStore:
        return False
    except NotSearchData:
        raise not_a_store from None
    if not origin.items() >= ({"size": size, "stamp": stamp} | asdict(settings)).items():
        return False
    try:
        store = Store(target, settings)
        store.verify_checksums()
    except DamagedStore:
        return False
    return not store.is_outdated


def _write_store(recording: Recording, path: Path, origin: dict[str, Any]) -> None:
    header, rows = recording.header, recording.rows
    digest = ContentDigest(header)
    group = zarr.create_group(path, zarr_format=3)
    fields = asdict(header)
    freqs_mhz = fields.pop("freqs_mhz")
    _create_array(group, "frequency_mhz", freqs_mhz, header.nchan, header.nchan)[:] = freqs_mhz
    chunk = floor_power_of_two(READ_BYTES // header.sample_bytes)
    samples = _create_array(group, "samples", recording.read_packed(0, 1), header.n_samples, chunk)
    for start in range(0, header.n_samples, samples.shards[0]):
        count = min(samples.shards[0], header.n_samples - start)
        samples[start : start + count] = packed = recording.read_packed(start, count)
        digest.add_samples(packed)
        del packed  # before the next shard is read
    if rows:
        _write_rows(recording, -(-header.n_samples // rows.samples), group, digest)
    attributes = {
        "reprocess_format": FORMAT_VERSION,
        "coordinates": "frequency_mhz",
        "header": fields,
        "original": recording.original,
        "origin": origin | {"digest": digest.hexdigest()},
        "rows": rows and asdict(rows),
        "plain": digest.has_unit_scaling and not (rows and rows.zero_offset),
    }
    group.update_attributes(attributes | {"checksum": compute_checksum(attributes)})
    # xarray warns about a store that is not consolidated, and Zarr about one that is.
    warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
    zarr.consolidate_metadata(group.store)


def _write_rows(
    recording: Recording, row_count: int, group: zarr.Group, digest: ContentDigest
) -> None:
    first_row = recording.read_rows(0, 1)
    chunk = floor_power_of_two(_ROW_CHUNK_BYTES // max(each.nbytes for each in first_row.values()))
    arrays = {
        name: _create_array(group, name, each, row_count, chunk) for name, each in first_row.items()
    }
    step = chunk * _SHARD_CHUNKS
    for first in range(0, row_count, step):
        values = recording.read_rows(first, min(step, row_count - first))
        digest.add_rows(values)
        for name, array in arrays.items():
            array[first : first + step] = values[name]


def _create_array(group: zarr.Group, name: str, like: np.ndarray, length: int, chunk: int) -> Any:
    chunk = min(chunk, length)
    shard = chunk * min(_SHARD_CHUNKS, -(-length // chunk))
    other_axes = tuple(max(size, 1) for size in like.shape[1:])
    # Samples are noise and do not compress, while scales are often constant.
    compressors = [] if name == "samples" else [ZstdCodec(level=1)]
    return group.create_array(
        name,
        shape=(length, *like.shape[1:]),
        dtype=like.dtype,
        chunks=(chunk, *other_axes),
        shards=(shard, *other_axes),
        compressors=[*compressors, Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},  # no directory for each shard
        dimension_names=_DIMENSIONS[name],
        config={"write_empty_chunks": True},
    )
