"""Which rows are current.

A published part is immutable. Each input file's rows are current in exactly one part: the one with
the greatest (has results, commit_id, revision, part name) for that file. That total order is known
from the parts alone, so any number of processes can commit, compact and delete without locks, and
no interleaving of them lets a failed attempt replace results.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from reprocess.catalog.storage import checksums, layout

_FORMAT_1_FILES = ("candidates.parquet", "files.parquet", "injections.parquet", layout.PICTURES)
_ENTRY_COLUMNS = (
    *("file", "status", "duplicate_of", "commit_id", "revision"),
    *("n_candidates", "n_accepted"),
)
_CACHED_PARTS = 128  # more than a collection has between merges


class PartEntry(NamedTuple):
    """The index of one input file's rows in a part.

    Accepted and rejected candidates are in different row groups. Within each, rows are grouped by
    file, in the order of `files`.
    """

    file: str
    has_results: bool  # it was searched, or is a duplicate of a file that was
    commit_id: str
    revision: int
    position: int  # its row in `files`, and its batch in the pictures
    ranges: dict[bool, tuple[int, int]]  # accepted: (first row among those, row count)

    @property
    def version(self) -> tuple[bool, str, int]:
        return self.has_results, self.commit_id, self.revision


@dataclass(frozen=True)
class Part:
    path: Path
    superseded: frozenset[str] = frozenset()  # the files whose rows here are not current

    def get_current_entries(self) -> list[PartEntry]:
        return [entry for entry in read_entries(self.path) if entry.file not in self.superseded]


def read_part_manifest(part: Path) -> dict[str, Any]:
    """`files` maps each of the part's files to its checksums, and `schema` names its columns.

    For a part of format 1, those are all None.
    """
    try:
        manifest = checksums.read_manifest(part / checksums.MANIFEST)
    except checksums.ChecksumError:
        raise layout.DamagedPartError(part, f"{checksums.MANIFEST} fails its checksum") from None
    if manifest is None:
        names = [file.name for file in part.iterdir()]
        part.stat()  # a part that is being deleted must not be read as one without tables
        return {"files": dict.fromkeys([*_FORMAT_1_FILES, *names]), "schema": None}
    return manifest


@lru_cache(maxsize=_CACHED_PARTS)
def read_entries(part: Path) -> tuple[PartEntry, ...]:
    from reprocess.catalog.storage.encoding.reader import (
        read_table,  # a compacted catalogue needs no Arrow
    )

    entries = []
    accepted = rejected = (0, 0)
    for position, row in enumerate(read_table(part, "files", _ENTRY_COLUMNS).to_pylist()):
        accepted = (sum(accepted), row["n_accepted"])
        rejected = (sum(rejected), row["n_candidates"] - row["n_accepted"])
        has_results = row["status"] == "done" or row["duplicate_of"] is not None
        version = (has_results, row["commit_id"], row["revision"])
        entries.append(
            PartEntry(row["file"], *version, position, {True: accepted, False: rejected})
        )
    return tuple(entries)


def index_current_files(directory: Path) -> dict[str, tuple[Path, PartEntry]]:
    """Each file of a collection, with the part that holds its current rows."""
    return {
        entry.file: (part.path, entry)
        for part in resolve_parts(directory)
        for entry in part.get_current_entries()
    }


def resolve_parts(directory: Path) -> list[Part]:
    """A collection's parts, oldest first, with what is superseded in each."""
    paths = layout.list_parts(directory)
    if len(paths) == 1:
        return [Part(paths[0])]
    entries = {path: read_entries(path) for path in paths}
    ranked = sorted((e.version, path.name, e.file) for path in paths for e in entries[path])
    current_part = {file: name for _, name, file in ranked}
    return [
        Part(path, frozenset(e.file for e in entries[path] if current_part[e.file] != path.name))
        for path in paths
    ]


def drop_superseded(root: Path, directory: Path) -> list[Part]:
    """Delete the parts that have no current row, and return the others."""
    remaining = []
    for part in resolve_parts(directory):
        if part.superseded and not part.get_current_entries():
            layout.remove_directory(root, part.path)
        else:
            remaining.append(part)
    return remaining
