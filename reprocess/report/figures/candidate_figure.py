"""A candidate as a figure for a paper."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.text import Annotation

from reprocess.catalog.storage.encoding.pictures import Pictures
from reprocess.report.candidate import Candidate
from reprocess.report.captions import format_facts, format_verdict
from reprocess.report.figures import panels
from reprocess.report.figures.beam_map import BeamMap, build_beam_map
from reprocess.report.figures.style import GREEN, GREY, INK, RED, open_figure

_LAYOUT = [
    ["profile", "dm_time", "beams"],
    ["spectrum", "dm_time", "beams"],
    ["raw", "saliency", "facts"],
]
_VALUE_LENGTH_MAX = 28


def draw_candidate(candidate: Candidate, pictures: Pictures, path: Path | None) -> Figure:
    """Everything that is known of a candidate. With no saliency map, it shows the sweep."""
    profile, spectrum, dm_time = panels.build_dedispersed_panels(candidate.row, pictures)
    has_map = "saliency" in pictures and candidate.row["snr_saliency"] is not None
    build_sweep_panel = panels.build_saliency_panel if has_map else panels.build_smoothed_panel
    with open_figure(path, 8.6, 5.7) as figure:
        axes = figure.subplot_mosaic(_LAYOUT, height_ratios=(1, 2.2, 3.2))  # type: ignore[arg-type]
        draw_panel(axes["profile"], profile, time_axis=False)
        draw_panel(axes["spectrum"], spectrum)
        draw_panel(axes["dm_time"], dm_time)
        draw_panel(axes["raw"], panels.build_raw_panel(candidate.row, pictures))
        draw_panel(axes["saliency"], build_sweep_panel(pictures))
        _draw_beams(axes["beams"], build_beam_map(candidate))
        _draw_facts(axes["facts"], format_facts(candidate))
        draw_heading(figure, candidate)
    return figure


def draw_saliency(candidate: Candidate, pictures: Pictures, path: Path) -> None:
    """The raw, smoothed and saliency panels of Zhang et al. (2020)."""
    with open_figure(path, 6.4, 6.4) as figure:
        for axes, panel in zip(
            figure.subplots(3), panels.build_zhang_panels(pictures), strict=True
        ):
            draw_panel(axes, panel, time_axis=axes.get_subplotspec().is_last_row())
        fit = f"DM {pictures['saliency_dm']:.1f} pc cm⁻³, S/N {pictures['saliency_snr']:.1f}"
        axes.set_title(f"Fit: {fit}", loc="right")
        draw_heading(figure, candidate)


def draw_heading(figure: Figure, candidate: Candidate, title: str = "") -> None:
    heading = figure.suptitle(candidate.id, x=0.01, ha="left", size=10, weight="bold")
    figure.add_artist(
        Annotation(
            format_verdict(candidate.row),
            (1, 0),
            (10, 0),
            xycoords=heading,
            textcoords="offset points",
            va="bottom",
            size=9,
            color=GREEN if candidate.row["accepted"] else RED,
        )
    )
    if title:
        anchor = ("figure fraction", heading)
        figure.add_artist(Annotation(title, (0.99, 0), xycoords=anchor, ha="right", va="bottom"))


def draw_panel(axes: Axes, panel: panels.Panel, time_axis: bool = True) -> None:
    if panel.image is not None:
        extent = (*panel.time_ms, *panel.y_range)
        axes.imshow(
            panel.image,
            panel.colours,
            vmin=0,
            vmax=1,
            extent=extent,
            aspect="auto",
            interpolation="none",
        )
    if panel.line is not None:
        axes.plot(*panel.line, color=INK, linewidth=0.7)
    for times_ms, freqs_mhz in panel.guides:
        axes.plot(times_ms, freqs_mhz, color="white", linewidth=0.7, dashes=(4, 3))
    axes.set(title=panel.title, xlim=panel.time_ms, ylim=panel.y_range, ylabel=panel.y_label)
    axes.set_xlabel("Time (ms)" if time_axis else "")
    axes.tick_params(labelbottom=time_axis)


def _draw_beams(axes: Axes, beams: BeamMap) -> None:
    size = min(7.5, 36 * beams.radius)
    for marker in beams.markers:
        beam, centre = marker.beam, (marker.x, marker.y)
        outline = {
            "edgecolor": INK if beam.is_own else GREY,
            "linewidth": 1.3 if beam.is_own else 0.5,
            "linestyle": "-" if beam.is_searched else ":",
        }
        axes.add_patch(Circle(centre, beams.radius, facecolor=marker.fill, **outline))
        for text, y_offset, weight in ((marker.number, 0.4, "normal"), (marker.snr, -0.2, "bold")):
            y = marker.y + y_offset * beams.radius * bool(marker.number and marker.snr)
            axes.text(marker.x, y, text, ha="center", va="center", size=size, weight=weight)
    axes.set(title=beams.title, xlim=(-1, 1), ylim=(-1, 1), aspect="equal", anchor="N")
    axes.set_axis_off()


def _draw_facts(axes: Axes, lines: dict[str, str]) -> None:
    for line, (name, value) in enumerate(lines.items()):
        if len(value) > _VALUE_LENGTH_MAX:
            value = "…" + value[1 - _VALUE_LENGTH_MAX :]
        for x, text, colour in ((0.03, name, "#59616b"), (0.33, value, INK)):
            axes.text(x, 1.02 - line / 14.5, text, size=7, color=colour, in_layout=False)
    axes.set_axis_off()
