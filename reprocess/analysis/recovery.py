"""Whether a search recovered the published bursts that its data contain."""

import math
from pathlib import Path

import pandas as pd

from reprocess.catalog.query import sql
from reprocess.catalog.storage import layout
from reprocess.crossmatch.published_bursts import (
    RECEIVER_SPAN_DEG,
    TIME_TOLERANCE_S,
    PublishedBurst,
    load_published_bursts,
)

BEAM_RADIUS_DEG = 0.12  # a beam this close to the published position is the one that saw it


def build_recovery_report(catalog: layout.PathLike) -> list[str]:
    """A line for each published burst whose data was searched, saying whether it was recovered."""

    def build_lines(connection: sql.Connection) -> list[str]:
        lines = []
        for burst in load_published_bursts():
            files = _find_covering_files(connection, burst)
            if len(files):
                outcome = _describe_outcome(connection, burst, files)
                lines.append(f"{burst.name} (DM {burst.dm:g}, S/N {burst.snr:g}): {outcome}")
        return lines

    return sql.run_query(catalog, build_lines)


def _find_covering_files(connection: sql.Connection, burst: PublishedBurst) -> pd.DataFrame:
    files = connection.execute(
        """SELECT collection, file, beam, ra_deg, dec_deg, duration_s,
               coalesce($mjd BETWEEN start_mjd AND start_mjd + duration_s / 86400, false) AS in_time
           FROM files WHERE status = 'done'
               AND (in_time OR ($stem <> '' AND contains(upper(file), $stem)))""",
        {"mjd": None if math.isnan(burst.mjd) else burst.mjd, "stem": Path(burst.file).stem},
    ).df()
    if files.empty:
        return files
    separation_deg = burst.compute_separation_deg(files)
    numbered = files["beam"].isin([burst.beam]) & ~(separation_deg > RECEIVER_SPAN_DEG)
    by_header = files["in_time"] & ((separation_deg < BEAM_RADIUS_DEG) | numbered)
    # The name alone suffices, so that a misread start time cannot hide a missed burst.
    by_name = burst.match_file_names(files["file"]) & ~(files["duration_s"] < burst.time_s)
    return files[by_header | by_name]


def _describe_outcome(
    connection: sql.Connection, burst: PublishedBurst, files: pd.DataFrame
) -> str:
    rows = connection.execute(
        """SELECT collection, file, candidate_id, time_s, mjd, dm, snr, accepted, reject_reason
           FROM candidates WHERE file IN (SELECT unnest($files))
           ORDER BY accepted DESC, snr DESC""",
        {"files": files["file"].tolist()},
    ).df()
    if len(rows):
        rows = rows.merge(files[["collection", "file"]])
        # If no time is published, any time in the file matches.
        at_offset = ~((rows["time_s"] - burst.time_s).abs() > TIME_TOLERANCE_S)
        in_time = burst.match_times(rows) | (burst.match_file_names(rows["file"]) & at_offset)
        rows = rows[in_time & burst.match_dms(rows)]
    if rows.empty:
        return f"NOT recovered in {files['file'].min()}"
    best = rows.iloc[0]
    verdict = "recovered" if best["accepted"] else f"found but rejected ({best['reject_reason']})"
    return f"{verdict} at DM {best['dm']:.0f}, S/N {best['snr']:.1f}, as {best['candidate_id']}"
