"""Render the web pages. A card is SVG around small images, which is faster than a figure."""

import base64
import shlex
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator
from PIL import Image

from reprocess.catalog.storage.encoding.pictures import Pictures
from reprocess.report.candidate import Candidate, Row
from reprocess.report.captions import format_evidence, format_facts, format_selection
from reprocess.report.figures import panels
from reprocess.report.figures.beam_map import build_beam_map

_PALETTE_SIZE = 32  # more would only store noise


def render_template(template: str, **values: Any) -> str:
    """Render a template of the `web` directory, with every value escaped."""
    return _get_environment().get_template(template).render(values)


def build_card_context(
    candidate: Candidate, pictures: Pictures, catalog: Path | None = None
) -> dict[str, Any]:
    """What `card.html` shows. With `catalog`, its `plot_command` works in any directory."""
    options = ["--catalog", str(catalog)] if catalog else []
    return {
        "row": candidate.row,
        "verdict": format_selection(candidate.event),
        "is_selected": candidate.event["selected"],
        "evidence": format_evidence(candidate),
        "facts": format_facts(candidate),
        "panels": build_panels(candidate.row, pictures),
        "beams": build_beam_map(candidate),
        "plot_command": shlex.join(["reprocess", "plot", candidate.id, *options]),
    }


def build_panels(
    row: Row, pictures: Pictures, dedispersed_only: bool = False
) -> dict[str, panels.Panel]:
    """A panel whose pictures are not stored is left out."""
    built: dict[str, panels.Panel] = {}
    if "spectrum" in pictures:
        profile, spectrum, dm_time = panels.build_dedispersed_panels(row, pictures)
        built |= {"profile": profile, "spectrum": spectrum, "dm_time": dm_time}
    if "sweep" in pictures and not dedispersed_only:
        built["raw"] = panels.build_raw_panel(row, pictures)
    if "saliency" in pictures and not dedispersed_only:
        built["saliency"] = panels.build_saliency_panel(pictures)
    return built


def encode_png(panel: panels.Panel) -> bytes:
    """A panel's image, one pixel per value."""
    assert panel.image is not None
    indices = np.rint(np.nan_to_num(panel.image) * (_PALETTE_SIZE - 1))
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(build_palette(panel.colours))
    content = BytesIO()
    image.save(content, "png")
    return content.getvalue()


@cache
def build_palette(colours: str) -> bytes:
    return colormaps[colours](np.linspace(0, 1, _PALETTE_SIZE), bytes=True)[:, :3].tobytes()


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("reprocess.report", "web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["thousands"] = lambda number: f"{number or 0:,.0f}"
    environment.globals.update(image_url=_build_image_url, ticks=_compute_ticks)
    environment.globals["points"] = _format_points
    return environment


def _build_image_url(panel: panels.Panel) -> str:
    return "data:image/png;base64," + base64.b64encode(encode_png(panel)).decode()


def _normalise(values: Any, edges: tuple[float, float]) -> Any:
    return (values - edges[0]) / (edges[1] - edges[0])


def _compute_ticks(edges: tuple[float, float], count: int) -> list[tuple[float, str]]:
    """Round numbers between `edges`: the position of each, from 0 to 1, and its label."""
    values = np.asarray(MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(*edges))
    return [
        (round(float(position), 4), f"{value + 0:g}".replace("-", "−"))
        for position, value in zip(_normalise(values, edges), values.round(9), strict=True)
        if 0 <= position <= 1
    ]


def _format_points(panel: panels.Panel, line: panels.Line, width: float, height: float) -> str:
    xs = _normalise(line[0], panel.time_ms) * width
    ys = (1 - _normalise(line[1], panel.y_range)) * height
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))
