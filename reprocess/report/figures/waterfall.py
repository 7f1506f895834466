"""Dynamic spectra read from the raw data: one beam, or all beams side by side."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from reprocess.analysis.raw_data.burst import BurstSamples
from reprocess.analysis.raw_data.waterfall import Waterfall, WaterfallOptions, read_waterfall
from reprocess.core.terminal import escape_control_characters
from reprocess.report.figures.style import FREQ_LABEL, GREY, INK, NOISE_RANGE_SIGMA, open_figure

# The default resolution gives the burst about 2σ in each pixel.
ROWS_PER_SNR, ROW_COUNT_RANGE = 1.5, (16, 256)
SNR_PER_BIN, BINS_PER_WIDTH_RANGE = 8, (2, 8)
DEFAULT_SNR = 20  # where there is no candidate
MAX_DEFAULT_BINS = 1024  # about the pixels across a figure
MAX_COLUMNS = 5
PROFILE_FRACTION = 0.27  # of a panel's height


def draw_waterfalls(
    bursts: Sequence[BurstSamples], options: WaterfallOptions, title: str, path: Path | None
) -> Figure:
    """All panels have the same resolution and scales, so that the beams can be compared."""
    own = next((burst for burst in bursts if burst.is_own_beam), bursts[0])
    options = _choose_resolution(own, options)
    waterfalls = [read_waterfall(burst, options) for burst in bursts]
    peak = max(np.quantile(np.nan_to_num(each.sigma), 0.998) for each in waterfalls)
    colour_range = NOISE_RANGE_SIGMA[0], max(NOISE_RANGE_SIGMA[1], peak)
    profiles = np.nan_to_num(np.concatenate([each.profile for each in waterfalls]))
    snr_range = 1.1 * min(profiles.min(), -3), 1.1 * max(profiles.max(), 5)
    row_count = math.ceil(len(bursts) / MAX_COLUMNS)
    column_count = math.ceil(len(bursts) / row_count)
    # Margins are fixed, in inches, since a layout engine takes seconds for 13 beams.
    panel_width, panel_height = (2.7, 3.2) if len(bursts) == 1 else (1.4, 1.8)
    left, right, bottom, top, gap = 0.6, 0.6, 0.45, 0.4, 0.18
    width = left + right + column_count * (panel_width + gap / 2) - gap / 2
    height = bottom + top + row_count * (panel_height + gap)
    with open_figure(path, width, height) as figure:
        figure.set_layout_engine("none")

        def add_axes(x: float, y: float, dx: float, dy: float) -> Axes:
            return figure.add_axes((x / width, y / height, dx / width, dy / height))

        image_height = (1 - PROFILE_FRACTION) * panel_height
        for index, waterfall in enumerate(waterfalls):
            row, column = divmod(index, column_count)
            x = left + column * (panel_width + gap / 2)
            y = bottom + (row_count - 1 - row) * (panel_height + gap)
            image = add_axes(x, y, panel_width, image_height)
            profile = add_axes(x, y + image_height, panel_width, panel_height - image_height)
            mesh = _draw_beam(image, profile, waterfall, colour_range)
            profile.set_ylim(snr_range)
            if column:
                image.set(yticks=[], ylabel="")
                profile.set(yticks=[], ylabel="")
            if index + column_count < len(bursts):
                image.set(xticks=[], xlabel="")
        bar_y = bottom + (row_count - 1) * (panel_height + gap)
        bar = add_axes(width - right + 0.07, bar_y, 0.08, image_height)
        figure.colorbar(mesh, bar, label="Intensity (σ)")
        heading = escape_control_characters(title) + " (simulated)" * own.header.is_simulated
        figure.text(0.08 / width, 1 - 0.18 / height, heading, size=8.5, weight="bold")
        caption = _format_caption(waterfalls[bursts.index(own)])
        figure.text(0.08 / width, 1 - 0.33 / height, caption, size=7)
    return figure


def _choose_resolution(burst: BurstSamples, options: WaterfallOptions) -> WaterfallOptions:
    header, snr, window_s = burst.header, burst.snr or DEFAULT_SNR, options.get_window_s(burst)
    bin_s = burst.width_ms / 1e3 / np.clip(snr / SNR_PER_BIN, *BINS_PER_WIDTH_RANGE)
    bin_s = min(max(bin_s, window_s / MAX_DEFAULT_BINS), window_s / 16)
    row_count = np.clip(ROWS_PER_SNR * snr, *ROW_COUNT_RANGE)
    divisors = [n for n in range(1, header.nchan + 1) if header.nchan % n == 0]
    fscrunch = min(divisors, key=lambda n: abs(math.log(header.nchan / n / row_count)))
    if not 0.5 < header.nchan / fscrunch / row_count < 2:  # the last row then has fewer channels
        fscrunch = math.ceil(header.nchan / row_count)
    return replace(
        options,
        tscrunch=options.tscrunch or max(round(bin_s / header.tsamp_s), 1),
        fscrunch=options.fscrunch or fscrunch,
        window_s=window_s,
    )


def _draw_beam(
    image: Axes, profile: Axes, waterfall: Waterfall, colour_range: tuple[float, float]
) -> QuadMesh:
    unit, scale = ("s", 1) if np.ptp(waterfall.times_s) > 2 else ("ms", 1000)
    edges_s = np.append(waterfall.times_s, waterfall.times_s[-1] + waterfall.bin_s)
    edges = scale * (edges_s - waterfall.bin_s / 2)
    mesh = image.pcolormesh(edges, waterfall.freq_edges_mhz, waterfall.sigma, rasterized=True)
    mesh.set_clim(colour_range)
    image.set(xlabel=f"Time ({unit})", ylabel=FREQ_LABEL, facecolor="#d9dce1")
    image.locator_params(nbins="auto", steps=[1, 2, 5, 10])
    profile.axhline(0, color=GREY, linewidth=0.4, zorder=0)
    profile.stairs(waterfall.profile, edges, baseline=None, color=INK, linewidth=0.7)
    profile.set(xlim=edges[[0, -1]], xticks=[], ylabel="S/N per bin")
    if (beam := waterfall.burst.header.beam) is not None:
        weight = "bold" if waterfall.burst.is_own_beam else "normal"
        profile.text(0.03, 0.76, f"Beam {beam}", size=7, weight=weight, transform=profile.transAxes)
    return mesh


def _format_caption(waterfall: Waterfall) -> str:
    row_mhz = waterfall.freq_edges_mhz[1] - waterfall.freq_edges_mhz[0]
    return (
        f"DM {waterfall.dm:.5g} pc cm⁻³, {1e3 * waterfall.bin_s:.4g} ms × {row_mhz:.4g} MHz, "
        f"time from MJD {waterfall.burst.mjd:.8f}"
    )
