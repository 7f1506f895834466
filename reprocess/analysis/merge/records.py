"""Copy what a catalogue stores beside its parts: runs, labels, fits and flags.

Each record keeps its ID, so one that the output already holds is not copied again.
"""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from reprocess.analysis.merge.events import map_candidate_ids
from reprocess.analysis.merge.plan import Source
from reprocess.analysis.raw_data.beam import get_file_key
from reprocess.analysis.raw_data.locate import Row
from reprocess.archive.collection import hash_names, sanitize_name
from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage import checksums, layout
from reprocess.catalog.storage.encoding.parts import write_run
from reprocess.catalog.storage.records import labels
from reprocess.catalog.storage.records.burst_fits import FITS_DIRECTORY
from reprocess.catalog.storage.records.flags import FLAGS_DIRECTORY
from reprocess.errors import ReprocessError

log = logging.getLogger(__name__)


def copy_records(source: Source, output: Path) -> None:
    for run in query_records(source.root, "FROM runs"):
        file = output / "runs" / f"{sanitize_name(run['run_id'])}.parquet"
        if not checksums.get_run_manifest_path(file).exists():
            write_run(output, file, run)

    for file, record in _read_new_records(source.root, output, FLAGS_DIRECTORY).items():
        added = [_move_flag(source, flag) for flag in record["added"]]
        _write_records(output / file, [record | {"added": added}])

    records = {f: [r] for f, r in _read_new_records(source.root, output, FITS_DIRECTORY).items()}
    records |= _read_new_labels(source.root, output)
    ids = sorted({record["candidate_id"] for each in records.values() for record in each})
    moved = map_candidate_ids(source, ids)
    for file, each in records.items():
        for record in each:
            name = record["candidate_id"]
            record["candidate_id"] = moved.get(name, source.translate_id(name)) or name
        _write_records(output / file, each)
    if unmatched := [name for name, new_name in moved.items() if new_name is None]:
        log.warning(
            "The kept copy of their observation has no burst that matches these candidates of %s. "
            "Their labels and fits are stored under the old IDs: %s",
            source.root,
            ", ".join(unmatched),
        )


def _read_new_records(root: Path, output: Path, directory: str) -> dict[Path, Row]:
    """{path in a catalogue: record}, for a directory that has one file per record."""
    records = {}
    for file in sorted((root / directory).glob("[!.]*.json")):
        if not (output / directory / file.name).exists():
            try:
                records[file.relative_to(root)] = checksums.decode_record(file.read_bytes())
            except checksums.ChecksumError:
                raise ReprocessError(f"{file} is damaged: restore it or delete it") from None
    return records


def _read_new_labels(root: Path, output: Path) -> dict[Path, list[Row]]:
    """{path of a new file: records}, for the labels and for those of blind tests below them."""
    files = {}
    for directory in (root / labels.LABELS_DIRECTORY).glob("**/"):
        name = str(directory.relative_to(root))
        existing = labels.LabelStore(output, name).read_records()
        stored = labels.LabelStore(root, name).read_records()
        if ids := [record_id for record_id in stored if record_id not in existing]:
            files[Path(name, f"merged-{hash_names(*ids)}.jsonl")] = [
                {"format_version": layout.FORMAT_VERSION} | stored[key]._asdict() for key in ids
            ]
    return files


def _move_flag(source: Source, flag: Row) -> Row:
    """The flag, on the kept copy of its file."""
    file = source.files.get(get_file_key(flag))
    if not (file and file.original):
        return flag
    return flag | {name: file.original.merged_row[name] for name in ("collection", "file")}


def _write_records(file: Path, records: Iterable[Mapping[str, Any]]) -> None:
    labels.write_shared_file(file, b"\n".join(map(checksums.encode_record, records)))
