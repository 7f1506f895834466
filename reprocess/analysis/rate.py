"""The all-sky rate of extragalactic bursts, from the events and the exposure of the same data.

A burst's true fluence is rarely known, since its position in the beam is not. So every event is
counted, and the assumed source counts convert the exposure to that of one threshold.
"""

import math
from dataclasses import dataclass
from typing import Any

from scipy.special import gammaincinv

from reprocess.analysis.exposure import FILE_FILTERS, describe_omitted_files, select_beams
from reprocess.analysis.sky_coverage import BeamIntervals, compute_coverage
from reprocess.catalog.query.definitions.ranking import BACKGROUND_SCALE
from reprocess.catalog.query.filters import Filters
from reprocess.catalog.query.sql import Connection, fetch_records, run_query
from reprocess.catalog.storage import layout
from reprocess.core.dispersion import DISPERSION_CONSTANT
from reprocess.errors import ReprocessError

SKY_DEG2_HOURS_PER_DAY = 24 * 4 * math.pi * math.degrees(1) ** 2
SLOPE_RANGE = (-5.0, -0.5)  # for a shallower slope, most bursts would be seen in the sidelobes
# Two backends that recorded one burst agree on its arrival time and DM at least this well.
DUPLICATE_TIME_S, DUPLICATE_DM_FRACTION = 1.0, 0.1
# Any other filter would remove bursts in a way that the exposure cannot follow.
_EVENT_FILTERS = ("min_snr", "min_dm", "max_dm", "min_dm_excess", "label", "known", "primary")

_COUNTABLE_EVENTS = """
    FROM {table} AS event SEMI JOIN exposed_intervals AS exposed
        ON (event.collection, event.file) = (exposed.collection, exposed.file)
        AND greatest(time_s, 0) BETWEEN from_s AND to_s
    WHERE is_extragalactic AND coalesce(known_source LIKE 'FRB%', true) AND flag_reason IS NULL
        AND is_accepted_or_confirmed AND {condition}
"""
_EVENT_COUNTS = f"""
    WITH timed AS (
        SELECT pointing, dm, label, selected,
            mjd * 86400 - {DISPERSION_CONSTANT} * dm / pow(ref_freq_mhz, 2) AS arrival_s
        FROM ({{events}})
    ), distinct_events AS (
        FROM timed WINDOW by_time AS (PARTITION BY selected ORDER BY arrival_s)
        QUALIFY (
            pointing <> lag(pointing) OVER by_time
            AND arrival_s - lag(arrival_s) OVER by_time < {DUPLICATE_TIME_S}
            AND abs(dm - lag(dm) OVER by_time) < {DUPLICATE_DM_FRACTION} * dm
        ) IS NOT TRUE
    )
    SELECT count(*) FILTER (label = 'burst') AS confirmed,
        count(*) FILTER (label IS NULL) AS unlabelled,
        count(*) FILTER (label IN ('noise', 'interference')) AS dismissed
    FROM distinct_events
"""
_BACKGROUND_COUNTS = f"""
    SELECT scale, coalesce(event_count, 0)
    FROM (
        SELECT background_group, {BACKGROUND_SCALE} AS scale FROM exposed_intervals GROUP BY ALL
    ) LEFT JOIN (
        SELECT background_group, count(*) AS event_count FROM ({{events}}) GROUP BY ALL
    ) USING (background_group)
"""


@dataclass(frozen=True)
class EventCounts:
    confirmed: int  # labelled `burst`
    unlabelled: int
    dismissed: int  # accepted, but labelled `noise` or `interference`
    background: list[tuple[float, int]]  # per backend: (false events per background event, count)


@dataclass(frozen=True)
class BurstRate:
    """The fields up to `n_files_omitted` are the columns RATE."""

    rate: float  # bursts per sky per day
    rate_lower: float
    rate_upper: float
    confidence: float
    fluence_threshold_jy_ms: float
    slope: float
    n_bursts: int
    n_confirmed: int
    false_events: float
    effective_deg2_hours: float
    hours: float
    beam_hours: float
    n_files_omitted: int
    limit_range_jy_ms: tuple[float, float]  # of the beams' limits on their axes
    notes: list[str]  # what is left out, as sentences

    def format_summary(self) -> list[str]:
        """The result and its assumptions, as sentences."""
        rate, lower, upper = (
            f"{float(f'{value:.3g}'):,g}" for value in (self.rate, self.rate_lower, self.rate_upper)
        )
        level = f"{100 * self.confidence:g}% confidence"
        value = f"{rate} ({lower} to {upper} at {level})" if self.rate else f"< {upper} ({level})"
        return [
            f"Rate: {value} bursts per sky per day above {self.fluence_threshold_jy_ms:g} Jy ms, "
            f"for a source-count slope of {self.slope:g}.",
            f"Events: {self.n_bursts}, with {self.n_confirmed} labelled burst. "
            f"Expected false events subtracted: {self.false_events:.3g}.",
            f"Exposure: {self.hours:.4g} hours, {self.beam_hours:.4g} beam hours, equivalent to "
            f"{self.effective_deg2_hours:.4g} square degree hours at the threshold.",
        ]


def measure_rate(
    path: layout.PathLike,
    fluence_jy_ms: float = 2.0,
    slope: float = -1.5,
    confidence: float = 0.95,
    **filters: Any,
) -> BurstRate:
    """The rate above `fluence_jy_ms`, if the number of bursts above F scales as F ** `slope`.

    `filters` are fields of `Filters`. A `cone` selects whole beams by their centres.
    """
    _validate_model(fluence_jy_ms, slope, confidence)
    selection = Filters(**filters)
    selection.reject_others("rate", *FILE_FILTERS, *_EVENT_FILTERS)

    def read_data(
        connection: Connection,
    ) -> tuple[BeamIntervals, dict[str, int], EventCounts, bool]:
        return *select_beams(connection, selection), *_count_events(connection, selection)

    beams, omitted_files, counts, has_background = run_query(path, read_data)
    if selection.min_snr:
        snr_min = layout.read_description(path)["settings"]["snr_min"]
        beams = beams._replace(limit_jy_ms=beams.limit_jy_ms * max(selection.min_snr / snr_min, 1))
    coverage, notes = compute_coverage(beams), describe_omitted_files(omitted_files)
    if not (exposure := coverage.compute_effective_deg2_hours(fluence_jy_ms, slope)):
        raise ReprocessError(" ".join(["no selected data has an exposure, so no rate.", *notes]))
    if counts.unlabelled and not has_background:
        notes.append("Some data has no background search, so its false events are not subtracted.")
    false_events, *burst_counts = estimate_burst_count(counts, confidence)
    rate, lower, upper = (count * SKY_DEG2_HOURS_PER_DAY / exposure for count in burst_counts)
    return BurstRate(
        rate=rate,
        rate_lower=lower,
        rate_upper=upper,
        confidence=confidence,
        fluence_threshold_jy_ms=fluence_jy_ms,
        slope=slope,
        n_bursts=counts.confirmed + counts.unlabelled,
        n_confirmed=counts.confirmed,
        false_events=false_events,
        effective_deg2_hours=exposure,
        hours=coverage.compute_hours(math.inf),
        beam_hours=coverage.compute_beam_hours(math.inf),
        n_files_omitted=sum(omitted_files.values()),
        limit_range_jy_ms=(float(beams.limit_jy_ms.min()), float(beams.limit_jy_ms.max())),
        notes=notes,
    )


def estimate_burst_count(counts: EventCounts, confidence: float) -> tuple[float, ...]:
    """(expected false events, expected true bursts, and the latter's lower and upper limits).

    The Poisson errors of the events and of the background are added in quadrature, separately on
    each side. With no false events, the limits are the exact central ones.
    """
    tails = [(1 - confidence) / 2, (1 + confidence) / 2]

    def compute_limits(count: int) -> tuple[float, float]:
        lower, upper = gammaincinv([count, count + 1], tails).tolist()
        return lower if count else 0.0, upper

    count, false_events, false_low, false_high = counts.confirmed + counts.unlabelled, 0.0, 0.0, 0.0
    if counts.unlabelled and counts.background:
        predicted = sum(scale * event_count for scale, event_count in counts.background)
        background_count = sum(event_count for _, event_count in counts.background)
        scale = predicted / background_count if predicted else max(counts.background)[0]
        bounds = scale * gammaincinv(background_count + 0.5, tails)  # Jeffreys' interval
        # Events that a reviewer has dismissed must not be subtracted a second time.
        false_events, false_low, false_high = (
            max(value - counts.dismissed, 0.0) for value in (predicted, *bounds.tolist())
        )
    low, high = compute_limits(count)
    estimate = max(count - false_events, counts.confirmed)
    lower = count - false_events - math.hypot(count - low, false_high - false_events)
    upper = estimate + math.hypot(high - count, max(false_events - false_low, 0))
    return false_events, estimate, max(lower, compute_limits(counts.confirmed)[0]), upper


def _validate_model(fluence_jy_ms: float, slope: float, confidence: float) -> None:
    if not 0 < fluence_jy_ms < math.inf:
        raise ReprocessError(f"a fluence must be positive and finite, got {fluence_jy_ms}")
    if not SLOPE_RANGE[0] <= slope <= SLOPE_RANGE[1]:
        raise ReprocessError(
            f"the slope must be from {SLOPE_RANGE[0]:g} to {SLOPE_RANGE[1]:g} "
            f"(Euclidean counts have -1.5), got {slope}"
        )
    if not 0.5 <= confidence < 1:
        raise ReprocessError(f"the confidence must be from 0.5 to below 1, got {confidence}")


def _count_events(connection: Connection, filters: Filters) -> tuple[EventCounts, bool]:
    """The counts in `exposed_intervals`, and whether all of those have a background."""
    # `exposed_intervals` already applies the filters on files.
    conditions = Filters(
        **{name: getattr(filters, name) for name in _EVENT_FILTERS}
    ).build_conditions()
    condition = " AND ".join(conditions) or "true"
    events = _COUNTABLE_EVENTS.format(table="_events", condition=condition)
    background = _COUNTABLE_EVENTS.format(table="_background", condition=condition)
    (counts,) = fetch_records(connection, _EVENT_COUNTS.format(events=events))
    groups = connection.execute(_BACKGROUND_COUNTS.format(events=background)).fetchall()
    measured = [(scale, count) for scale, count in groups if scale is not None]
    return EventCounts(**counts, background=measured), len(measured) == len(groups)
