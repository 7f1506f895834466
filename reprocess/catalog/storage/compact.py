"""Merge small parts and delete superseded ones. Safe to kill, and to run beside other writers."""

from collections.abc import Iterator
from pathlib import Path

from reprocess.catalog.storage import layout, snapshot
from reprocess.catalog.storage.encoding.parts import merge_into_new_part
from reprocess.catalog.storage.snapshot import Part
from reprocess.catalog.storage.upgrade import upgrade_catalog
from reprocess.catalog.tables import PART_SCHEMA_DIGEST

MAX_PART_BYTES = 2**31  # bounds the time and the free disk space that one merge needs


def compact_catalog(path: layout.PathLike, collection: str | None = None) -> None:
    """Leave a collection, or all of them, as few parts: current rows in the current schema."""
    root = upgrade_catalog(path)
    layout.clear_staging(root)
    if collection is None:
        directories = layout.list_collection_directories(root)
    else:
        directories = [layout.get_collection_directory(root, collection)]
    with layout.translate_write_errors(root):
        for directory in directories:
            layout.retry_read(merge_parts, root, directory)


def merge_parts(root: Path, directory: Path, skip_large: bool = False) -> None:
    """With `skip_large`, leave out parts that are larger than all smaller ones together.

    A row is then copied only when its part at least doubles, so a long run's merging stays cheap.
    """
    parts = snapshot.drop_superseded(root, directory)
    sizes = {part: sum(file.stat().st_size for file in part.path.iterdir()) for part in parts}
    parts.sort(key=sizes.__getitem__)
    while skip_large and parts and 2 * sizes[parts[-1]] > sum(sizes[part] for part in parts):
        parts.pop()
    for group in _group_by_size(parts, sizes):
        is_outdated = snapshot.read_part_manifest(group[0].path)["schema"] != PART_SCHEMA_DIGEST
        if len(group) > 1 or group[0].superseded or is_outdated:
            merge_into_new_part(root, sorted(group, key=lambda part: part.path))


def _group_by_size(parts: list[Part], sizes: dict[Part, int]) -> Iterator[list[Part]]:
    group: list[Part] = []
    total_bytes = 0
    for part in parts:
        if group and total_bytes + sizes[part] > MAX_PART_BYTES:
            yield group
            group, total_bytes = [], 0
        group.append(part)
        total_bytes += sizes[part]
    if group:
        yield group
