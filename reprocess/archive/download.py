"""Ranged reads and resumable downloads, shared by the portal and fsspec URLs."""

import hashlib
import io
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

from reprocess.archive.collection import Collection, Entry, hash_names, sanitize_name
from reprocess.core.redaction import redact
from reprocess.errors import BadFile

_MD5 = partial(hashlib.md5, usedforsecurity=False)
_DOWNLOAD_ATTEMPTS = 2  # a checksum mismatch may come from an earlier run's partial file


def strip_secrets(url: str) -> str:
    """`url` without its user info and query string, so that a new token is the same location."""
    return redact(url).replace("://***@", "://").replace("?***", "")


class RemoteCollection(Collection):
    @abstractmethod
    def _stream(self, entry: Entry, start: int, end: int) -> Iterator[bytes]:
        """Yield exactly bytes `start` to `end`, or raise Unavailable."""

    def _get_md5(self, entry: Entry) -> str | None:
        return None

    def open(self, entry: Entry) -> BinaryIO:
        return cast(BinaryIO, _RangedFile(entry.size, partial(self._stream, entry)))

    def fetch(self, entry: Entry, directory: Path) -> Path:
        # Only a sanitised base name is used, so a listed name cannot escape `directory`.
        version = hash_names(self.location, entry.name, entry.size, entry.stamp)
        path = directory / version / sanitize_name(entry.name)
        if path.exists():
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_name(".partial")
        expected = self._get_md5(entry)
        for _ in range(_DOWNLOAD_ATTEMPTS):
            # Not in append mode: concurrent runs then write the same bytes at the same offsets.
            with os.fdopen(os.open(partial_path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
                if (start := file.seek(0, os.SEEK_END)) < entry.size:
                    file.writelines(self._stream(entry, start, entry.size))
                file.truncate(entry.size)
                file.seek(0)
                is_valid = not expected or hashlib.file_digest(file, _MD5).hexdigest() == expected
            if is_valid:
                try:
                    partial_path.replace(path)
                except FileNotFoundError:
                    path.stat()  # raises unless a concurrent run has renamed it
                return path
            partial_path.unlink(missing_ok=True)
        raise BadFile("the MD5 differs from the one in the collection's log, on two downloads")


class _RangedFile(io.RawIOBase):
    """A read-only file in which each read is one request."""

    def __init__(self, size: int, stream: Callable[[int, int], Iterator[bytes]]) -> None:
        self._size = size
        self._stream = stream
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position:
            return 0
        data = b"".join(self._stream(self._position, end))
        buffer[: len(data)] = data
        self._position = end
        return len(data)
