"""Random access to the bytes of a local, remote or gzipped file."""

import gzip
import os
import tempfile
import weakref
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np

from reprocess.errors import BadFile

# (offset, length) -> bytes, fewer at the end of the file
ReadAt = Callable[[int, int], bytes]

GZIP_MAGIC = b"\x1f\x8b"
_PAGE_BYTES = 32768  # one page usually holds all of a file's headers
_BATCH_BYTES = 2**19  # stays in the processor's cache
_MAX_GAP_BYTES = 8192  # reading through a gap this small is cheaper than another system call
_MAX_REMOTE_GAP_BYTES = 2**17  # the same, for a network request
_MAX_CACHED_PAGES = 1024  # 32 MiB
_MAX_COMPRESSION_RATIO = 20  # samples are mostly noise, so a higher one means a missing trailer


class LocalFile:
    """An open file that closes itself, and raises BadFile if it changes while in use."""

    def __init__(self, file: IO[bytes], is_truncated: bool = False) -> None:
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._initial_state = self._get_state()
        self.size = self._initial_state[0]
        self.is_truncated = is_truncated  # it was decompressed from a gzip stream that has no end

    def _get_state(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def read_at(self, offset: int, length: int) -> bytes:
        return os.pread(self._descriptor, length, offset)

    def read_strided(self, offset: int, stride: int, count: int, width: int) -> np.ndarray:
        """The same `width` bytes of `count` rows that lie `stride` apart: uint8 (count, width)."""
        out = np.empty((count, width), np.uint8)
        batch = min(count, _BATCH_BYTES // max(stride, 1))
        if batch > 1 and stride - width <= _MAX_GAP_BYTES:
            rows = np.empty((batch, stride), np.uint8)
            for first in range(0, count, batch):
                length = min(batch, count - first)
                self._read_into(
                    rows.ravel()[: (length - 1) * stride + width], offset + first * stride
                )
                out[first : first + length] = rows[:length, :width]
        else:
            for index, row in enumerate(out):
                self._read_into(row, offset + index * stride)
        if self._get_state() != self._initial_state:
            raise BadFile("the file changed while it was being read")
        return out

    def _read_into(self, buffer: np.ndarray, offset: int) -> None:
        position = 0
        while position < len(buffer):
            byte_count = os.preadv(self._descriptor, [buffer[position:].data], offset + position)
            if not byte_count:
                raise BadFile("the file changed while it was being read: it ends early")
            position += byte_count


class PagedFile:
    """Reads like a `LocalFile`, and caches pages, since each read may be a network request."""

    is_truncated = False

    def __init__(self, file: IO[bytes] | gzip.GzipFile, size: int) -> None:
        self._file, self.size = file, size
        self._pages: dict[int, memoryview] = {}

    def read_at(self, offset: int, length: int) -> bytes:
        first, skip = divmod(offset, _PAGE_BYTES)
        indices = range(first, -(-(offset + length) // _PAGE_BYTES))
        if len(self._pages) > _MAX_CACHED_PAGES:
            self._pages.clear()
        if missing := [index for index in indices if index not in self._pages]:
            span = range(missing[0], missing[-1] + 1)
            data = self._read_span(span.start * _PAGE_BYTES, len(span) * _PAGE_BYTES)
            self._pages |= {i: data[n * _PAGE_BYTES :][:_PAGE_BYTES] for n, i in enumerate(span)}
        return b"".join(self._pages[index] for index in indices)[skip : skip + length]

    def _read_span(self, offset: int, length: int) -> memoryview:
        data, file = bytearray(), self._file
        # `read` on a truncated gzip stream would discard the last bytes.
        read = file.read1 if isinstance(file, gzip.GzipFile) else file.read
        try:
            file.seek(offset)
            while len(data) < length and (more := read(length - len(data))):
                data += more
        except EOFError:
            pass
        except (gzip.BadGzipFile, zlib.error) as error:
            raise BadFile(f"damaged gzip data: {error}") from error
        return memoryview(data)

    def read_strided(self, offset: int, stride: int, count: int, width: int) -> np.ndarray:
        if count > 1 and stride - width <= _MAX_REMOTE_GAP_BYTES:
            self.read_at(offset, min(count * stride, _MAX_CACHED_PAGES * _PAGE_BYTES // 2))
        rows = bytearray().join(self.read_at(offset + i * stride, width) for i in range(count))
        return np.frombuffer(rows, np.uint8).reshape(count, width)


def decompress_file(file: IO[bytes], directory: Path | None) -> LocalFile:
    """Decompress into an unlinked file in `directory`, so that a killed process leaks nothing."""
    file.seek(0)
    with tempfile.TemporaryFile(dir=directory) as output, gzip.GzipFile(fileobj=file) as stream:
        is_truncated = False
        try:
            while data := stream.read1(_BATCH_BYTES):
                output.write(data)
        except EOFError:
            is_truncated = True
        except (gzip.BadGzipFile, zlib.error) as error:
            raise BadFile(f"damaged gzip data: {error}") from error
        output.flush()
        return LocalFile(output, is_truncated)


def estimate_decompressed_size(read_at: ReadAt, size: int) -> int:
    """From the gzip trailer, which holds the size modulo 4 GiB and is absent if truncated."""
    declared = int.from_bytes(read_at(max(size - 4, 0), 4), "little")
    minimum = size * 99 // 100 - 1024  # deflate never grows data by as much as 1%
    declared += max(0, -((declared - minimum) // 2**32)) * 2**32
    is_plausible = 0 < declared < _MAX_COMPRESSION_RATIO * size + _PAGE_BYTES
    return declared if is_plausible else size + _PAGE_BYTES
