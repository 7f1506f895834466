"""The results of `reprocess fit`. They are stored apart from the parts, so no rerun loses them.

Each fit is one immutable record, and the latest for a candidate applies.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reprocess.catalog.storage import checksums, layout
from reprocess.catalog.storage.records.labels import save_record
from reprocess.errors import ReprocessError

FITS_DIRECTORY = "burst_fits"

log = logging.getLogger(__name__)


def save_fit(path: layout.PathLike, row: Mapping[str, Any]) -> None:
    """Store a row of `burst_fits`. It is on disk when this returns."""
    save_record(path, FITS_DIRECTORY, row)


def read_fit_rows(root: Path) -> list[dict[str, Any]]:
    """The rows of `burst_fits`. A damaged record is logged and ignored."""
    rows = []
    for file in sorted((root / FITS_DIRECTORY).glob("[!.]*.json")):
        try:
            rows.append(checksums.decode_record(layout.retry_read(file.read_bytes)))
        except checksums.ChecksumError:
            log.warning("%s is damaged and ignored: delete it, and repeat that fit", file)
            continue
        if rows[-1].pop("format_version") > layout.FORMAT_VERSION:
            raise ReprocessError(f"{file} is in a newer format: upgrade reprocess")
    rows.sort(key=lambda row: row["fitted_at"])
    return list({row["candidate_id"]: row for row in rows}.values())
