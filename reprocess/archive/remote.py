"""A mirror of the archive behind any fsspec URL, such as s3://bucket/parkes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import fsspec

from reprocess.archive.collection import STORE_METADATA, Collection, Entry
from reprocess.archive.download import RemoteCollection, strip_secrets
from reprocess.archive.http_client import get_client
from reprocess.archive.settings import ArchiveSettings
from reprocess.core.redaction import redact
from reprocess.errors import BadFile, Unavailable

CHUNK_BYTES = 2**25  # per request; bounds the memory of a download
STAMP_KEYS = ("ETag", "etag", "mtime", "LastModified", "updated", "last_modified")


def list_mirror_collections(settings: ArchiveSettings) -> list[Collection]:
    """A collection for each subdirectory of --archive."""
    with _open_file_system(settings) as (file_system, root):
        items = file_system.ls(_format_directory(root, settings), detail=True)
    directories = {item["name"].rstrip("/") for item in items if item["type"] == "directory"}
    named = ((_get_relative_name(path, root, settings), path) for path in sorted(directories))
    return [
        MirrorCollection(name, path, settings) for name, path in named if name and "/" not in name
    ]


class MirrorCollection(RemoteCollection):
    def __init__(self, name: str, path: str, settings: ArchiveSettings) -> None:
        super().__init__(name, f"{strip_secrets(settings.archive).rstrip('/')}/{name}", settings)
        self.path = path

    def _list(self) -> Iterable[Entry]:
        entries = []
        with _open_file_system(self.settings) as (file_system, _):
            file_system.invalidate_cache()
            directory = _format_directory(self.path, self.settings)
            for path, info in file_system.find(directory, detail=True).items():
                if name := _get_relative_name(path, self.path, self.settings):
                    info = file_system.info(path) if info["size"] is None else info
                    stamp = next((str(info[key]) for key in STAMP_KEYS if info.get(key)), "")
                    entries.append(Entry(name, int(info["size"]), stamp, address=path))
        return _collapse_stores(entries)

    def _stream(self, entry: Entry, start: int, end: int) -> Iterator[bytes]:
        if entry.is_store:
            raise BadFile("a Zarr store is read from a local disk only; copy it to one")
        if _is_http(self.settings):  # fsspec's own reader neither retries nor checks ranges
            yield from get_client(self.settings).stream(entry.address, entry.size, start, end)
            return
        for first in range(start, end, CHUNK_BYTES):
            last = min(first + CHUNK_BYTES, end)
            with _open_file_system(self.settings) as (file_system, _):
                # Requesting one extra byte at the end detects a file that has grown.
                chunk = file_system.cat_file(
                    entry.address, start=first, end=last + (last == entry.size)
                )
            if len(chunk) != last - first:
                raise Unavailable(f"the file no longer has the {entry.size} bytes that were listed")
            yield chunk


@contextmanager
def _open_file_system(settings: ArchiveSettings) -> Iterator[tuple[Any, str]]:
    url = redact(settings.archive)
    try:
        yield fsspec.core.url_to_fs(settings.archive)
    except FileNotFoundError as error:
        raise Unavailable(f"{url} has no {redact(str(error))}") from None
    except Exception as error:  # each back end has errors of its own, with no common base
        raise Unavailable(f"cannot read {url}: {redact(str(error))}") from None


def _is_http(settings: ArchiveSettings) -> bool:
    return settings.archive.startswith(("http://", "https://"))


def _format_directory(path: str, settings: ArchiveSettings) -> str:
    # A web server's index has links relative to the directory's URL with a trailing slash.
    return path.rstrip("/") + "/" if _is_http(settings) else path


def _get_relative_name(path: str, directory: str, settings: ArchiveSettings) -> str:
    """The name of `path` under `directory`; empty if it is hidden or not a file."""
    name = path.removeprefix(directory.rstrip("/")).lstrip("/")
    if _is_http(settings):
        name = "" if "?" in name else unquote(name)  # an index also links to itself, sorted
    return "" if name.endswith("/") or re.search(r"(^|/)\.", name) else name


def _collapse_stores(entries: list[Entry]) -> list[Entry]:
    """Replace the files of each Zarr store with one entry."""
    stores = {e.name.rpartition("/")[0] for e in entries if e.name.endswith(f"/{STORE_METADATA}")}
    sizes: Counter[str] = Counter()
    regular_files = []
    for entry in entries:
        directories = (entry.name[: slash.start()] for slash in re.finditer("/", entry.name))
        if store := next((directory for directory in directories if directory in stores), None):
            sizes[store] += entry.size
        else:
            regular_files.append(entry)
    return regular_files + [Entry(name, size, is_store=True) for name, size in sizes.items()]
