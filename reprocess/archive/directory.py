"""A collection in a local directory, which is only ever read."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from reprocess.archive.collection import STORE_METADATA, Collection, Entry
from reprocess.archive.scratch import is_scratch, measure_size_bytes
from reprocess.archive.settings import ArchiveSettings
from reprocess.core.header import Header
from reprocess.core.settings_parser import expand_home
from reprocess.errors import Unavailable


def to_unicode(path: str | Path) -> str:
    """A path as valid Unicode, which Parquet requires and file systems do not."""
    return os.fsencode(path).decode(errors="backslashreplace")


def is_store(path: Path) -> bool:
    return os.access(path / STORE_METADATA, os.F_OK)


def build_entry(path: Path, name: str = "") -> Entry:
    """The entry of a local file or store. Raises OSError if there is none."""
    is_zarr = is_store(path)
    status = (path / STORE_METADATA if is_zarr else path).stat()
    size = measure_size_bytes(path) if is_zarr else status.st_size
    return Entry(name, size, str(status.st_mtime_ns), is_zarr, str(path))


class DirectoryCollection(Collection):
    """The files under `root`, except under `ignore`; or only the relative paths in `only`."""

    def __init__(
        self,
        name: str,
        root: Path,
        settings: ArchiveSettings,
        ignore: Iterable[Path] = (),
        only: Iterable[str] | None = None,
    ) -> None:
        self.root = root.resolve()
        super().__init__(name, to_unicode(self.root), settings)
        self.ignore = {path.resolve() for path in ignore}
        self.only = None if only is None else set(only)

    def includes_directory(self, directory: Path) -> bool:
        """Whether `only` admits all of `directory`, which is under `root`."""
        return self.only is None or any(directory.is_relative_to(self.root / n) for n in self.only)

    def _list(self) -> Iterable[Entry]:
        entries, directories = [], [self.root]
        if self.only is not None:
            entries = self.find_entries(self.only)
            paths = (self.root / name for name in sorted(self.only))
            directories = [path for path in paths if path.is_dir() and not is_store(path)]
        visited = self.ignore | {self.root}
        try:
            found = [entry for path in directories for entry in self._walk(path, visited)]
        except OSError as error:
            raise Unavailable(f"cannot list {self.location}: {error.strerror}") from error
        # Scratch stores are input only if the directory holds nothing else.
        return {*entries, *([e for e in found if not is_scratch(Path(e.address))] or found)}

    def _walk(self, directory: Path, visited: set[Path]) -> Iterator[Entry]:
        with os.scandir(directory) as listing:
            # Symlinks come last, so that a directory with two paths is listed under its real one.
            items = sorted(listing, key=lambda item: (item.is_symlink(), item.name))
        for path in (directory / item.name for item in items if not item.name.startswith(".")):
            try:
                mode = path.stat().st_mode
                if stat.S_ISREG(mode) or is_store(path):
                    yield build_entry(path, self._get_name(path))
                elif stat.S_ISDIR(mode) and not is_scratch(path) and path.resolve() not in visited:
                    visited.add(path.resolve())
                    yield from self._walk(path, visited)
            except OSError:
                # A dangling symlink or unreadable directory fails when opened, and so gets a row.
                yield Entry(self._get_name(path), 0, address=str(path))

    def _get_name(self, path: Path) -> str:
        return to_unicode(path.relative_to(self.root))

    def holds_only_scratch(self) -> bool:
        is_owned = (is_scratch(Path(e.address)) for e in self._walk(self.root, {self.root}))
        try:
            return next(is_owned, False) and all(is_owned)
        except OSError:
            return False

    def find_entries(self, names: Iterable[str]) -> list[Entry]:
        paths = (self.root / name for name in names)
        return [build_entry(p, self._get_name(p)) for p in paths if p.is_file() or is_store(p)]

    def read_header(self, entry: Entry) -> Header:
        if not entry.is_store:
            return super().read_header(entry)
        from reprocess.formats.zarr_store.store import open_store  # kept out of the start-up time

        return open_store(Path(entry.address)).header

    def open(self, entry: Entry) -> BinaryIO:
        try:
            return Path(entry.address).open("rb")
        except OSError as error:
            raise Unavailable(f"cannot open the file: {error.strerror}") from error

    def get_local_path(self, entry: Entry) -> Path:
        return Path(entry.address)

    def fetch(self, entry: Entry, directory: Path) -> Path:
        return self.get_local_path(entry)


def list_directory_collections(
    settings: ArchiveSettings, ignore: Iterable[Path]
) -> list[Collection]:
    """A collection for each subdirectory of --archive."""
    archive = settings.archive
    root = expand_home(Path(unquote(archive[7:]) if archive.startswith("file://") else archive))
    if not root.is_dir():
        raise Unavailable(f"the archive {root} is not a directory")
    ignore = {path.resolve() for path in ignore}
    collections = (
        DirectoryCollection(to_unicode(path.name), path, settings, ignore)
        for path in sorted(root.iterdir())
        if path.is_dir()
        and not (path.name.startswith(".") or is_store(path) or path.resolve() in ignore)
    )
    return [collection for collection in collections if not collection.holds_only_scratch()]
