"""Data that users have excluded. Flags are stored apart from the results, so no rerun loses them.

Each command publishes one immutable record, which adds flags or withdraws them by ID. The order of
records has no effect, so concurrent writers need neither locks nor equal clocks.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reprocess.catalog.storage import checksums, layout
from reprocess.catalog.storage.records.labels import save_record
from reprocess.errors import ReprocessError

FLAGS_DIRECTORY = "flags"


def write_flag_record(
    path: layout.PathLike, added: Sequence[Mapping[str, Any]] = (), withdrawn: Sequence[str] = ()
) -> None:
    """Store the rows `added`, and withdraw each `flag_id` in `withdrawn`, in one rename."""
    save_record(path, FLAGS_DIRECTORY, {"added": added, "withdrawn": withdrawn})


def read_flag_rows(root: Path) -> list[dict[str, Any]]:
    """The flags that have not been withdrawn."""
    rows: dict[str, dict[str, Any]] = {}
    withdrawn: set[str] = set()
    for file in sorted((root / FLAGS_DIRECTORY).glob("[!.]*.json")):
        try:
            record = checksums.decode_record(layout.retry_read(file.read_bytes))
        except checksums.ChecksumError:
            # Ignoring the record would put excluded data back into every result.
            raise ReprocessError(
                f"{file} is damaged: restore it, or delete it and repeat that `reprocess flag`"
            ) from None
        rows |= {f"{file.stem}-{index}": row for index, row in enumerate(record["added"])}
        withdrawn.update(record["withdrawn"])
    return [row | {"flag_id": key} for key, row in rows.items() if key not in withdrawn]
