"""CRC-32C checksums of stored files and JSON records.

A file has one checksum per block, so that a reader verifies only the bytes that it uses.
"""

import io
import json
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from google_crc32c import value as crc32c

MANIFEST = "checksums.json"
# Part of the format. A query on accepted rows reads about this much from each end of a file.
BLOCK_BYTES = 2**16
_DIGEST_CHARS = 8
_RECORD_PREFIX = b'{"checksum": "%08x", '


class ChecksumError(ValueError):
    """Stored bytes differ from those that were written."""


def encode_record(record: Mapping[str, Any]) -> bytes:
    """`record` as one line of JSON, whose first key holds the checksum of the bytes after it."""
    body = json.dumps(record).encode()[1:]
    return _RECORD_PREFIX % crc32c(body) + body


def decode_record(line: bytes) -> dict[str, Any]:
    body = line[len(_RECORD_PREFIX % 0) :]
    if line != _RECORD_PREFIX % crc32c(body) + body:
        raise ChecksumError("a JSON record fails its checksum")
    record: dict[str, Any] = json.loads(b"{" + body)
    return record


def compute_checksums(file: Path) -> dict[str, Any]:
    """The file's entry in a manifest."""
    with file.open("rb") as source:
        blocks = iter(partial(source.read, BLOCK_BYTES), b"")
        return {
            "crc32c": "".join(f"{crc32c(block):08x}" for block in blocks),
            "size": source.tell(),
        }


class VerifiedFile(io.RawIOBase):
    """A read-only file whose reads raise ChecksumError instead of returning damaged bytes."""

    def __init__(self, path: Path, checksums: Mapping[str, Any]) -> None:
        """`checksums` is the result of `compute_checksums`."""
        self._name, self._digests, self._size = path.name, checksums["crc32c"], checksums["size"]
        self._position = 0
        self._descriptor = os.open(path, os.O_RDONLY)
        if (size := os.fstat(self._descriptor).st_size) != self._size:
            raise ChecksumError(f"{path.name} has {size} bytes instead of {self._size}")

    def verify_ranges(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Verify each (offset, byte count)."""
        for index in sorted({index for r in ranges for index in self._get_block_indices(*r)}):
            self._read_block(index)

    def read(self, size: int = -1) -> bytes:
        size = self._size if size < 0 else size
        blocks = b"".join(map(self._read_block, self._get_block_indices(self._position, size)))
        start = self._position % BLOCK_BYTES
        data = blocks[start : start + size]
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        if not self.closed and hasattr(self, "_descriptor"):
            os.close(self._descriptor)
        super().close()

    def _get_block_indices(self, offset: int, size: int) -> range:
        return range(offset // BLOCK_BYTES, -(-min(offset + size, self._size) // BLOCK_BYTES))

    def _read_block(self, index: int) -> bytes:
        block = os.pread(self._descriptor, BLOCK_BYTES, index * BLOCK_BYTES)
        if not self._digests.startswith(f"{crc32c(block):08x}", index * _DIGEST_CHARS):
            raise ChecksumError(f"{self._name} fails its checksum in block {index}")
        return block


def read_manifest(file: Path) -> dict[str, Any] | None:
    """{"files": {name: checksums}, ...}, or None if there is no manifest, as in format 1."""
    try:
        return decode_record(file.read_bytes())
    except FileNotFoundError:
        return None


def get_run_manifest_path(run_file: Path) -> Path:
    return run_file.with_suffix(f".{MANIFEST}")
