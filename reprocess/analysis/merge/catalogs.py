"""`reprocess merge`. Every write is one rename, and repeating the command completes it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.compute as pc

from reprocess.analysis.merge.events import list_mixed_pointings, regroup_events
from reprocess.analysis.merge.plan import Source, SourceFile, plan_merge
from reprocess.analysis.merge.records import copy_records
from reprocess.analysis.raw_data.locate import Row
from reprocess.catalog.outputs import check_output
from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage import layout
from reprocess.catalog.storage.compact import compact_catalog
from reprocess.catalog.storage.encoding import pictures
from reprocess.catalog.storage.encoding.parts import Commit, read_in_bulk, stage_part
from reprocess.catalog.storage.encoding.schema import replace_column
from reprocess.catalog.storage.upgrade import upgrade_catalog
from reprocess.errors import ReprocessError

COMMAND = "merge"
_ID_COLUMNS = ("candidate_id", "event_id", "injection_id")


@dataclass(frozen=True)
class MergeSummary:
    added_count: int  # searched files
    copy_count: int
    renamed_count: int
    mixed_count: int  # pointings

    def __str__(self) -> str:
        lines = {
            "Searched files added": self.added_count,
            "Left out, as copies of files in the output": self.copy_count,
            "Renamed, since different data had their name": self.renamed_count,
            "Pointings whose beams were judged in separate runs": self.mixed_count,
        }
        return "\n".join(f"{text}: {count}" for text, count in lines.items())


def merge_catalogs(
    paths: Sequence[layout.PathLike], output: Path, defaults: Mapping[str, Any]
) -> MergeSummary:
    """Add the catalogues `paths` to `output`. `defaults` stand in for settings that one lacks."""
    roots = list(dict.fromkeys(layout.get_catalog_root(path).resolve() for path in paths))
    output = check_output(output, roots, is_directory=True).resolve()
    if output in roots:
        raise ReprocessError(
            f"{output} is both an input and --output: to add to it, omit the input"
        )
    _merge_settings(roots, output, defaults)  # before anything is created
    output.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(output / ".merge.lock", blocking=False):
            return _merge_into(roots, output, _merge_settings(roots, output, defaults))
    except filelock.Timeout:
        raise ReprocessError(f"another merge is writing to {output}: wait for it") from None


def _merge_into(roots: list[Path], output: Path, settings: Row) -> MergeSummary:
    if layout.is_catalog(output):
        upgrade_catalog(output)
    own, *inputs = sources = [Source(root) for root in (output, *roots)]
    plan_merge(own, inputs)
    mixed = list_mixed_pointings(sources)
    events = regroup_events(mixed)
    with layout.translate_write_errors(output):
        layout.update_description(output, settings=settings, unfinished=COMMAND)
        layout.clear_staging(output)
        revised = [file for files in mixed for file in files if file.source is own]
        for file in revised:
            file.changes["revision"] = file.row["revision"] + 1
        # Existing rows go first: once all beams are in the output, a repeat would not regroup them.
        _copy_files(revised, output, events)
        for source in inputs:
            weights = layout.read_description(source.root)["settings"].get("weights")
            for file in source.list_searched() if weights != settings.get("weights") else ():
                file.changes["weights"] = file.row["weights"] or weights
            _copy_files((f for f in source.files.values() if f.is_in_output), output, events)
        for source in inputs:
            copy_records(source, output)
        layout.update_description(output, unfinished=None)
    compact_catalog(output)
    searched = [file for source in inputs for file in source.list_searched()]
    added = [file for file in searched if file.original is file]
    renamed_count = sum("file" in file.changes for file in added)
    return MergeSummary(len(added), len(searched) - len(added), renamed_count, len(mixed))


def _merge_settings(roots: list[Path], output: Path, defaults: Mapping[str, Any]) -> Row:
    """The output's settings. Raises ReprocessError with each one on which catalogues differ."""
    stored = {}
    for root in [output] * layout.is_catalog(output) + roots:
        description = layout.read_description(root)
        if (command := description["unfinished"]) and (root, command) != (output, COMMAND):
            raise ReprocessError(f"`reprocess {command}` has not finished on {root}: run it again")
        stored[root] = description["settings"]
    merged, conflicts = {}, []
    for name in dict.fromkeys(name for settings in stored.values() for name in settings):
        values = {root: json.dumps(s.get(name, defaults.get(name))) for root, s in stored.items()}
        merged[name] = json.loads(next(iter(values.values())))
        if all(json.loads(value) == merged[name] for value in values.values()):
            continue
        # As in a run, the weights of one release may stand beside those of another.
        if name == "weights" and not any(_has_own_model(r, s[name]) for r, s in stored.items()):
            if any(settings[name] == defaults[name] for settings in stored.values()):
                merged[name] = defaults[name]
        else:
            listed = ", ".join(
                f"{value}{' by default' * (name not in stored[root])} in {root}"
                for root, value in values.items()
            )
            conflicts.append(f"{name} is {listed}")
    if conflicts:
        raise ReprocessError(f"cannot merge results of different settings: {'; '.join(conflicts)}")
    return merged


def _has_own_model(root: Path, weights: str) -> bool:
    runs = query_records(root, "SELECT settings FROM runs WHERE weights = ?", [weights])
    return bool(runs) and all(json.loads(run["settings"]).get("model") for run in runs)


def _copy_files(files: Iterable[SourceFile], output: Path, events: Mapping[str, Row]) -> None:
    """Publish one part for each part that holds any of `files`."""
    files_by_part = defaultdict(list)
    for file in files:
        files_by_part[file.part].append(file)
    for part, members in files_by_part.items():
        members.sort(key=lambda file: file.entry.position)
        by_name = {file.row["file"]: file for file in members}
        commits = read_in_bulk(part, [file.entry for file in members])
        directory = layout.get_collection_directory(output, members[0].row["collection"])
        with stage_part(output, (_convert_commit(c, by_name, events) for c in commits)) as staged:
            layout.publish_part(staged, directory)


def _convert_commit(
    commit: Commit, by_name: Mapping[str, SourceFile], events: Mapping[str, Row]
) -> Commit:
    """With the names, IDs and events of the output, and without the results of dropped copies."""
    tables = dict(commit.tables)
    schema = tables["files"].schema
    files = [by_name[name] for name in tables.pop("files")["file"].to_pylist()]
    source = files[0].source
    kept = pa.array([file.row["file"] for file in files if file.original is file], pa.string())
    renames = {file.row["file"]: file.changes for file in files}
    for table, rows in tables.items():
        rows = rows.filter(pc.is_in(rows["file"], kept))
        rows = _update_rows(rows, "file", renames, ("pointing", "file"))
        for name in set(_ID_COLUMNS) & set(rows.column_names) if source.renamed_hashes else ():
            ids = [value and source.translate_id(value) for value in rows[name].to_pylist()]
            rows = replace_column(rows, name, pa.array(ids, pa.string()))
        tables[table] = rows
    tables["candidates"] = _update_rows(
        tables["candidates"], "candidate_id", events, ("event_id", "is_primary", "n_beams")
    )
    tables["files"] = pa.Table.from_pylist([file.merged_row for file in files], schema)

    def convert_pictures() -> Iterator[pa.RecordBatch]:
        for file, batch in zip(files, commit.pictures, strict=True):
            if file.original is not file:
                yield pictures.encode_pictures({})
            elif "file" in file.changes:
                stored = pictures.decode_pictures(batch)
                yield pictures.encode_pictures({source.translate_id(k): stored[k] for k in stored})
            else:
                yield batch

    return Commit(tables, convert_pictures()).replace_tables()


def _update_rows(
    rows: pa.Table, key: str, changes: Mapping[str, Row], columns: Sequence[str]
) -> pa.Table:
    """Set `columns` from {value of the column `key`: {column: value}}."""
    indices = pc.index_in(rows[key], pa.array(list(changes), pa.string()))
    for name in columns:
        values = pa.array([each.get(name) for each in changes.values()], rows[name].type)
        rows = replace_column(rows, name, pc.coalesce(values.take(indices), rows[name]))
    return rows
