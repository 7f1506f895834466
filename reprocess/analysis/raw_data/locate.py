"""Open the samples that a row of `files` was searched from, wherever they are now."""

import logging
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from reprocess.archive.collection import Collection, Entry
from reprocess.archive.directory import build_entry
from reprocess.archive.settings import ArchiveSettings
from reprocess.archive.sources import Archive
from reprocess.catalog.storage.encoding.schema import get_header_columns
from reprocess.errors import BadFile, ReprocessError, Unavailable
from reprocess.formats.files import open_observation, open_remote_observation
from reprocess.formats.fingerprint import compute_digest
from reprocess.formats.reading.recording import Recording
from reprocess.formats.settings import FormatSettings

log = logging.getLogger(__name__)

type Row = dict[str, Any]
type Opener = Callable[[], tuple[Recording, Entry]]

_PORTAL_LOCATION = re.compile(r"(https?://.*/collections)/(\d+)")
_NAME_SUFFIX = re.compile(r"#[0-9a-f]{12}$")  # separates two files that were listed under one name
# All that identifies the file of a format 1 row, which has no fingerprint.
_HEADER_COLUMNS = ("start_mjd", "duration_s", "tsamp_s", "nchan", "nbits", "beam", "freq_hi_mhz")


def open_file(
    file: Row, settings: FormatSettings, archive: str = "", download: bool = False
) -> Recording:
    """The first copy that is the searched data. Raises Unavailable with each copy's fault."""
    causes = []
    for location, open_copy in _list_copies(file, settings, archive, download):
        try:
            recording, entry = open_copy()
            if _is_searched_data(file, recording, entry):
                log.debug("Reading %s", location)
                return recording
            causes.append(f"{location} has changed since the search")
        except FileNotFoundError:
            causes.append(f"{location} is missing")
        except (ReprocessError, OSError) as error:
            causes.append(f"{location} cannot be read ({error})")
    raise Unavailable(
        f"cannot open the samples of {file['file']}: {'; '.join(causes) or 'they were not kept'}. "
        "Restore the data, or give --archive, a directory or URL with a directory per collection"
    )


def _list_copies(
    file: Row, settings: FormatSettings, archive: str, download: bool
) -> Iterator[tuple[str, Opener]]:
    for path in dict.fromkeys(filter(None, (file["store"], file["path"]))):
        yield path, partial(_open_local, Path(path), settings)
    if archive:
        yield "the file under --archive", partial(_open_archived, file, settings, archive, download)
    elif "://" in (file["location"] or ""):
        yield (
            f"the file at {file['location']}",
            partial(_open_archived, file, settings, "", download),
        )


def _open_local(path: Path, settings: FormatSettings) -> tuple[Recording, Entry]:
    return open_observation(path, settings), build_entry(path)


def _open_archived(
    file: Row, settings: FormatSettings, archive: str, download: bool
) -> tuple[Recording, Entry]:
    collection = _get_collection(file["collection"], file["location"] or "", archive)
    if not (entries := collection.find_entries([_NAME_SUFFIX.sub("", file["file"])])):
        raise BadFile(f"{collection.name} does not list it")
    entry = entries[0]
    if path := collection.get_local_path(entry):
        return open_observation(path, settings), entry
    log.info("Reading %s from %s", entry.name, collection.location)
    # A file with another stamp is hashed whole, which a single download serves best.
    if not download and entry.stamp == file["stamp"]:
        remote = open_remote_observation(collection.open(entry), entry.name, entry.size, settings)
        if remote:
            return remote, entry
    with tempfile.TemporaryDirectory(prefix="reprocess-") as directory:  # it stays open, unlinked
        return open_observation(collection.fetch(entry, Path(directory)), settings), entry


@lru_cache(maxsize=4)  # the beams of a pointing share one listing of the archive
def _get_collection(name: str, location: str, archive: str) -> Collection:
    if not (portal := _PORTAL_LOCATION.fullmatch(location)):
        root, _, name = (location or name).rpartition("/")
        archive = archive or root
    elif not archive:
        from reprocess.archive.portal import PortalCollection  # httpx is slow to import

        return PortalCollection(name, portal[1], int(portal[2]), ArchiveSettings(), doi="")
    return Archive(ArchiveSettings(archive=archive)).select(name)[0]


def _is_searched_data(file: Row, recording: Recording, entry: Entry) -> bool:
    if not file["fingerprint"]:
        columns = get_header_columns(recording.header)
        return all(columns[name] == file[name] for name in _HEADER_COLUMNS)
    if recording.header.fingerprint != file["fingerprint"]:
        return False
    # The fingerprint covers only the start. Unless the file is untouched, all samples must match.
    is_untouched = (entry.size, entry.stamp) == (file["size_bytes"], file["stamp"])
    return is_untouched or file["content_hash"] in (None, compute_digest(recording))
