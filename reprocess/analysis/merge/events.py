"""Link the rows of one burst where a merge brings beams of a pointing together."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from reprocess.analysis.merge.plan import Source, SourceFile
from reprocess.analysis.raw_data.beam import build_header, get_file_key
from reprocess.analysis.raw_data.locate import Row
from reprocess.catalog.query.api import query
from reprocess.core.dispersion import compute_delay_s
from reprocess.search.matching import compute_separation_s
from reprocess.selection.grouping import group_rows

_COLUMNS = (
    "candidate_id, collection, file, time_s, dm, snr, width_ms, saturated, "
    "ref_freq_mhz, freq_lo_mhz, freq_hi_mhz"
)


def list_mixed_pointings(sources: Sequence[Source]) -> list[list[SourceFile]]:
    """The kept files of each pointing that no single catalogue holds exactly."""
    before, after = defaultdict(list), defaultdict(list)
    for source in sources:
        for file in source.list_searched():
            before[source, file.row["pointing"]].append(file)
            if file.original is file:
                after[file.merged_row["pointing"]].append(file)

    def identify_files(files: list[SourceFile]) -> frozenset[tuple[object, ...]]:
        return frozenset((f.row["commit_id"], f.row["beam"], f.row["start_mjd"]) for f in files)

    existing = set(map(identify_files, before.values()))
    return [files for files in after.values() if identify_files(files) not in existing]


def regroup_events(pointings: list[list[SourceFile]]) -> dict[str, Row]:
    """{candidate_id in the output: its new event_id, is_primary and n_beams}."""
    candidates, changes = _read_candidates([file for files in pointings for file in files]), {}
    for files in pointings:
        beams = {file.row["beam"] or file: file.row for file in files}
        headers, tables = {key: build_header(row) for key, row in beams.items()}, []
        for file in filter(candidates.__contains__, files):
            key, table = file.row["beam"] or file, candidates[file]
            time_s = table["time_s"] + build_header(file.row).seconds_after(headers[key])
            tables.append(table.assign(time_s=time_s, beam_index=list(beams).index(key)))
        if tables:
            rows = pd.concat(tables, ignore_index=True)
            grouping = group_rows(rows, list(headers.values()))
            ids, sizes = rows["candidate_id"].tolist(), np.bincount(grouping.event_index).tolist()
            for name, event in zip(ids, grouping.event_index, strict=True):
                event_id = ids[grouping.primaries[event]]
                values = event_id, event_id == name, sizes[event]
                changes[name] = dict(
                    zip(("event_id", "is_primary", "n_beams"), values, strict=True)
                )
    return changes


def map_candidate_ids(source: Source, ids: Sequence[str]) -> dict[str, str | None]:
    """For those `ids` that are on a dropped copy: the same burst's ID in the kept copy.

    An ID whose burst the kept copy's search did not find is mapped to None.
    """
    sql = f"SELECT {_COLUMNS} FROM candidates WHERE candidate_id IN (SELECT unnest(?::VARCHAR[]))"
    pairs = []
    for row in query(source.root, sql, [list(ids)]).to_dict("records") if ids else ():
        file = source.files[get_file_key(row)]
        if file.original and file.original is not file:
            pairs.append((row, file.original))
    candidates = _read_candidates([original for _, original in pairs])
    return {row["candidate_id"]: _match_burst(row, candidates.get(kept)) for row, kept in pairs}


def _match_burst(row: Row, others: pd.DataFrame | None) -> str | None:
    if others is not None:
        band_mhz = np.array([row["freq_hi_mhz"], row["freq_lo_mhz"]])
        separation_s = compute_separation_s(
            others["time_s"] - row["time_s"],
            others["dm"] - row["dm"],
            compute_delay_s(1, band_mhz, row["ref_freq_mhz"]),
        )
        widths = separation_s / ((others["width_ms"] + row["width_ms"]) / 1e3)
        if widths.min() <= 1:
            return str(others["candidate_id"][widths.idxmin()])
    return None


def _read_candidates(files: Sequence[SourceFile]) -> dict[SourceFile, pd.DataFrame]:
    """With the IDs that they have in the output. A file that has none is left out."""
    names_by_source = defaultdict(set)
    tables: dict[SourceFile, pd.DataFrame] = {}
    for file in files:
        names_by_source[file.source].add(file.row["file"])
    sql = f"SELECT {_COLUMNS} FROM candidates WHERE file IN (SELECT unnest(?::VARCHAR[]))"
    for source, names in names_by_source.items():
        rows = query(source.root, f"{sql} ORDER BY candidate_id", [list(names)])
        rows["candidate_id"] = rows["candidate_id"].map(source.translate_id)
        tables |= {source.files[key]: table for key, table in rows.groupby(["collection", "file"])}
    return tables
