"""The settings that a catalogue is bound to, and the record of its runs."""

import dataclasses
import json
import secrets
import shlex
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import reprocess
from reprocess.catalog.storage import layout, snapshot
from reprocess.catalog.storage.encoding.parts import write_run
from reprocess.catalog.storage.upgrade import upgrade_catalog
from reprocess.core.redaction import redact
from reprocess.errors import ReprocessError


def get_setting_values(*groups: Any, all_fields: bool = False) -> dict[str, Any]:
    """The fields of settings objects: those that change results, or all."""
    return {
        field.name: getattr(group, field.name)
        for group in groups
        for field in dataclasses.fields(group)
        if all_fields or field.metadata.get("changes_results", True)
    }


def get_default_values(*groups: Any) -> dict[str, Any]:
    """The default of each field of settings objects."""
    return {field.name: field.default for group in groups for field in dataclasses.fields(group)}


def bind_settings(
    path: layout.PathLike,
    settings: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
    superseded: Mapping[str, Any] | None = None,
) -> Path:
    """Create the catalogue, or refuse settings other than those that made its results.

    A setting that is newer than the catalogue counts as having had its value in `defaults`.
    `superseded` holds stored values that `settings` may replace.
    """
    root, normalized = layout.get_absolute_path(path), _normalize_settings(settings)
    # Before the test for catalog.json, since a concurrent first run writes that before any part.
    has_parts = any(map(layout.list_parts, layout.list_collection_directories(root)))
    if layout.is_catalog(root):
        conflict = _find_settings_conflict(root, {**settings, **(superseded or {})}, defaults)
        if conflict and layout.retry_read(_has_results, root):
            raise ReprocessError(conflict)
        upgrade_catalog(root)
        if not conflict and layout.read_description(root)["settings"] == normalized:
            return root
    elif has_parts:
        raise ReprocessError(f"{root} has lost its {layout.DESCRIPTION}: restore that file")
    layout.update_description(root, settings=normalized, unfinished=None)
    return root


def check_settings(root: Path, settings: Mapping[str, Any]) -> None:
    if conflict := _find_settings_conflict(root, settings):
        raise ReprocessError(conflict)


def record_run(path: layout.PathLike, settings: Mapping[str, Any], **columns: str | None) -> str:
    """Add this process to `runs`, with `weights` and such as `columns`. Returns its `run_id`."""
    root = upgrade_catalog(path)
    started = datetime.now(UTC).replace(tzinfo=None)
    run_id = f"{started:%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"
    row = {
        "run_id": run_id,
        "started": started,
        # Redacted before quoting, which could split a secret.
        "command": shlex.join(map(redact, sys.argv)).encode(errors="replace").decode(),
        "version": reprocess.__version__,
        **columns,
        "settings": json.dumps(_normalize_settings(settings)),
    }
    write_run(root, root / "runs" / f"{run_id}.parquet", row)
    return run_id


def _normalize_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` as they are stored: JSON types, without secrets."""
    values = json.loads(json.dumps(settings, default=str))
    return {name: redact(v) if isinstance(v, str) else v for name, v in values.items()}


def _find_settings_conflict(
    root: Path, settings: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> str | None:
    description = layout.read_description(root)
    if unfinished := description["unfinished"]:
        return f"`reprocess {unfinished}` has not finished on {root}: wait, or run it again"
    requested = _normalize_settings(settings)
    implied = {name: (defaults or {}).get(name, value) for name, value in settings.items()}
    stored = _normalize_settings(implied) | description["settings"]
    changes = [
        f"{name} was {json.dumps(value)} and is now {json.dumps(requested.get(name))}"
        for name, value in sorted(stored.items())
        if value != requested.get(name)
    ]
    if not changes:
        return None
    return (
        f"the catalogue in {root} was made with other settings: {'; '.join(changes)}. "
        "Use the same settings, or a new --catalog"
    )


def _has_results(root: Path) -> bool:
    return any(
        entry.has_results
        for directory in layout.list_collection_directories(root)
        for part in layout.list_parts(directory)
        for entry in snapshot.read_entries(part)
    )
