"""Users' labels. They are stored apart from the results, so that no rerun or rescore loses them.

Each process appends records to its own file, one JSON object per line, and none is ever changed.
A record names the records that it replaces, so their order does not depend on clocks. It names a
candidate rather than an event, because `event_id` changes when a brighter beam is searched.
"""

import hashlib
import json
import logging
import os
import secrets
import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from reprocess.catalog.storage import checksums, layout
from reprocess.catalog.storage.upgrade import upgrade_catalog
from reprocess.core.atomic import flush_to_disk, write_atomically
from reprocess.errors import ReprocessError

LABEL_NAMES = ("burst", "pulsar", "interference", "noise")
LABELS_DIRECTORY = "labels"
_TIME_FORMAT = "%Y-%m-%d %H:%M:%S.%f"
_VERSION = {"format_version": layout.FORMAT_VERSION}
_WRITER_ID = secrets.token_hex(6)

log = logging.getLogger(__name__)


class InvalidLabelError(ReprocessError):
    """A record that cannot be saved, however often it is retried."""


class LabelRecord(NamedTuple):
    record_id: str
    candidate_id: str
    label: str | None  # None withdraws the labels in `replaces`
    labelled_by: str | None = None  # None in format 1
    comment: str | None = None
    replaces: Sequence[str] = ()  # every record of the event that the author had seen
    undoes: str | None = None  # a record of the same author, which then has no effect
    labelled_at: str = ""
    sequence: int = 0  # a Lamport clock: above that of every record stored earlier; 0 in format 1


class LabelStore:
    """The label files in one directory of a catalogue. It is not thread-safe."""

    def __init__(self, path: layout.PathLike, directory: str = LABELS_DIRECTORY) -> None:
        self._root = layout.get_catalog_root(path)
        self._directory = self._root / directory
        self._parsed: dict[Path, tuple[bytes, list[LabelRecord]]] = {}

    def read_records(self) -> dict[str, LabelRecord]:
        """{record_id: record}, oldest first. Damaged lines are logged and ignored."""
        records = []
        for file in sorted(self._directory.glob("[!.]*.jsonl")):
            content = layout.retry_read(file.read_bytes)  # NFS can report a stale size and mtime
            if file not in self._parsed or self._parsed[file][0] != content:
                self._parsed[file] = content, _parse_file(file, content)
            records += self._parsed[file][1]
        records.sort(key=lambda record: (record.sequence, record.labelled_at))
        return {record.record_id: record for record in records}

    def append_record(self, record: LabelRecord) -> None:
        """Write `record` to disk. A retry with the same `record_id` changes nothing."""
        _validate_record(record)
        stored = self.read_records()
        if record.undoes:
            target = stored.get(record.undoes)
            if not target or target.labelled_by != record.labelled_by:
                raise InvalidLabelError(f"{record.labelled_by} has no record {record.undoes}")
        # A retry writes the stored record again, since the first attempt may have failed in fsync.
        record = stored.get(record.record_id) or record._replace(
            labelled_at=datetime.now(UTC).strftime(_TIME_FORMAT),
            sequence=1 + max((earlier.sequence for earlier in stored.values()), default=0),
        )
        line = checksums.encode_record(_VERSION | record._asdict())
        upgrade_catalog(self._root)
        create_shared_directory(self._directory)
        file = self._directory / f"{_WRITER_ID}-{os.getpid()}.jsonl"
        with file.open("ab") as output:
            if not output.tell():
                inherit_permissions(file)
                flush_to_disk(self._directory)
            # The newline comes first, so that a line truncated by a full disk damages no other.
            output.write(b"\n" + line)
            output.flush()
            os.fsync(output.fileno())


def check_labels_writable(root: Path) -> None:
    directory = root / LABELS_DIRECTORY
    directory = directory if directory.exists() else root
    if not os.access(directory, os.W_OK, effective_ids=True):
        raise ReprocessError(
            f"cannot save labels, because {directory} is not writable. Its owner can share it "
            "with a group of reviewers: `chgrp GROUP` and `chmod g+rwx` on that directory"
        )


def save_record(path: layout.PathLike, directory: str, record: Mapping[str, Any]) -> None:
    """Publish `record` as a new file in a catalogue's `directory`."""
    file = upgrade_catalog(path) / directory / f"{secrets.token_hex(8)}.json"
    write_shared_file(file, checksums.encode_record({**_VERSION, **record}))


def write_shared_file(file: Path, content: bytes) -> None:
    """Write atomically, for all accounts that can read the directory, whatever the umask."""
    create_shared_directory(file.parent)
    with write_atomically(file) as staged:
        staged.write_bytes(content)
        inherit_permissions(staged, file.parent)


def create_shared_directory(directory: Path) -> None:
    """Create `directory` for all accounts that can write to its parent, whatever the umask."""
    if not directory.is_dir():
        create_shared_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        inherit_permissions(directory)


def inherit_permissions(path: Path, parent: Path | None = None) -> None:
    """Copy the group and mode of `parent`. A file stays writable by its owner alone."""
    status = (parent or path.parent).stat()
    with suppress(PermissionError):  # the user is not in that group
        os.chown(path, -1, status.st_gid)
    mode = stat.S_IMODE(status.st_mode)
    with suppress(PermissionError):  # another account created it first
        path.chmod(mode if path.is_dir() else 0o600 | mode & 0o044)


def compute_statuses(records: Iterable[LabelRecord]) -> dict[str, str]:
    """{record_id: status}, for records that are oldest first. `LABEL_HISTORY` lists the values."""
    records = list(records)
    undone = {record.undoes for record in records}
    replaced_by: dict[str, set[str | None]] = defaultdict(set)
    format_1_ids: dict[str, str] = {}
    for record in records:
        if not record.sequence:  # format 1 replaced by time, on the same candidate only
            if previous_id := format_1_ids.get(record.candidate_id):
                replaced_by[previous_id].add(None)
            format_1_ids[record.candidate_id] = record.record_id
        if record.record_id not in undone:
            for record_id in record.replaces:
                replaced_by[record_id].add(record.labelled_by)

    def get_status(record: LabelRecord) -> str:
        if record.record_id in undone:
            return "undone"
        if record.label is None:
            return "undo" if record.undoes else "withdrawal"
        if not (authors := replaced_by.get(record.record_id)):
            return "current"
        return "revised" if record.labelled_by in (None, *authors) else "overruled"

    return {record.record_id: get_status(record) for record in records}


def read_label_history(root: Path) -> list[dict[str, Any]]:
    """The rows of `label_history`, without `event_id`."""
    records = LabelStore(root).read_records()
    statuses = compute_statuses(records.values())
    return [record._asdict() | {"status": statuses[key]} for key, record in records.items()]


def _validate_record(record: LabelRecord) -> None:
    if record.label not in (*LABEL_NAMES, None):
        raise InvalidLabelError(f"a label is one of {', '.join(LABEL_NAMES)}, not {record.label!r}")
    # Anything but valid Unicode in these fields would make every query of the labels fail.
    optional = filter(None, (record.labelled_by, record.comment, record.undoes))
    try:
        "".join([record.record_id, record.candidate_id, *record.replaces, *optional]).encode()
    except TypeError, UnicodeError:
        raise InvalidLabelError("IDs, labelled_by and comment must be valid Unicode text") from None


def _parse_file(file: Path, content: bytes) -> list[LabelRecord]:
    records = []
    for number, line in enumerate(content.splitlines(), 1):
        if not line.strip():
            continue
        try:
            records.append(_parse_line(file, line))
        except ValueError, KeyError, TypeError:
            message = "Line %d of %s is damaged and ignored: delete it, and label that again"
            log.warning(message, number, file)
    return records


def _parse_line(file: Path, line: bytes) -> LabelRecord:
    fields: dict[str, Any] = json.loads(line)
    if fields["format_version"] != 1 or "checksum" in fields:
        fields = checksums.decode_record(line)
        if fields.pop("format_version") > layout.FORMAT_VERSION:
            raise ReprocessError(f"{file} is in a newer format: upgrade reprocess")
        return LabelRecord(**fields)
    # Format 1 has no checksum, so validate the values.
    del fields["format_version"]
    datetime.strptime(fields["labelled_at"], _TIME_FORMAT)
    if fields["label"] not in (*LABEL_NAMES, None) or not isinstance(fields["candidate_id"], str):
        raise ValueError("invalid label record")
    return LabelRecord(hashlib.sha256(line.strip()).hexdigest()[:16], **fields)
