"""Upgrade a format 1 catalogue before the first write to it.

Only files that hold secrets, and the small `runs` files, are rewritten here. The other parts stay
readable as they are, and compaction converts them.
"""

import logging
from pathlib import Path

from reprocess.catalog.storage import checksums, layout, snapshot
from reprocess.catalog.storage.encoding import conversions
from reprocess.core.redaction import redact

log = logging.getLogger(__name__)


def upgrade_catalog(path: layout.PathLike) -> Path:
    """Return the root directory of a catalogue that is ready to be written."""
    root, description = layout.get_absolute_path(path), layout.read_description(path)
    if description["format_version"] == layout.FORMAT_VERSION and not description.get("upgrading"):
        return root
    with layout.translate_write_errors(root):
        # The version changes first, so that older programs refuse what follows.
        layout.update_description(root, upgrading=True)
        layout.clear_staging(root)
        _upgrade_runs(root)
        is_complete = True
        for directory in layout.list_collection_directories(root):
            try:
                layout.retry_read(_redact_parts, root, directory)
            except layout.DamagedPartError as error:
                log.warning("%s", error)
                is_complete = False
        layout.update_description(root, upgrading=not is_complete)
    return root


def _upgrade_runs(root: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from reprocess.catalog.storage.encoding.parts import write_run

    for file in layout.list_run_files(root):
        if not checksums.get_run_manifest_path(file).exists():
            data = layout.retry_read(file.read_bytes)
            try:
                (row,) = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False).to_pylist()
            except (pa.ArrowException, OSError, ValueError) as error:
                log.warning(
                    "%s is damaged (%s): delete it, as no result depends on it", file, error
                )
            else:
                write_run(root, file, row)


def _redact_parts(root: Path, directory: Path) -> None:
    import pyarrow.parquet as pq

    from reprocess.catalog.storage.encoding import parts, reader

    for part in snapshot.drop_superseded(root, directory):
        if snapshot.read_part_manifest(part.path)["schema"] is None:
            # TableReader would return the text already redacted.
            with (
                reader.translate_read_errors(part.path),
                (part.path / "files.parquet").open("rb") as f,
            ):
                columns = conversions.REDACTED_COLUMNS["files"]
                stored = pq.ParquetFile(f, pre_buffer=False).read(columns, use_threads=False)
            if any(text and redact(text) != text for c in stored for text in c.to_pylist()):
                parts.merge_into_new_part(root, [part])
