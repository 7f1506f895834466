"""`--dry-run`: what a run would do, from the listings alone."""

from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes

from reprocess.archive.collection import Collection
from reprocess.archive.scratch import Scratch, estimate_scratch_bytes
from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage import layout
from reprocess.core.terminal import format_table_lines
from reprocess.errors import Unavailable
from reprocess.pipeline.cluster.startup import count_planned_cores
from reprocess.pipeline.execution.summary import format_duration
from reprocess.pipeline.inventory.catalog_index import CatalogIndex
from reprocess.pipeline.inventory.resume import compare_listing
from reprocess.pipeline.settings import Settings

NOMINAL_S_PER_BYTE = 4.5 / 101e6  # a survey beam on one core
NOMINAL_BYTES_PER_S = 20e6  # the portal's assumed download rate
# Below 1 GB, start-up time dominates the measured rate.
RATE_QUERY = """
    SELECT sum(convert_s + search_s + classify_s + inject_s + coalesce(calibrate_s, 0))
        / sum(size_bytes) AS s_per_byte
    FROM files WHERE status = 'done' HAVING sum(size_bytes) > 1e9"""


@dataclass(frozen=True)
class Estimate:
    collections: list[dict[str, Any]]  # collection, finished, to_search, bytes, note
    download_bytes: int
    scratch_bytes: int
    core_s: float
    cores: int | None  # None at a scheduler's address
    measured: bool  # whether the rate is this catalogue's own

    @property
    def ok(self) -> bool:
        return not any(row["note"] for row in self.collections)

    def __str__(self) -> str:
        file_count, size_bytes = (
            sum(row[k] for row in self.collections) for k in ("to_search", "bytes")
        )
        rate = "this catalogue's rate" if self.measured else "4.5 s per 101 MB survey beam"
        time = f"{format_duration(self.core_s)} on one core"
        if (cores := min(self.cores or 1, file_count)) > 1:
            time += f", {format_duration(self.core_s / cores)} on {cores}"
        lines = [
            *format_table_lines(
                list(self.collections[0]), (list(r.values()) for r in self.collections)
            ),
            "",
            f"To search: {file_count} files, {format_bytes(size_bytes)}",
            f"Scratch disk: up to {format_bytes(self.scratch_bytes)}",
            f"Estimated time: {time} (at {rate}, excluding start-up)",
        ]
        if self.download_bytes:
            lines.append(
                f"To download: {format_bytes(self.download_bytes)}, which takes "
                f"{format_duration(self.download_bytes / NOMINAL_BYTES_PER_S)} at 20 MB/s"
            )
        return "\n".join(lines)


def estimate_run(collections: list[Collection], settings: Settings) -> Estimate:
    catalog = settings.run.catalog
    rows: list[dict[str, Any]] = []
    download_bytes = needed_bytes = 0
    for collection in collections:
        try:
            entries, note = collection.list_entries(), ""
        except Unavailable as error:
            entries, note = [], str(error)
        index = CatalogIndex(settings)
        pending = compare_listing(collection, entries, index, settings.run.rerun_outdated).pending
        download_bytes += sum(e.size for e in pending if not collection.get_local_path(e))
        needed_bytes += sum(estimate_scratch_bytes(collection, entry) for entry in pending)
        rows.append(
            {
                "collection": collection.name,
                "finished": len(entries) - len(pending),
                "to_search": len(pending),
                "bytes": sum(entry.size for entry in pending),
                "note": note,
            }
        )
    measured = query_records(catalog, RATE_QUERY) if layout.is_catalog(catalog) else []
    s_per_byte = measured[0]["s_per_byte"] if measured else NOMINAL_S_PER_BYTE
    return Estimate(
        rows,
        download_bytes,
        min(needed_bytes, Scratch(settings.archive, catalog).limit_bytes),
        s_per_byte * sum(row["bytes"] for row in rows),
        count_planned_cores(settings.run),
        bool(measured),
    )
