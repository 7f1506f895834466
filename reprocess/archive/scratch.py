"""The scratch directory: paths of Zarr stores and downloads, and eviction under a size limit.

`--scratch` may also hold the user's files, so a run records each path that it owns in a hidden
marker file beside it. Only recorded paths are evicted, or left out of listings.
"""

import logging
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from reprocess.archive.collection import Collection, Entry, hash_names, sanitize_name
from reprocess.archive.settings import ArchiveSettings
from reprocess.core.settings_parser import expand_home

log = logging.getLogger(__name__)

DEFAULT_LIMIT_BYTES = 100 * 10**9
GZIP_EXPANSION = 2  # assumed ratio of a store to its gzipped file, until the store is measured
_MARKER_SUFFIX = ".reprocess-scratch"


def measure_size_bytes(directory: Path) -> int:
    """The total size of the files under `directory`; 0 if it does not exist."""
    total = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(OSError):  # another run may be evicting it
                total += Path(parent, name).lstat().st_size
    return total


def estimate_scratch_bytes(collection: Collection, entry: Entry) -> int:
    """The peak scratch space that a file takes: its store and its download."""
    if entry.is_store:
        return 0
    store_bytes = entry.size * (GZIP_EXPANSION if entry.name.lower().endswith(".gz") else 1)
    return store_bytes + (0 if collection.get_local_path(entry) else entry.size)


def get_scratch_directory(settings: ArchiveSettings, catalog: Path) -> Path:
    return expand_home(Path(settings.scratch or catalog / "zarr")).resolve()


def get_download_directory(store: Path) -> Path:
    return store.with_suffix(".download")


def record_ownership(store: Path) -> None:
    store.parent.mkdir(parents=True, exist_ok=True)
    _get_marker_path(store).touch()


def is_scratch(path: Path) -> bool:
    """Whether `path` is a store or download directory that a run recorded as its own."""
    return path.suffix in (".zarr", ".download") and os.access(_get_marker_path(path), os.F_OK)


def _get_marker_path(store: Path) -> Path:
    return store.with_name(f".{store.stem}{_MARKER_SUFFIX}")


def _list_owned_paths(store: Path) -> list[Path]:
    """The store, its staging directory and its download directory."""
    return [store, store.with_name(f".{store.name}.partial"), get_download_directory(store)]


def _measure_owned_bytes(store: Path) -> int:
    return sum(map(measure_size_bytes, _list_owned_paths(store)))


class Scratch:
    """One run's view of the scratch directory. Call `reserve` and `release` from one thread."""

    def __init__(self, settings: ArchiveSettings, catalog: Path) -> None:
        self.directory = get_scratch_directory(settings, catalog)
        self._settings = settings
        self._reserved: dict[Path, int] = {}  # bytes, by store
        self._protected: set[Path] = set()
        self._idle_bytes = 0

    def get_store_path(self, collection: Collection, entry: Entry) -> Path:
        """Where a file's store belongs. A store that is given as a source is used in place.

        The name of a remote file's store depends on its size and stamp, so an existing one is
        up to date and saves the download.
        """
        local_path = collection.get_local_path(entry)
        if local_path and entry.is_store:
            return local_path
        version = () if local_path else (entry.size, entry.stamp)
        key = hash_names(collection.name, collection.location, entry.name, *version)
        name = f"{sanitize_name(entry.name)}-{key}.zarr"
        return self.directory / sanitize_name(collection.name) / name

    @cached_property
    def limit_bytes(self) -> int:
        if (limit_bytes := self._settings.parse_scratch_limit()) is not None:
            return limit_bytes
        existing = next(p for p in (self.directory, *self.directory.parents) if p.exists())
        # Idle stores count as free space, or the limit would shrink with every resumed run.
        free_bytes = shutil.disk_usage(existing).free + sum(self._idle.values())
        return min(DEFAULT_LIMIT_BYTES, free_bytes // 2)

    def protect(self, stores: Iterable[Path]) -> None:
        """Exempt stores that were given as sources from eviction during this run."""
        for store in stores:
            self._protected.add(store)
            self._remove_idle(store)

    def reserve(self, new_bytes: Mapping[Path, int], existing: Iterable[Path] = ()) -> bool:
        """Make room for a pointing's new stores, and pin them and `existing` until `release`.

        Returns False if there is no room until another pointing is released. A pointing larger
        than the limit is admitted alone, since it could otherwise never be searched.
        """
        sizes = {store: self._idle[store] for store in existing if store in self._idle}
        sizes |= new_bytes
        if sum(self._reserved.values()) + sum(sizes.values()) > self.limit_bytes:
            if self._reserved:
                return False
            log.warning("A pointing is larger than --scratch-limit, and is searched alone")
        for store in sizes:
            self._remove_idle(store)
            record_ownership(store)
        self._reserved |= sizes
        self._evict()
        return True

    def release(self, stores: Iterable[Path]) -> None:
        """Allow the eviction of a finished pointing's stores."""
        for store in stores:
            if self._reserved.pop(store, None) is not None and store not in self._protected:
                self._idle[store] = _measure_owned_bytes(store)
                self._idle_bytes += self._idle[store]
        self._evict()

    @cached_property
    def _idle(self) -> dict[Path, int]:
        """The bytes of each store that may be evicted, least recently used first."""
        last_used = {}
        for marker in self.directory.glob(f"*/.*{_MARKER_SUFFIX}"):
            with suppress(OSError):
                if stem := marker.name.removesuffix(_MARKER_SUFFIX)[1:]:
                    last_used[marker.with_name(f"{stem}.zarr")] = marker.stat().st_mtime_ns
        stores = sorted(last_used, key=last_used.__getitem__)
        sizes = {store: _measure_owned_bytes(store) for store in stores}
        self._idle_bytes = sum(sizes.values())
        return sizes

    def _remove_idle(self, store: Path) -> None:
        size_bytes = self._idle.pop(store, 0)  # first, since loading `_idle` sets the total
        self._idle_bytes -= size_bytes

    def _evict(self) -> None:
        available_bytes = self.limit_bytes - sum(self._reserved.values())
        while self._idle and self._idle_bytes > available_bytes:
            self._remove_idle(oldest := next(iter(self._idle)))
            store, staging, download = _list_owned_paths(oldest)
            shutil.rmtree(download, ignore_errors=True)
            shutil.rmtree(staging, ignore_errors=True)
            # Renamed first, so that a kill never leaves an incomplete store under its final name.
            with suppress(OSError):
                store.rename(staging)
            shutil.rmtree(staging, ignore_errors=True)
            _get_marker_path(store).unlink(missing_ok=True)
