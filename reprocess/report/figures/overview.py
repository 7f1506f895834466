"""Figures of a whole catalogue. Rows are binned in SQL, so memory does not grow with them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from reprocess.analysis.completeness import BRIGHTNESS_AXES, Completeness
from reprocess.catalog.query.sql import Connection
from reprocess.report.figures.style import (
    BLUE,
    DM_LABEL,
    GREEN,
    GREY,
    INK,
    RED,
    open_figure,
    use_plain_tick_labels,
)

MAX_MARKERS = 2000  # selected events of each kind that get a marker, brightest first
_WIDTH_IN = 8.5
_NARROW_WIDTH_IN = 3.2  # on a phone, 7-point text is then 11 pixels high
_MAX_RANK_MARKERS = 30  # more would hide the curve
_TIME_BINS, _DM_BINS = 200, 60
_MAX_DIVIDERS = 50  # lines between pointings; with as many, none is drawn
_ALL_SKY_DEG = 40  # a survey that reaches further than this from its centre gets the whole sky
_GREYS = LinearSegmentedColormap.from_list("greys", ["#b6bdc6", "#1c2127"])
_KINDS = {"known source": ("NOT NULL", BLUE), "no known source": ("NULL", RED)}
_CURVE_LABELS = {
    "snr_ideal": "Ideal S/N",
    "fluence_jy_ms": "Fluence on the axis (Jy ms)",
    "dm": DM_LABEL,
    "width_ms": "Width (ms)",
    "band_fraction": "Fraction of the band",
}

# The pointings are concatenated in order of date, without the gaps of up to years between them.
_TIMELINE = """
    CREATE TEMP TABLE timeline AS
    WITH pointings AS (
        SELECT collection, pointing, min(start_mjd) AS first_mjd,
            max((start_mjd * 86400) + duration_s) - min(start_mjd) * 86400 AS length_s
        FROM files WHERE status = 'done' GROUP BY ALL
    )
    SELECT *, sum(length_s) OVER (ORDER BY first_mjd, collection, pointing) - length_s AS start_s
    FROM pointings;
    CREATE TEMP VIEW timed AS
    SELECT *, start_s + (mjd - first_mjd) * 86400 AS at_s
    FROM events JOIN timeline USING (collection, pointing)
"""

type FigureHeights = tuple[float, float]  # of the wide and the narrow variant, in inches
type AspectRatios = tuple[float, float]  # of the same, so that a page can reserve their space


@dataclass(frozen=True)
class BackgroundComparison:
    events: np.ndarray  # rows of (rank_statistic, 1), from the highest rank
    background: np.ndarray  # rows of (rank_statistic, the false events that this one stands for)
    upper_limit: float  # on the false events that outrank the whole background
    omitted_file_count: int  # searched files that are not compared

    @property
    def false_event_count(self) -> float:
        return float(self.background[:, 1].sum())


def draw_background(comparison: BackgroundComparison, path: Path) -> AspectRatios | None:
    """Cumulative counts against rank. None if there is no event of either kind."""
    ranks = np.concatenate([comparison.events[:, 0], comparison.background[:, 0]])
    if not len(ranks):
        return None

    def draw_figure(figure: Figure, is_narrow: bool) -> None:
        axes = figure.add_subplot(yscale="log")
        for rows, colour, label in (
            (comparison.background, INK, "expected false events, from the background"),
            (comparison.events, RED, "selected events, no known source"),
        ):
            if len(rows):
                x, counts = rows[:, 0], rows[:, 1].cumsum()
                axes.step([*x, ranks.min() - 1], [*counts, counts[-1]], c=colour, where="post")
                axes.plot(
                    x[:_MAX_RANK_MARKERS],
                    counts[:_MAX_RANK_MARKERS],
                    "o",
                    c=colour,
                    ms=3,
                    label=label,
                )
        label = "limit where no background event ranks as high"
        axes.axhline(comparison.upper_limit, c=GREY, ls=":", label=label)
        axes.set(
            xlim=(ranks.min() - 1, ranks.max() + 1), ylim=(0.5, max(2 * axes.get_ylim()[1], 10))
        )
        axes.set(xlabel="Ranking statistic", ylabel="Events of at least this rank")
        use_plain_tick_labels(axes.yaxis)
        _draw_legend(figure, is_narrow)

    return _save_variants(path, (2.8, 3.0), draw_figure)


def draw_sky(connection: Connection, path: Path) -> AspectRatios | None:
    """Where the beams and the selected events lie. None if no header gave a position."""
    beams = _fetch_columns(
        connection,
        "SELECT avg(ra_deg), avg(dec_deg) FROM files WHERE status = 'done' "
        "AND ra_deg + dec_deg IS NOT NULL GROUP BY floor(ra_deg * 4), floor(dec_deg * 4)",
    )
    if not beams.size:
        return None
    centre_deg = float(np.angle(np.exp(1j * np.radians(beams[0])).mean(), deg=True))
    half_extent_deg = max(np.abs(_wrap_deg(beams[0] - centre_deg)).max(), np.ptp(beams[1]) / 2)
    whole_sky = half_extent_deg > _ALL_SKY_DEG

    def project(ra_deg: np.ndarray, dec_deg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if whole_sky:  # east is to the left
            return np.radians(_wrap_deg(180 - ra_deg)), np.radians(dec_deg)
        return centre_deg + _wrap_deg(ra_deg - centre_deg), dec_deg

    selected = _fetch_selected(connection, "events", "ra_deg, dec_deg")
    plane = project(*_compute_galactic_plane_deg()) if whole_sky else ()

    def draw_figure(figure: Figure, is_narrow: bool) -> None:
        axes = figure.add_subplot(projection="mollweide" if whole_sky else None)
        size = 4 if beams.shape[1] > 500 else 16
        axes.scatter(*project(*beams), size, GREY, linewidths=0, label="beams searched")
        for kind, events in selected.items():
            _draw_markers(axes, *project(*events[:2]), events[2], kind)
        if whole_sky:
            axes.plot(*plane, ".", ms=0.8, c=GREEN, label="Galactic plane")
            hours = np.arange(4, 24, 4) if is_narrow else np.arange(2, 24, 2)
            axes.set_latitude_grid(30)  # type: ignore[attr-defined]
            axes.set_xticks(np.radians(180 - 15 * hours), [f"{hour}h" for hour in hours])
        else:
            axes.invert_xaxis()
            axes.margins(0.1)
            axes.xaxis.set_major_formatter(lambda ra_deg, _: f"{ra_deg % 360:g}")
            axes.set_aspect(1 / max(math.cos(math.radians(beams[1].mean())), 0.05), "datalim")
            axes.set(xlabel="Right ascension (deg)", ylabel="Declination (deg)")
        axes.grid(linewidth=0.3)
        _draw_legend(figure, is_narrow)

    return _save_variants(path, (4.0, 2.4) if whole_sky else (3.2, 3.2), draw_figure)


def draw_dm_against_time(connection: Connection, path: Path) -> AspectRatios | None:
    """Every event as a density, under the selected events. None if there are none."""
    connection.execute(_TIMELINE)
    total_s, highest_dm = _fetch_columns(
        connection, "SELECT (SELECT sum(length_s) FROM timeline), max(dm) FROM candidates"
    )[:, 0]
    if not total_s > 0 or np.isnan(highest_dm):
        return None
    # Bins of equal height on the axis, which is linear near DM 0 and logarithmic above 10.
    top = math.asinh(max(2 * highest_dm, 100) / 10)
    time_bins, dm_bins, counts = _fetch_columns(
        connection,
        f"SELECT floor(at_s / {total_s} * {_TIME_BINS}), floor(asinh(dm / 10) / {top} * {_DM_BINS})"
        ", count(*) FROM timed WHERE at_s IS NOT NULL GROUP BY ALL",
    )
    density = np.zeros((_DM_BINS, _TIME_BINS))
    indices = dm_bins.clip(0, _DM_BINS - 1), time_bins.clip(0, _TIME_BINS - 1)
    np.add.at(density, tuple(index.astype(int) for index in indices), counts)
    unit, unit_s = ("s", 1) if total_s < 7200 else ("hours", 3600)
    edges = np.linspace(0, total_s / unit_s, _TIME_BINS + 1)
    dm_edges = 10 * np.sinh(np.linspace(0, top, _DM_BINS + 1))
    selected = _fetch_selected(connection, "timed", "at_s, dm")
    (starts_s,) = _fetch_columns(
        connection, f"SELECT start_s FROM timeline WHERE start_s > 0 LIMIT {_MAX_DIVIDERS}"
    )

    def draw_figure(figure: Figure, is_narrow: bool) -> None:
        axes = figure.add_subplot()
        axes.set_yscale("asinh", linear_width=10)
        norm = LogNorm(1, max(density.max(), 10))
        mesh = axes.pcolormesh(edges, dm_edges, density, cmap=_GREYS, norm=norm)
        location = "bottom" if is_narrow else "right"
        bar = figure.colorbar(mesh, label="All events, per cell", pad=0.02, location=location)
        use_plain_tick_labels(bar.long_axis)
        for kind, (at_s, dm, snr) in selected.items():
            _draw_markers(axes, at_s / unit_s, dm, snr, kind)
        if len(starts_s) < _MAX_DIVIDERS:
            axes.vlines(starts_s / unit_s, -2, dm_edges[-1], GREY, linewidth=0.4)
        axes.set_yticks([0, 10, 30, 100, 300, 1000, 3000, 10_000])
        use_plain_tick_labels(axes.yaxis)
        axes.set(xlim=edges[[0, -1]], ylim=(-2, dm_edges[-1]), ylabel=DM_LABEL)
        axes.set_xlabel(f"Time observed, pointings end to end ({unit})")
        _draw_legend(figure, is_narrow)

    return _save_variants(path, (3.2, 3.8), draw_figure)


def draw_completeness(completeness: Completeness, path: Path) -> AspectRatios | None:
    """The fraction of injected bursts that was recovered. None if none were injected."""
    if not completeness.injected:
        return None

    def draw_figure(figure: Figure, is_narrow: bool) -> None:
        count = len(completeness.curves)
        plots = figure.subplots(
            *(count, 1) if is_narrow else (1, count), sharey=True, squeeze=False
        )
        for axes, (column, bins) in zip(plots.flat, completeness.curves.items(), strict=True):
            errors = [[max(b.fraction - b.lower, 0), max(b.upper - b.fraction, 0)] for b in bins]
            fractions = [b.fraction for b in bins]
            axes.errorbar(range(len(bins)), fractions, np.reshape(errors, (-1, 2)).T, fmt="o", ms=3)
            names = [
                f"≥ {b.low:g}" if math.isinf(b.high) else f"{b.low:g}–{b.high:g}" for b in bins
            ]
            axes.set_xticks(range(len(bins)), names, rotation=45, ha="right")
            axes.set(xlabel=_CURVE_LABELS[column], xlim=(-0.6, len(bins) - 0.4))
            axes.set_title(
                "All bursts" if column in BRIGHTNESS_AXES else f"S/N ≥ {completeness.bright_snr:g}"
            )
            axes.grid(axis="y", linewidth=0.3)
        for axes in plots[:, 0]:
            axes.set(ylabel="Fraction recovered", ylim=(-0.04, 1.04))
        figure.align_xlabels()

    return _save_variants(path, (2.5, 7.6), draw_figure)


def _save_variants(
    path: Path, heights_in: FigureHeights, draw_figure: Callable[[Figure, bool], None]
) -> AspectRatios:
    """Save a figure to `path`, and its layout for phones beside it, as NAME-narrow.png."""
    with open_figure(path, _WIDTH_IN, heights_in[0]) as figure:
        draw_figure(figure, False)
    narrow_path = path.with_stem(f"{path.stem}-narrow")
    with open_figure(narrow_path, _NARROW_WIDTH_IN, heights_in[1]) as figure:
        draw_figure(figure, True)
    return _WIDTH_IN / heights_in[0], _NARROW_WIDTH_IN / heights_in[1]


def _draw_legend(figure: Figure, is_narrow: bool) -> None:
    figure.legend(loc="outside upper right", ncols=1 if is_narrow else 4)


def _fetch_columns(connection: Connection, sql: str) -> np.ndarray:
    """(columns, rows), with NaN for null."""
    result = connection.execute(sql)
    width = len(result.description)
    return np.array(result.fetchall(), float).reshape(-1, width).T


def _fetch_selected(connection: Connection, table: str, columns: str) -> dict[str, np.ndarray]:
    return {
        kind: _fetch_columns(
            connection,
            f"SELECT {columns}, snr FROM {table} WHERE selected "
            f"AND known_source IS {test} ORDER BY snr DESC LIMIT {MAX_MARKERS}",
        )
        for kind, (test, _) in _KINDS.items()
    }


def _draw_markers(axes: Axes, x: np.ndarray, y: np.ndarray, snr: np.ndarray, kind: str) -> None:
    style = {"facecolors": "none", "edgecolors": _KINDS[kind][1], "linewidths": 0.8}
    crowding = math.sqrt(max(len(snr) / 60, 1))
    axes.scatter(x, y, 3 * snr.clip(max=60) / crowding, **style)  # type: ignore[arg-type]
    axes.scatter([], [], 30, label=f"selected, {kind}", **style)  # type: ignore[arg-type]


def _wrap_deg(angle_deg: np.ndarray) -> np.ndarray:
    return (angle_deg + 180) % 360 - 180


def _compute_galactic_plane_deg() -> np.ndarray:
    """Right ascensions and declinations along the plane."""
    from astropy.coordinates import SkyCoord  # slow to import, and few reports need it

    plane = SkyCoord(np.arange(360), np.zeros(360), unit="deg", frame="galactic").icrs
    return np.array([plane.ra.deg, plane.dec.deg])
