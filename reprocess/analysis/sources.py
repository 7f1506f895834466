"""Join selected events into sources by position and DM: pulsars, RRATs, repeaters and one-offs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyConnection
from scipy.spatial import KDTree
from scipy.special import gammainc

from reprocess.analysis.period import MIN_PULSES, find_period
from reprocess.core.coordinates import to_unit_vectors
from reprocess.core.header import SECONDS_PER_DAY
from reprocess.crossmatch.pulsars import DEFAULT_RADIUS_DEG, compute_dm_tolerance

MAX_OFFSET_RADII = 1.5  # a source is assumed to lie this near a beam that saw it
# DMs are compared as asinh(DM / 50), in which `compute_dm_tolerance` is never more than this step.
DM_KNEE, DM_STEP = 50.0, 0.225
BACKGROUND_STEPS = 4  # the rate of unrelated events is measured this far to each side in DM
BACKGROUND_REPEATS = 5  # events per source in that rate, or pulsars would dominate it
# A group that is likelier than this to be a coincidence consists largely of unrelated events,
# among which no period could be found. Skipping such groups saves most of the run time.
PERIOD_MAX_CHANCE = 0.05
SEED_BATCH_SIZE = 256  # events per tree query; each may have all of a pulsar's pulses as neighbours

# Events are linked by their beams, since most fitted positions are no more precise.
_EVENTS_SQL = f"""
SELECT candidate_id, event_id, collection, pointing, file, mjd, dm, dm_err, snr, width_ms,
    known_source, beam_ra_deg AS ra_deg, beam_dec_deg AS dec_deg, gl_deg, gb_deg,
    beam_radius_deg AS pos_err_deg, dm_galactic,
    radians({MAX_OFFSET_RADII} * coalesce(beam_radius_deg, {DEFAULT_RADIUS_DEG})) AS max_offset_rad
FROM _events WHERE selected AND {{condition}} ORDER BY snr DESC, candidate_id"""
_EXPOSURE_SQL = """
SELECT ra_deg, dec_deg, sum(seconds_searched) AS seconds FROM _files
WHERE seconds_searched > 0 AND ra_deg IS NOT NULL AND dec_deg IS NOT NULL AND {condition}
GROUP BY ALL ORDER BY ALL"""
_SOURCES_SQL = """
SELECT seed.candidate_id::VARCHAR AS source_id, seed.known_source::VARCHAR AS known_source,
    seed.ra_deg, seed.dec_deg, seed.gl_deg, seed.gb_deg, seed.pos_err_deg, seed.dm, seed.dm_err,
    seed.dm_galactic, seed.snr AS snr_max, count(*) AS n_events,
    count(DISTINCT member.pointing) AS n_pointings,
    count(DISTINCT member.collection) AS n_collections,
    min(member.mjd) AS first_mjd, max(member.mjd) AS last_mjd,
    seed.chance, seed.chance_anywhere, seed.period_s, seed.period_err_s, seed.period_chance
FROM _linked_events AS member JOIN _linked_events AS seed ON member.seed = seed.rank
GROUP BY ALL ORDER BY n_events DESC, snr_max DESC, source_id"""
_MEMBERS_SQL = """
SELECT seed.candidate_id::VARCHAR AS source_id, beams.candidate_id::VARCHAR AS candidate_id
FROM (
    SELECT event_id, candidate_id FROM candidates WHERE accepted AND candidate_id <> event_id
    UNION ALL SELECT event_id, candidate_id FROM _linked_events
) AS beams
    JOIN _linked_events AS member USING (event_id)
    JOIN _linked_events AS seed ON member.seed = seed.rank"""


def link_events(connection: DuckDBPyConnection, condition: str = "true") -> pd.DataFrame:
    """The selected events, brightest first. `seed` is the `rank` of the source's brightest."""
    events = connection.execute(_EVENTS_SQL.format(condition=condition)).df()
    return events.assign(rank=np.arange(len(events)), seed=_find_seeds(events))


def create_source_views(
    connection: DuckDBPyConnection, condition: str = "true", event_conditions: Sequence[str] = ()
) -> None:
    """Add `sources` and `source_members`. `condition` applies to both events and files."""
    events = link_events(connection, " AND ".join([condition, *event_conditions]))
    events["chance"] = _compute_chances(
        events, connection.execute(_EXPOSURE_SQL.format(condition=condition)).df()
    )
    events["chance_anywhere"] = -np.expm1(-events["chance"] * events["seed"].nunique())
    events[["period_s", "period_err_s", "period_chance"]] = _find_periods(events)
    text_columns = ["candidate_id", "event_id", "collection", "pointing", "known_source"]
    table = pa.Table.from_pandas(
        events.astype(dict.fromkeys(text_columns, "string"))
    )  # NaN becomes null
    connection.register("_linked_events", table)
    connection.execute(f"CREATE VIEW sources AS {_SOURCES_SQL}")
    connection.execute(f"CREATE VIEW source_members AS {_MEMBERS_SQL}")


def _compute_directions(rows: pd.DataFrame) -> np.ndarray:
    return to_unit_vectors(*rows[["ra_deg", "dec_deg"]].to_numpy(float).T)


def _scale_dm(dm: np.ndarray) -> np.ndarray:
    return np.arcsinh(dm / DM_KNEE) / DM_STEP


def _find_seeds(events: pd.DataFrame) -> np.ndarray:
    """For each event, the row of its source's brightest one. Events come brightest first.

    A seed claims only its own neighbours. Friends of friends would chain across a tiled survey.
    """
    seeds = np.arange(len(events))
    for rows in events.groupby("known_source").indices.values():
        seeds[rows] = rows[0]  # also from far sidelobes
    directions = _compute_directions(events)
    # Events with no position can still join those of their own file: each file gets its own
    # coordinates, far from the unit sphere.
    unlocated = np.isnan(directions).any(axis=1)
    directions[unlocated] = (
        2.0 + events[unlocated].groupby(["collection", "file"]).ngroup().to_numpy()[:, None]
    )
    unnamed = np.flatnonzero(events["known_source"].isna())
    if not len(unnamed):
        return seeds
    directions = directions[unnamed]
    dm, dm_err, max_offset_rad = (
        events[["dm", "dm_err", "max_offset_rad"]].to_numpy(float)[unnamed].T
    )
    points = np.column_stack([directions / (2 * max_offset_rad.max()), _scale_dm(dm)])
    # Balancing the tree is slow for a pulsar's thousands of nearly equal points.
    tree = KDTree(points, balanced_tree=False)
    is_assigned = np.isinf(tree.query(points, k=[2], p=np.inf, distance_upper_bound=1)[0][:, 0])
    for pending in np.array_split(np.arange(len(points)), -(-len(points) // SEED_BATCH_SIZE)):
        if not len(batch := pending[~is_assigned[pending]]):
            continue
        pairs = KDTree(points[batch]).sparse_distance_matrix(tree, 1, np.inf, output_type="ndarray")
        pairs = pairs[np.argsort(pairs["i"])]
        first, second = batch[pairs["i"]], pairs["j"]
        distance = np.linalg.norm(directions[first] - directions[second], axis=1)
        tolerance = compute_dm_tolerance(dm[first], np.hypot(dm_err[first], dm_err[second]))
        is_match = (distance <= max_offset_rad[first] + max_offset_rad[second]) & (
            abs(dm[first] - dm[second]) <= tolerance
        )
        neighbours = np.split(second[is_match], np.searchsorted(first[is_match], batch[1:]))
        for seed, rows in zip(batch, neighbours, strict=True):
            if not is_assigned[seed]:
                members = rows[~is_assigned[rows]]
                is_assigned[members] = True
                seeds[unnamed[members]] = unnamed[seed]
    return seeds


def _compute_chances(events: pd.DataFrame, exposure: pd.DataFrame) -> np.ndarray:
    """At each seed, the Poisson chance of as many further events, if they were unrelated.

    Their rate is that of the catalogue's other events of similar DM, per second of beam searched.
    """
    chances = np.full(len(events), np.nan)
    counts = np.bincount(events["seed"], minlength=len(events))
    repeats = np.flatnonzero((counts > 1) & events["dec_deg"].notna())
    if not len(repeats) or exposure.empty:
        return chances
    seeds = events.iloc[repeats]
    seconds = exposure["seconds"].to_numpy()
    beams = KDTree(_compute_directions(exposure)).query_ball_point(
        _compute_directions(seeds), 2 * seeds["max_offset_rad"]
    )
    exposure_fraction = np.array([seconds[near].sum() for near in beams]) / seconds.sum()

    dm = seeds["dm"].to_numpy()
    weights = np.minimum(counts, BACKGROUND_REPEATS)
    steps = np.sort(np.repeat(_scale_dm(events["dm"].to_numpy()), weights))
    low, high = np.maximum(_scale_dm(dm) - BACKGROUND_STEPS, 0), _scale_dm(dm) + BACKGROUND_STEPS
    others = np.searchsorted(steps, high) - np.searchsorted(steps, low) - weights[repeats]
    per_step = (others + 1) / (high - low)  # above zero, even if the catalogue holds nothing else
    typical_err = events.groupby("seed")["dm_err"].median().loc[repeats].to_numpy()
    tolerance = compute_dm_tolerance(dm, np.hypot(seeds["dm_err"].to_numpy(float), typical_err))
    expected = (
        exposure_fraction * per_step * (_scale_dm(dm + tolerance) - _scale_dm(dm - tolerance))
    )
    chances[repeats] = np.where(
        exposure_fraction > 0, gammainc(counts[repeats] - 1, expected), np.nan
    )
    return chances


def _find_periods(events: pd.DataFrame) -> np.ndarray:
    """At each seed, the period from the pointing that holds most of its pulses."""
    periods = np.full((len(events), 3), np.nan)
    seeds = events["seed"].to_numpy()
    is_repeating = (np.bincount(seeds) >= MIN_PULSES)[seeds]
    members = events[is_repeating & ~(events["chance"].to_numpy()[seeds] > PERIOD_MAX_CHANCE)]
    groups = members.groupby(["seed", "pointing"]).indices
    largest = {key[0]: rows for key, rows in sorted(groups.items(), key=lambda item: len(item[1]))}
    mjd, width_ms = members[["mjd", "width_ms"]].to_numpy(float).T
    for seed, rows in largest.items():
        times_s = (mjd[rows] - mjd[rows].min()) * SECONDS_PER_DAY
        periods[seed] = find_period(times_s, float(np.median(width_ms[rows])) / 1e3) or np.nan
    return periods
