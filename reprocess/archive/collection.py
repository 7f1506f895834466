"""The interface shared by directories, fsspec URLs and the portal."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from reprocess.archive.settings import ArchiveSettings

if TYPE_CHECKING:
    from reprocess.core.header import Header

STORE_METADATA = "zarr.json"  # a directory that holds this is a Zarr store, listed as one file
_MAX_NAME_LENGTH = 100  # characters; leaves room for suffixes within the usual limit of 255


@dataclass(frozen=True, slots=True)
class Entry:
    """One listed file."""

    name: str  # relative to the collection, with forward slashes; never used as a path
    size: int
    stamp: str = ""  # changes when the file does; empty if the listing has no such value
    is_store: bool = False
    address: str = field(default="", compare=False, repr=False)  # a path, key or link


class Collection(ABC):
    """Files that are listed together. Its methods are thread-safe."""

    def __init__(self, name: str, location: str, settings: ArchiveSettings, doi: str = "") -> None:
        self.name = name
        self.location = location  # distinguishes two directories of one name
        self.settings = settings
        self.doi = doi

    def list_entries(self) -> list[Entry]:
        """The entries that pass the filters, by name. Raises Unavailable if listing fails."""
        selected = (entry for entry in self._list() if self.settings.passes_filters(entry.name))
        return sorted(selected, key=lambda entry: entry.name)

    def find_entries(self, names: Iterable[str]) -> list[Entry]:
        """The entries of those `names` that exist, ignoring the filters."""
        requested = set(names)
        return [entry for entry in self._list() if entry.name in requested]

    def read_header(self, entry: Entry) -> Header:
        """Read the file's header, with no download."""
        from reprocess.formats.files import read_header  # kept out of the start-up time

        with self.open(entry) as file:
            return read_header(file, entry.name, entry.size)

    def get_local_path(self, entry: Entry) -> Path | None:
        """Where the file can be read in place, or None if it must be fetched."""
        return None

    @abstractmethod
    def _list(self) -> Iterable[Entry]: ...

    @abstractmethod
    def open(self, entry: Entry) -> BinaryIO:
        """A seekable file that transfers only the bytes that are read."""

    @abstractmethod
    def fetch(self, entry: Entry, directory: Path) -> Path:
        """The path of the whole file, downloaded under `directory` unless it is local."""


def hash_names(*parts: object) -> str:
    """A hash of `parts`, as twelve hex digits."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def sanitize_name(name: str) -> str:
    """The base name of `name`, sanitised into a short path component that is not hidden."""
    sanitised = re.sub(r"[^A-Za-z0-9_.+-]", "_", name.rpartition("/")[2])
    return sanitised[-_MAX_NAME_LENGTH:].lstrip(".") or "_"
