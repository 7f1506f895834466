"""Figures of the exposure and of the burst rate."""

from pathlib import Path

import numpy as np

from reprocess.analysis.exposure import Exposure
from reprocess.analysis.rate import BurstRate
from reprocess.catalog.storage.layout import PathLike
from reprocess.errors import ReprocessError
from reprocess.report.figures.style import BLUE, open_figure, use_plain_tick_labels

_FLUENCE_LABEL = "Fluence (Jy ms)"
_FLUENCE_MARGIN = 10.0  # above the highest limit, to which the beams' edges still contribute


def draw_exposure(exposure: Exposure, path: PathLike) -> None:
    if not exposure.rows:
        raise ReprocessError("no selected data has an exposure, so there is nothing to plot")
    columns = {name: [row[name] for row in exposure.rows] for name in exposure.rows[0]}
    fluences = columns["fluence_limit_jy_ms"]
    with open_figure(Path(path), 7.0, 2.7) as figure:
        time_axes, area_axes = figure.subplots(1, 2)
        time_axes.plot(fluences, columns["beam_hours"], ".-", label="Summed over beams")
        time_axes.plot(fluences, columns["hours"], ".--", label="Telescope time")
        time_axes.set_ylabel("Time searched (h)")
        time_axes.legend()
        area_axes.plot(fluences, columns["deg2_hours"], ".-")
        area_axes.set_ylabel("Solid angle × time (deg² h)")
        for axes in (time_axes, area_axes):
            axes.set(xscale="log", xlabel=_FLUENCE_LABEL, ylim=(0, None))
            use_plain_tick_labels(axes.xaxis)


def draw_rate(rate: BurstRate, path: PathLike) -> None:
    """The rate and its interval, extended along the assumed slope."""
    threshold, (lowest, highest) = rate.fluence_threshold_jy_ms, rate.limit_range_jy_ms
    fluences = np.array([min(lowest, threshold) / 2, max(highest, threshold) * _FLUENCE_MARGIN])
    scales = (fluences / threshold) ** rate.slope
    with open_figure(Path(path), 4.0, 3.0) as figure:
        axes = figure.subplots()
        axes.set(xscale="log", yscale="log", xlim=fluences, xlabel=_FLUENCE_LABEL)
        axes.plot(fluences, rate.rate_upper * scales, "--", color=BLUE, label="Upper limit")
        if rate.rate:
            axes.plot(fluences, rate.rate * scales, color=BLUE, label="Estimate")
        axes.set_ylim(auto=False)  # the interval may reach zero
        axes.fill_between(
            fluences,
            rate.rate_lower * scales,
            rate.rate_upper * scales,
            alpha=0.2,
            linewidth=0,
            label=f"{100 * rate.confidence:g}% interval",
        )
        axes.plot(threshold, rate.rate or rate.rate_upper, "o" if rate.rate else "v", color=BLUE)
        axes.set_ylabel("Bursts above the fluence (sky⁻¹ day⁻¹)")
        axes.set_title(f"Events: {rate.n_bursts}. Assumed slope: {rate.slope:g}")
        axes.legend()
        use_plain_tick_labels(axes.xaxis)
        use_plain_tick_labels(axes.yaxis)
