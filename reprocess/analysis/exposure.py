"""Exposure: the time, and the solid angle times time, that was searched to each fluence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reprocess.analysis.sky_coverage import (
    MIN_RESPONSE,
    BeamIntervals,
    SkyCoverage,
    compute_coverage,
)
from reprocess.catalog.query.definitions.views import cache_files
from reprocess.catalog.query.filters import (
    Filters,
    build_simulation_condition,
    parse_cone,
    parse_mjd,
    warn_of_unknown_names,
)
from reprocess.catalog.query.sql import Connection, format_number, run_query
from reprocess.catalog.storage import layout
from reprocess.errors import ReprocessError
from reprocess.telescope.receivers import identify_beam

FILE_FILTERS = ("collection", "file", "cone", "since", "until", "include_simulated")
_FLUENCE_STEPS = (1, 1.5, 2, 3, 5, 7)  # per decade, in the default table

_SELECTED_FILES = """
    CREATE TEMP TABLE selected_files AS
    SELECT collection, file, telescope, receiver, beam, ra_deg, dec_deg, duration_s, flags,
        (freq_lo_mhz + freq_hi_mhz) / 2 AS centre_mhz, nullif(start_mjd, 0) * 86400 AS start_s,
        seconds_searched, seconds_usable, seconds_background, background_group, fluence_limit_jy_ms,
        CASE WHEN quality IS NULL AND fluence_limit_jy_ms IS NULL
                THEN 'searched by format 1, with no limit or background'
            WHEN quality = 'unusable' OR seconds_usable = 0 THEN 'unusable'
            WHEN (isfinite(fluence_limit_jy_ms) AND fluence_limit_jy_ms > 0) IS NOT TRUE
                THEN 'with no fluence limit'
            WHEN unflagged_fraction <= 0 THEN 'flagged'
        END AS omission
    FROM _searched_files WHERE {condition}
"""
# The gaps between each file's flags, within the dates. `unflagged_fraction` is of the whole file.
_EXPOSED_INTERVALS = """
    CREATE TEMP TABLE exposed_intervals AS
    SELECT *, greatest(gap_from_s, {since_s} - start_s) AS from_s,
        least(gap_to_s, {until_s} - start_s, duration_s) AS to_s,
        (to_s - from_s) / duration_s AS unflagged_fraction
    FROM (
        SELECT * EXCLUDE (flags), unnest(list_concat([0], [f.to_s FOR f IN flags])) AS gap_from_s,
            unnest(list_concat([f.from_s FOR f IN flags], [duration_s])) AS gap_to_s
        FROM selected_files WHERE omission IS NULL
    )
    WHERE from_s < to_s
"""
_BEAM_GROUPS = """
    SELECT coalesce(telescope, ''), coalesce(receiver, ''), beam, centre_mhz, list(rowid)
    FROM exposed_intervals GROUP BY ALL
"""
_INTERVAL_COLUMNS = """
    SELECT coalesce(start_s + from_s, 'nan') AS start_s, to_s - from_s AS length_s,
        seconds_usable * unflagged_fraction AS usable_s, coalesce(ra_deg, 'nan') AS ra_deg,
        coalesce(dec_deg, 'nan') AS dec_deg, fluence_limit_jy_ms AS limit_jy_ms
    FROM exposed_intervals ORDER BY rowid
"""


@dataclass(frozen=True)
class Exposure:
    rows: list[dict[str, Any]]  # the columns EXPOSURE, by fluence; empty if no file counts
    omitted_files: dict[str, int]  # {reason: number of searched files that are left out}


def measure_exposure(
    path: layout.PathLike, fluences_jy_ms: Sequence[float] = (), **filters: Any
) -> Exposure:
    """The exposure at `fluences_jy_ms`, or at steps from the lowest limit to the highest.

    `filters` are `collection`, `file`, `since`, `until` and `include_simulated`, as in `Filters`,
    and `cone`, which restricts the sky that is counted.
    """
    if not all(0 < fluence < math.inf for fluence in fluences_jy_ms):
        raise ReprocessError(f"a fluence must be positive and finite, got {list(fluences_jy_ms)}")
    cone = filters.pop("cone", None)
    selection = Filters(**filters)
    selection.reject_others("exposure", *FILE_FILTERS)
    beams, omitted_files = run_query(path, lambda connection: select_beams(connection, selection))
    coverage = compute_coverage(beams, parse_cone(cone) if cone else None)
    return Exposure(tabulate_exposure(coverage, fluences_jy_ms), omitted_files)


def select_beams(connection: Connection, filters: Filters) -> tuple[BeamIntervals, dict[str, int]]:
    """Create `exposed_intervals`, and return them with the numbers of files that are left out."""
    cache_files(connection)
    warn_of_unknown_names(connection, filters)
    conditions = [*filters.build_file_conditions(), build_simulation_condition(connection, filters)]
    conditions += Filters(cone=filters.cone).build_conditions()
    if filters.since or filters.until:
        conditions.append("start_mjd > 0")
    connection.execute(_SELECTED_FILES.format(condition=" AND ".join(conditions)))
    since_mjd = parse_mjd(filters.since) if filters.since else -math.inf
    until_mjd = parse_mjd(filters.until, end_of_day=True) if filters.until else math.inf
    connection.execute(
        _EXPOSED_INTERVALS.format(
            since_s=f"{format_number(since_mjd)} * 86400",
            until_s=f"{format_number(until_mjd)} * 86400",
        )
    )
    columns = connection.execute(_INTERVAL_COLUMNS).fetchnumpy()
    fwhm_deg = np.empty(len(columns["start_s"]))
    for telescope, receiver, number, centre_mhz, rows in connection.execute(
        _BEAM_GROUPS
    ).fetchall():
        beam = identify_beam(telescope, receiver, number, centre_mhz)
        fwhm_deg[rows] = beam.compute_fwhm_arcmin(centre_mhz) / 60
    omitted = connection.execute(
        "SELECT omission, count(*) FROM selected_files WHERE omission IS NOT NULL "
        "GROUP BY ALL ORDER BY ALL"
    )
    return BeamIntervals(fwhm_deg=fwhm_deg, **columns), dict(omitted.fetchall())


def tabulate_exposure(
    coverage: SkyCoverage, fluences_jy_ms: Sequence[float] = ()
) -> list[dict[str, Any]]:
    if not len(coverage.hours):
        return []
    return [
        {
            "fluence_limit_jy_ms": float(fluence),
            "hours": coverage.compute_hours(fluence),
            "beam_hours": coverage.compute_beam_hours(fluence),
            "deg2_hours": coverage.compute_deg2_hours(fluence),
        }
        for fluence in sorted(fluences_jy_ms) or _choose_fluences(coverage)
    ]


def _choose_fluences(coverage: SkyCoverage) -> list[float]:
    """Round values, up to the first at which the exposure is complete."""
    lowest, highest = coverage.best_limit_jy_ms.min(), coverage.limit_jy_ms.max() / MIN_RESPONSE
    exponents = range(math.floor(math.log10(lowest)), math.ceil(math.log10(highest)) + 1)
    steps = [float(f"{step}e{exponent}") for exponent in exponents for step in _FLUENCE_STEPS]
    return steps[np.searchsorted(steps, lowest) : np.searchsorted(steps, highest) + 1]


def describe_omitted_files(omitted_files: dict[str, int]) -> list[str]:
    return [f"Files left out, {reason}: {count}." for reason, count in omitted_files.items()]
