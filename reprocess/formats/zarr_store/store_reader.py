"""Read a Zarr store in slices of any size. Missing data is an error, never zeros."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from reprocess.core.header import Header
from reprocess.errors import BadFile, NotSearchData
from reprocess.formats.fingerprint import compute_fingerprint
from reprocess.formats.reading import limits
from reprocess.formats.reading.recording import Recording, RowLayout
from reprocess.formats.reading.reference_dm import extend_by_sweep, restore_delays
from reprocess.formats.reading.sample_format import apply_overrides, infer_sample_format
from reprocess.formats.settings import FormatSettings

FORMAT_VERSION = 2
ROW_ARRAYS = ("present", "scale", "offset", "weight", "logged")
ARRAYS = ("samples", "frequency_mhz", *ROW_ARRAYS)
_CACHED_CHUNKS = 16  # of each array
# A store of format 1 is outdated if today's readers give another value for one of these.
_REINTERPRETED_FIELDS = (
    "signed",
    "intensity_pols",
    "reference_dm",
    "ra_deg",
    "dec_deg",
    "scan_positions",
    "telescope",
    "backend",
)


class DamagedStore(BadFile):
    """Converting the source again repairs the store."""


class Store(Recording):
    is_outdated = False  # of format 1, with attributes that misdescribe its source
    _holds_aligned_samples = False  # of format 1, with the delays of refdm not restored

    def __init__(self, path: Path, settings: FormatSettings) -> None:
        with _translate_errors(path):
            attributes = read_attributes(path)
            self.original, self.has_unit_scaling = attributes["original"], attributes["plain"]
            self.stored_digest = attributes["origin"].get("digest", "")
            if rows := attributes["rows"]:
                self.rows = RowLayout(rows["samples"], rows["zero_offset"], tuple(rows["logged"]))
            group = zarr.open_group(_StrictStore(path, read_only=True), mode="r", zarr_format=3)
            names = ARRAYS if rows else ARRAYS[:2]
            self._arrays = {name: _CachedArray(path, group[name]) for name in names}
            fields = {name: _to_tuples(value) for name, value in attributes["header"].items()}
            self.header = Header(freqs_mhz=self._read_array("frequency_mhz"), **fields)
            limits.check_header(self.header)
            if self._arrays["samples"].shape != (self.header.n_samples, self.header.sample_bytes):
                raise ValueError("the shape of `samples` does not match the header")
            if attributes["reprocess_format"] == 1:
                self._upgrade_format_1()
        header = apply_overrides(self.header, settings)
        is_repacked = header.sample_bits % 8 or header.reference_dm
        if is_repacked and header.msb_first != self.header.msb_first:
            raise BadFile(f"convert the source of {path} again with --bit-order {header.bit_order}")
        self.header = header

    def read_packed(self, start: int, count: int) -> np.ndarray:
        if self._holds_aligned_samples:
            return restore_delays(self._arrays["samples"].read, self.header, start, count)
        return self._arrays["samples"].read(start, count)

    def read_rows(self, first: int, count: int) -> dict[str, np.ndarray]:
        return {name: self._arrays[name].read(first, count) for name in ROW_ARRAYS}

    def verify_checksums(self) -> None:
        for array in self._arrays.values():
            for start in range(0, array.shape[0], array.chunk_length):
                array.read(start, 1)

    def _read_array(self, name: str) -> np.ndarray:
        return self._arrays[name].read(0, self._arrays[name].shape[0])

    def _upgrade_format_1(self) -> None:
        from reprocess.formats.zarr_store.store_upgrade import (
            reparse_original_header,  # imports astropy
        )

        stored_header, stored_rows = self.header, self.rows
        reparse_original_header(self, self._read_array("logged") if self.rows else None)
        fingerprint = compute_fingerprint(self.header, self._read_recorded)
        self.header = extend_by_sweep(replace(self.header, fingerprint=fingerprint))
        self._holds_aligned_samples = bool(self.header.reference_dm)
        if self.header.nbits > 1:  # format 1 already decided the bit order
            self.header = infer_sample_format(self)
        self.is_outdated = self.rows != stored_rows or any(
            getattr(self.header, name) != getattr(stored_header, name)
            for name in _REINTERPRETED_FIELDS
        )

    def _read_recorded(self, start: int, count: int) -> np.ndarray:
        """Packed samples, counted as if no row were dropped; fewer at the end."""
        indices = np.arange(start, start + count)
        if self.rows and not self.has_unit_scaling:
            slots, size = np.flatnonzero(self._read_array("present")), self.rows.samples
            rows, offsets = np.divmod(indices[indices < len(slots) * size], size)
            indices = slots[rows] * size + offsets
        indices = indices[indices < self.header.n_samples]
        return np.concatenate(
            [self.read_packed(0, 0), *(self.read_packed(i, 1) for i in indices.tolist())]
        )


class _CachedArray:
    """Slices along an array's first axis. Each call into Zarr costs as much as a whole chunk."""

    def __init__(self, path: Path, array: Any) -> None:
        self.shape, self.chunk_length = array.shape, array.chunks[0]
        self._empty = np.empty((0, *array.shape[1:]), array.dtype)
        # Not a bound method: that cycle would keep the chunks until the next garbage collection.
        self._load_chunk = lru_cache(_CACHED_CHUNKS)(partial(_load_chunk, path, array))

    def read(self, start: int, count: int) -> np.ndarray:
        if not count:
            return self._empty
        length = self.chunk_length
        parts = [
            self._load_chunk(first // length)[max(start - first, 0) : start + count - first]
            for first in range(start - start % length, start + count, length)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _load_chunk(path: Path, array: Any, index: int) -> np.ndarray:
    with _translate_errors(path):
        return np.ascontiguousarray(array[index * array.chunks[0] : (index + 1) * array.chunks[0]])


class _StrictStore(LocalStore):
    """Zarr reads a missing shard as zeros. Every shard is written, so a missing one is damage."""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        data = await super().get(key, *args, **kwargs)
        if "/c." in key and not data:
            raise ValueError(f"{key} is missing or truncated")
        return data


def compute_checksum(attributes: dict[str, Any]) -> int:
    """Zarr's own checksums cover the chunks, but not the attributes."""
    values = [attributes[name] for name in ("header", "original", "origin", "rows", "plain")]
    return zlib.crc32(json.dumps(values, sort_keys=True).encode())


def read_attributes(path: Path) -> dict[str, Any]:
    """A store's validated attributes."""
    with _translate_errors(path):
        if not any((path / name).exists() for name in ("zarr.json", "samples")):
            raise NotSearchData("a directory that is not a Zarr store")
        attributes = json.loads((path / "zarr.json").read_bytes())["attributes"]
        if "reprocess_format" not in attributes:
            raise NotSearchData("a Zarr store that `reprocess convert` did not write")
        if (version := attributes["reprocess_format"]) > FORMAT_VERSION:
            raise BadFile(
                f"{path} has format version {version}, and this release reads "
                f"up to {FORMAT_VERSION}: upgrade reprocess"
            )
        if attributes["checksum"] != compute_checksum(attributes):
            raise ValueError("its attributes do not match their checksum")
        return attributes


def _to_tuples(value: Any) -> Any:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Raise DamagedStore for each exception with which Zarr and its codecs report damage."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise DamagedStore(f"the store {path} is damaged ({error}): convert it again") from error
