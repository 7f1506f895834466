"""A pointing's candidates as DM against time, beam by beam."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from reprocess.analysis.raw_data.beam import compute_offset_s, get_file_key
from reprocess.analysis.raw_data.locate import Row
from reprocess.core.terminal import escape_control_characters
from reprocess.report.figures import style

LINEAR_DM = 10  # the axis is logarithmic above it
MAX_MARKER_SNR = 50  # a larger marker would hide its neighbours
MAX_VECTOR_MARKERS = 2000  # per beam; more make a PDF slow to open
_COLOURS = {"accepted": style.BLUE, "multibeam": style.ORANGE, "classifier": style.RED}


def draw_pointing(
    name: str, beams: Sequence[list[Row]], candidates: Sequence[Row], path: Path | None
) -> Figure:
    """`beams` holds each beam's rows of `files`. A marker's area is proportional to S/N."""
    files = {get_file_key(file): (i, file) for i, beam in enumerate(beams) for file in beam}
    origin = min((beam[0] for beam in beams), key=lambda file: file["start_mjd"])
    end_s = max(compute_offset_s(file, origin) + file["duration_s"] for _, file in files.values())
    points: list[dict[str, list[tuple[float, float, float]]]] = [{} for _ in beams]
    for row in candidates:
        index, file = files[get_file_key(row)]
        point = compute_offset_s(file, origin) + row["time_s"], row["dm"], row["snr"]
        points[index].setdefault(row["reject_reason"] or "accepted", []).append(point)
    dm_max = max(1000, *(file["dm_max"] or 0 for _, file in files.values()))
    height = 1.0 + max(0.56 * len(beams), 2)
    with style.open_figure(path, 7.2, height) as figure:
        figure.set_layout_engine("none")  # it would take seconds for 13 beams
        margins = {"left": 0.09, "right": 0.92, "bottom": 0.45 / height, "top": 1 - 0.55 / height}
        grid = figure.subplots(len(beams), squeeze=False, gridspec_kw=margins | {"hspace": 0})
        for axes, beam, by_verdict in zip(grid[:, 0], beams, points, strict=True):
            for verdict, values in by_verdict.items():
                times_s, dms, snrs = np.array(values).T
                markers = axes.scatter(times_s, dms, _get_area(snrs), **_get_marker_style(verdict))
                markers.set(rasterized=len(values) > MAX_VECTOR_MARKERS)
            axes.set_yscale("symlog", linthresh=LINEAR_DM, linscale=0.5)
            axes.set(xlim=(0, end_s), ylim=(-LINEAR_DM, 2 * max(dm_max, axes.dataLim.y1)))
            axes.set_yticks([0, 100, 1000], ["0", "100", "1000"], size=6)
            axes.minorticks_off()
            if axes is not grid[-1, 0]:
                axes.set_xticks([])
            label = "" if beam[0]["beam"] is None else f"Beam {beam[0]['beam']}"
            axes.text(1.008, 0.5, label, va="center", size=7, transform=axes.transAxes)
        axes.set_xlabel(f"Time (s) from MJD {origin['start_mjd']:.8f}")
        figure.supylabel(style.DM_LABEL, x=0.01, size=8)
        heading = escape_control_characters(name) + " (simulated)" * origin["is_simulated"]
        figure.text(0.01, 1 - 0.18 / height, heading, size=8.5, weight="bold")
        handles = [
            axes.scatter([], [], _get_area(15), label=verdict, **_get_marker_style(verdict))
            for verdict in sorted({verdict for each in points for verdict in each})
        ]
        handles += [
            axes.scatter([], [], _get_area(snr), "none", edgecolor=style.INK, label=f"S/N {snr}")
            for snr in (10, 30)
        ]
        anchor = 0.08, 1 - 0.55 / height
        figure.legend(handles=handles, ncols=len(handles), loc="lower left", bbox_to_anchor=anchor)
    return figure


def _get_area(snr: np.ndarray | float) -> np.ndarray:
    return np.asarray(1.5 * np.minimum(snr, MAX_MARKER_SNR))


def _get_marker_style(verdict: str) -> dict[str, Any]:
    colour, is_accepted = _COLOURS.get(verdict, style.GREY), verdict == "accepted"
    fill = colour if is_accepted else "none"
    return {"edgecolor": colour, "facecolor": fill, "linewidth": 0.7, "zorder": 2 + is_accepted}
