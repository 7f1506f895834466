"""Decide which copy of each observation a merge keeps, and under which name."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from reprocess.analysis.raw_data.beam import get_file_key
from reprocess.analysis.raw_data.locate import Row, open_file
from reprocess.archive.collection import hash_names
from reprocess.catalog.storage import layout, snapshot
from reprocess.catalog.storage.encoding.reader import read_table
from reprocess.catalog.storage.encoding.schema import make_candidate_id
from reprocess.core.header import SECONDS_PER_DAY
from reprocess.errors import ReprocessError
from reprocess.formats.fingerprint import compute_digest
from reprocess.formats.settings import FormatSettings

SAME_TIME_S = 0.01  # above the rounding of an MJD in any format
SAME_POSITION_DEG = 0.01  # the same, for a position
_FILE_HASH = re.compile(r"[0-9a-f]{12}(?=-t)")  # of collection and file, in the IDs of its rows
_RESULT_COLUMNS = ("pointing", "seconds_searched", "seconds_usable", "seconds_background")

type FileKey = tuple[str, str]


@dataclass(eq=False)
class SourceFile:
    """A row of `files` in one of the catalogues, and what becomes of it."""

    source: Source
    row: Row
    part: Path
    entry: snapshot.PartEntry
    original: SourceFile | None = None  # the kept copy of its observation, which may be itself
    changes: Row = field(default_factory=dict)  # to `row`, in the output
    is_in_output: bool = False  # as results, or as a row that says why it has none

    @property
    def merged_row(self) -> Row:
        return self.row | self.changes

    @cached_property
    def content_hash(self) -> str | None:
        """For a row of format 1, from its samples, if they are still on a local disk."""
        with suppress(ReprocessError, OSError):
            local = self.row | {"location": None}
            return self.row["content_hash"] or compute_digest(open_file(local, FormatSettings()))
        return None


class Source:
    """A snapshot of a catalogue's files. It is only read."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[FileKey, SourceFile] = {}
        self.renamed_hashes: dict[str, str] = {}
        for directory in layout.list_collection_directories(root):
            self.files |= layout.retry_read(self._read_files, directory)

    def list_searched(self) -> list[SourceFile]:
        return [file for file in self.files.values() if file.row["status"] == "done"]

    def translate_id(self, row_id: str) -> str:
        """The ID of one of its rows in the output, which differs only if its file was renamed."""
        return _FILE_HASH.sub(lambda match: self.renamed_hashes.get(match[0], match[0]), row_id)

    def _read_files(self, directory: Path) -> dict[FileKey, SourceFile]:
        files = {}
        for part in snapshot.resolve_parts(directory):
            rows = read_table(part.path, "files").to_pylist()
            for entry in part.get_current_entries():
                row = rows[entry.position]
                files[get_file_key(row)] = SourceFile(self, row, part.path, entry)
        return files


def plan_merge(output: Source, inputs: Sequence[Source]) -> None:
    """Fill in `original`, `changes` and `is_in_output` of every file.

    The output's own results come first, so that repeating a merge changes nothing. Next come newer
    algorithms, and then pointings of which more beams were searched together.
    """
    sizes = Counter((s, f.row["pointing"]) for s in inputs for f in s.list_searched())
    searched = sorted(
        (file for source in inputs for file in source.list_searched()),
        key=lambda f: (-(f.row["algorithm_version"] or 1), -sizes[f.source, f.row["pointing"]]),
    )
    names = {key for key, file in output.files.items() if file.entry.has_results}
    kept_by_second: dict[int, list[SourceFile]] = defaultdict(list)
    for file in (*output.list_searched(), *searched):
        second = round((file.row["start_mjd"] or 0) * SECONDS_PER_DAY)
        nearby = [kept for offset in (-1, 0, 1) for kept in kept_by_second[second + offset]]
        copies = (kept for kept in nearby if file.source is not output and _is_copy(file, kept))
        file.original = next(copies, file)
        if file.original is file:
            file.is_in_output = True
            kept_by_second[second].append(file)
            if file.source is not output:
                _separate_names(file, names, nearby)
                names.add(get_file_key(file.merged_row))
    _plan_other_rows([file for source in inputs for file in source.files.values()], names, output)


def _is_copy(file: SourceFile, kept: SourceFile) -> bool:
    first, second = file.row, kept.row
    if first["content_hash"] and second["content_hash"]:
        return bool(first["content_hash"] == second["content_hash"])
    if (first["commit_id"], first["file"]) == (second["commit_id"], second["file"]):
        return True
    # Format 1 identifies no content, so the headers decide unless both have samples to hash.
    tolerances = {"start_mjd": SAME_TIME_S / SECONDS_PER_DAY, "duration_s": SAME_TIME_S}
    tolerances |= dict.fromkeys(("ra_deg", "dec_deg"), SAME_POSITION_DEG)
    tolerances |= dict.fromkeys(("beam", "nchan", "nbits", "is_simulated"), 0)
    tolerances["freq_hi_mhz"] = 1e-3
    if any(abs((first[n] or 0) - (second[n] or 0)) > limit for n, limit in tolerances.items()):
        return False
    if file.content_hash and kept.content_hash:
        return file.content_hash == kept.content_hash
    if first["fingerprint"] and second["fingerprint"]:
        return bool(first["fingerprint"] == second["fingerprint"])
    is_renamed = first["commit_id"] == second["commit_id"] and file.source is not kept.source
    return is_renamed or bool(first["start_mjd"] and (first["beam"] or first["ra_deg"]))


def _separate_names(file: SourceFile, names: set[FileKey], nearby: list[SourceFile]) -> None:
    """Rename a file, or its pointing, if different data already have that name."""
    row = file.row
    collection, name = get_file_key(row)
    while (collection, name) in names:
        name = f"{row['file']}#{hash_names(name, row['commit_id'])}"
    if name != row["file"]:
        file.changes["file"] = name
        old, new = (_hash_file_name(collection, each) for each in (row["file"], name))
        file.source.renamed_hashes[old] = new
    if any(
        other.source is not file.source
        and other.row["commit_id"] != row["commit_id"]
        and other.merged_row["pointing"] == row["pointing"]
        and (other.row["beam"] == row["beam"] or other.row["is_simulated"] != row["is_simulated"])
        for other in nearby
    ):
        file.changes["pointing"] = f"{row['pointing']}_{hash_names(row['commit_id'])}"


def _plan_other_rows(files: list[SourceFile], names: set[FileKey], output: Source) -> None:
    """A dropped copy becomes a duplicate. It, or a failure, gets a row if its name is free."""
    by_name = {(file.source, "/".join(get_file_key(file.row))): file for file in files}
    for file in sorted(files, key=lambda file: not file.entry.has_results):
        if named := by_name.get((file.source, file.row["duplicate_of"])):
            file.original = named.original
        key = get_file_key(file.row)
        if file.is_in_output or key in names or (key in output.files and not file.original):
            continue
        file.is_in_output = True
        names.add(key)
        if file.original:
            name = "/".join(get_file_key(file.original.merged_row))
            file.changes = dict.fromkeys(_RESULT_COLUMNS) | {
                "status": "skipped",
                "message": f"a duplicate of {name}, which holds its results",
                "duplicate_of": name,
                "content_hash": file.original.row["content_hash"],
            }


def _hash_file_name(collection: str, file: str) -> str:
    return make_candidate_id(collection, file, 0, 0).partition("-")[0]
