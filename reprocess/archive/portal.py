"""The CSIRO Data Access Portal's collections of Parkes observations."""

import itertools
import logging
import re
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from reprocess.archive.collection import Collection, Entry
from reprocess.archive.download import RemoteCollection, strip_secrets
from reprocess.archive.http_client import RequestRefused, get_client
from reprocess.archive.settings import ArchiveSettings
from reprocess.errors import Unavailable

log = logging.getLogger(__name__)

TITLE = "Parkes observations for project"
PAGE_SIZE = 100  # the portal's maximum
RELIST_INTERVAL_S = 300  # after a fresh link was refused too, since a listing can be huge
ON_TAPE = "the file is on tape or under embargo"
_MD5 = re.compile(r"[0-9a-fA-F]{32}")


def parse_project(pattern: str) -> str:
    """P268 for `P268-2001MAY` or `P268-*`; empty if the pattern spans projects."""
    project = pattern.upper().partition("-")[0]
    return project if project.isalnum() and pattern != "all" else ""


def is_in_semester(name: str, semester: str) -> bool:
    """Whether `name` is `semester` or a part of it, as 2001MAYT_02 is of 2001MAY."""
    return bool(re.fullmatch(re.escape(semester) + r"[ST]?(_.+)?(\.\d+)?", name, re.IGNORECASE))


def search_collections(project: str, settings: ArchiveSettings) -> dict[str, Collection]:
    """The collections of `project`, or of all projects if it is empty, by name."""
    url = settings.portal_url.rstrip("/") + "/collections"
    records: dict[int, Any] = {}
    collections: dict[str, Collection] = {}
    with _translate_errors("the portal's list of collections"):
        for page in itertools.count(1):
            response = get_client(settings).get_json(
                url, q=f"{TITLE} {project}".strip(), p=page, rpp=PAGE_SIZE
            )
            before, total = len(records), int(response["totalResults"])
            records |= {
                int(r["dataCollectionId"]): r for r in response.get("dataCollections") or []
            }
            if len(records) >= total or len(records) == before:
                break
        if len(records) < total:
            log.warning("The portal counts %d collections, but listed %d", total, len(records))
        for number, record in sorted(records.items()):
            # A keyword search also returns collections that merely mention Parkes.
            title = re.fullmatch(rf"\s*{TITLE} (\w+) semester (\S.*)", record["title"], re.I)
            if title:
                name = f"{title[1]}-{'_'.join(re.findall(r'[A-Za-z0-9]+', title[2]))}"
                name += f".{number}" if name in collections else ""  # the oldest keeps its name
                doi = str(record.get("doi") or "")
                collections[name] = PortalCollection(name, url, number, settings, doi)
    return dict(sorted(collections.items()))


@contextmanager
def _translate_errors(resource: str) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise Unavailable(f"cannot get {resource}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Unavailable(f"{resource} has an unexpected structure: {error!r}") from None


@dataclass
class _Listing:
    """A collection's cached listing, which is not pickled with the collection."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    entries: dict[str, Entry] | None = None
    checksums: dict[str, str] | None = None
    unsigned: set[str] = field(default_factory=set)  # files with no presigned link
    relist_after: float = 0.0


@lru_cache(maxsize=4)  # a run has few active collections, and its memory must stay bounded
def _get_listing(location: str) -> _Listing:
    return _Listing()


class PortalCollection(RemoteCollection):
    def __init__(
        self, name: str, url: str, number: int, settings: ArchiveSettings, doi: str
    ) -> None:
        super().__init__(name, strip_secrets(f"{url}/{number}"), settings, doi)
        self.number = number
        self._listing_url = f"{url}/{number}/data"

    def _list(self) -> Iterable[Entry]:
        listing = _get_listing(self.location)
        with listing.lock:
            listing.checksums = None  # the log may have changed with the files, or been restored
            return self._get_entries(refresh=True).values()

    def find_entries(self, names: Iterable[str]) -> list[Entry]:
        entries = self._get_entries()
        return [entries[name] for name in names if name in entries]

    def _get_entries(self, refresh: bool = False) -> dict[str, Entry]:
        listing = _get_listing(self.location)
        with listing.lock:
            if refresh or listing.entries is None:
                with _translate_errors(f"the listing of {self.name}"):
                    try:
                        response = get_client(self.settings).get_json(self._listing_url)
                    except RequestRefused as error:
                        raise Unavailable(f"{error}; it may be under embargo") from None
                    records = response.get("file") or []
                    listing.entries = {e.name: e for e in map(_parse_entry, records)}
                    listing.unsigned = {r["filename"] for r in records if not _get_link(r)}
            return listing.entries

    def _stream(self, entry: Entry, start: int, end: int) -> Iterator[bytes]:
        listing = _get_listing(self.location)
        link = (listing.entries or {}).get(entry.name, entry).address
        renewed_at = None
        while link:
            try:
                for chunk in get_client(self.settings).stream(link, entry.size, start, end):
                    start += len(chunk)
                    yield chunk
                return
            except Unavailable as error:
                if entry.name in listing.unsigned:
                    break
                if not isinstance(error, RequestRefused):
                    raise
                if renewed_at == start:
                    listing.relist_after = time.monotonic() + RELIST_INTERVAL_S
                    message = f"a fresh link was refused, so perhaps {ON_TAPE} ({error})"
                    raise Unavailable(message) from None
                with listing.lock:
                    # Another thread may have renewed all the links already.
                    is_stale = (listing.entries or {}).get(entry.name, entry).address == link
                    entries = self._get_entries(
                        is_stale and time.monotonic() > listing.relist_after
                    )
                if entry.name not in entries:
                    raise Unavailable("the portal no longer lists the file") from None
                link, renewed_at = entries[entry.name].address, start
        raise Unavailable(f"{ON_TAPE}: the portal gives no download link")

    def _get_md5(self, entry: Entry) -> str | None:
        listing = _get_listing(self.location)
        with listing.lock:
            if listing.checksums is None:
                listing.checksums = self._read_checksums()
            return listing.checksums.get(entry.name)

    def _read_checksums(self) -> dict[str, str]:
        """From `<number>.log`, which has a file's name in field 2 and its MD5 in field 7."""
        entries = self._get_entries()
        logs = [e for e in entries.values() if _get_base_name(e.name) == f"{self.number}.log"]
        try:
            content = b"".join(c for e in logs if e.size for c in self._stream(e, 0, e.size))
        except Unavailable as error:
            log.warning(
                "Only sizes are checked in %s, since its log cannot be read: %s", self.name, error
            )
            return {}
        lines = content.decode(errors="replace").splitlines()
        rows = (re.split(r"\s*[,|]\s*|\s+", line.strip()) for line in lines)
        logged = {row[1]: row[6].lower() for row in rows if len(row) > 6 and _MD5.fullmatch(row[6])}
        # The log may omit directories, so a unique base name also matches.
        by_base_name = {_get_base_name(name): md5 for name, md5 in logged.items()}
        occurrences = Counter(map(_get_base_name, entries))
        unique = (name for name in entries if occurrences[_get_base_name(name)] == 1)
        return {name: by_base_name.get(_get_base_name(name), "") for name in unique} | logged


def _get_link(record: Any, kind: str = "presignedLink") -> str:
    return (record.get(kind) or {}).get("href") or ""


def _parse_entry(record: Any) -> Entry:
    name = record["filename"].encode(errors="backslashreplace").decode()
    size, stamp = max(int(record["fileSize"]), 0), str(record.get("lastUpdated") or "")
    return Entry(name, size, stamp, address=_get_link(record) or _get_link(record, "link"))


def _get_base_name(name: str) -> str:
    return name.rpartition("/")[2]
