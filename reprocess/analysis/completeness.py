"""Search completeness, measured from the bursts that were injected into its data."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

from reprocess.catalog.export.columns import COMPLETENESS
from reprocess.catalog.query.filters import (
    Filters,
    build_simulation_condition,
    warn_of_unknown_names,
)
from reprocess.catalog.query.sql import Connection, fetch_records, format_number, run_query
from reprocess.catalog.storage import layout

BRIGHT_SNR = 10.0  # far enough above the detection threshold that noise alone loses almost none
BIN_EDGES = {
    "snr_ideal": (0, 6, 7, 8, 9, 10, 12, 15, 20, 30, math.inf),
    "fluence_jy_ms": (0, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 30, 100, math.inf),
    "dm": (0, 30, 100, 300, 1000, 2000, 3500, math.inf),
    "width_ms": (0, 1, 2, 4, 8, 16, 32, 64, 128, math.inf),
    "band_fraction": (0, 0.25, 0.5, 0.75, math.inf),
}
BRIGHTNESS_AXES = ("snr_ideal", "fluence_jy_ms")  # the other curves count only bright bursts

# The fluence is the equivalent on the beam's axis, as for `fluence_limit_jy_ms`.
_INJECTIONS_SQL = """
    CREATE TEMP TABLE injected AS
    SELECT snr_ideal, fluence_jy_ms * coalesce(beam_response, 1) AS fluence_jy_ms, dm, width_ms,
        band_fraction, recovered, lost_at, snr_ideal >= {bright_snr} AS bright
    FROM injections ANTI JOIN flags
        ON injections.collection = flags.collection AND injections.file = flags.file
        AND time_s BETWEEN from_s AND coalesce(to_s, 'inf')
    WHERE recovered IS NOT NULL AND {condition}
"""


@dataclass(frozen=True)
class CompletenessBin:
    low: float
    high: float
    n: int
    recovered: int
    fraction: float
    lower: float  # the 68% interval
    upper: float


@dataclass(frozen=True)
class Completeness:
    curves: dict[str, list[CompletenessBin]]  # by column of `injections`; empty bins are omitted
    bright_snr: float  # the curves not in BRIGHTNESS_AXES count only bursts at least this bright
    injected: int
    recovered: int
    lost: dict[str, int]  # by the stage that lost them
    lost_bright: dict[str, int]
    hours_searched: float  # summed over beams
    hours_unmasked: float  # the same, minus the fraction masked as RFI
    hours_on_sky: float  # each pointing once, whatever its number of beams
    files_failed: int

    def to_rows(self) -> list[dict[str, Any]]:
        """All curves, with the columns COMPLETENESS."""
        names = [column.name for column in COMPLETENESS]
        return [
            dict(zip(names, (axis, *astuple(each)), strict=True))
            | ({"bin_high": None} if math.isinf(each.high) else {})
            for axis, bins in self.curves.items()
            for each in bins
        ]


def compute_wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 68% score interval, whose width is nonzero even if no or all trials succeed."""
    half = math.sqrt(successes * (trials - successes) / trials + 0.25)
    return (successes + 0.5 - half) / (trials + 1), (successes + 0.5 + half) / (trials + 1)


def measure_completeness(
    path: layout.PathLike,
    collections: Sequence[str] = (),
    bright_snr: float = BRIGHT_SNR,
    *,
    include_simulated: bool = False,
) -> Completeness:
    """Measure completeness over the collections that match a pattern in `collections`, or all.

    The curves against DM, width and bandwidth count only bursts of at least `bright_snr`.
    Otherwise they would show how many faint bursts were injected, not where sensitivity is lost.
    """
    filters = Filters(collection=collections, include_simulated=include_simulated)

    def compute(connection: Connection) -> Completeness:
        warn_of_unknown_names(connection, filters)
        condition = " AND ".join(
            [*filters.build_conditions(), build_simulation_condition(connection, filters)]
        )
        connection.execute(
            _INJECTIONS_SQL.format(bright_snr=format_number(bright_snr), condition=condition)
        )
        outcomes = connection.execute(
            "SELECT recovered, lost_at, count(*), count(*) FILTER (bright) FROM injected "
            "GROUP BY ALL ORDER BY 3 DESC, 2"
        ).fetchall()
        curves = {axis: _compute_curve(connection, axis) for axis in BIN_EDGES}
        if not curves["fluence_jy_ms"]:  # format 1, or a receiver that is not known
            del curves["fluence_jy_ms"]
        return Completeness(
            curves=curves,
            bright_snr=bright_snr,
            injected=sum(n for _, _, n, _ in outcomes),
            recovered=sum(n for recovered, _, n, _ in outcomes if recovered),
            lost={stage: n for recovered, stage, n, _ in outcomes if not recovered},
            lost_bright={stage: n for recovered, stage, _, n in outcomes if not recovered},
            **fetch_records(connection, _EXPOSURE_SQL.format(condition=condition))[0],
        )

    return run_query(path, compute)


# A beam can span several files, and a pointing lasts as long as its longest beam. Unnumbered beams
# are summed as one, so the sum is capped at the files' time span. Dropped rows are excluded from
# seconds_searched and included in masked_fraction, which is a fraction of duration_s.
_EXPOSURE_SQL = """
    WITH selected AS (FROM files WHERE {condition}),
    beams AS (
        SELECT collection, pointing, beam, sum(seconds_searched) AS seconds,
            sum(duration_s * (1 - masked_fraction)) AS unmasked,
            max(start_mjd * 86400 + duration_s) - min(start_mjd * 86400) AS span
        FROM selected WHERE status = 'done' GROUP BY ALL
    ),
    pointings AS (
        SELECT sum(seconds) AS seconds, sum(unmasked) AS unmasked,
            max(least(seconds, span)) AS longest
        FROM beams GROUP BY collection, pointing
    )
    SELECT coalesce(sum(seconds), 0) / 3600 AS hours_searched,
        coalesce(sum(unmasked), 0) / 3600 AS hours_unmasked,
        coalesce(sum(longest), 0) / 3600 AS hours_on_sky,
        (SELECT count(*) FROM selected WHERE status = 'failed') AS files_failed
    FROM pointings
"""


def _compute_curve(connection: Connection, axis: str) -> list[CompletenessBin]:
    edges = BIN_EDGES[axis]
    index = " + ".join(f"({axis} >= {low})::INTEGER" for low in edges[1:-1])
    counts = connection.execute(
        f"SELECT {index}, count(*), count(*) FILTER (recovered) FROM injected "
        f"WHERE {axis} IS NOT NULL AND {'true' if axis in BRIGHTNESS_AXES else 'bright'} "
        "GROUP BY 1 ORDER BY 1"
    ).fetchall()
    return [
        CompletenessBin(edges[i], edges[i + 1], n, k, k / n, *compute_wilson_interval(k, n))
        for i, n, k in counts
    ]
