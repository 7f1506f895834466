"""The classifier's layers for one candidate, as in Connor & van Leeuwen's Fig. 3."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from reprocess.catalog.storage.encoding.pictures import Pictures
from reprocess.inference.classifier.cutouts import Cutouts
from reprocess.inference.classifier.inputs import CENTRAL
from reprocess.inference.model import Model
from reprocess.report.candidate import Candidate
from reprocess.report.figures import panels, style
from reprocess.report.figures.candidate_figure import draw_heading, draw_panel

MAP_COUNT = 6  # feature maps drawn for each layer; more would be illegible
ROW_HEIGHTS_IN = {1: 1.15, 2: 1.5, 3: 2.3}  # by the number of dimensions of a branch's input
FIT_LABELS = ("S/N", "swept\nfraction", "swept\nS/N", "sweep", "smearing", "band")
IMAGE_Y_LABELS = {"spectrum": "Frequency →", "dm_time": "DM →"}


def draw_activations(
    candidate: Candidate, pictures: Pictures, model: Model, title: str, path: Path
) -> None:
    """One row for each branch: its input in physical units, then the output of each layer."""
    cutouts, beam_snr = Cutouts.from_pictures([pictures]), pictures["beam_snr"][None]
    branches = model.classifier.compute_activations(cutouts, beam_snr)
    heights_in = [ROW_HEIGHTS_IN[layers[0].ndim] for layers in branches.values()]
    with style.open_figure(path, 10, sum(heights_in) + 0.4) as figure:
        draw_heading(figure, candidate, title)
        rows = figure.subfigures(len(branches), squeeze=False, height_ratios=heights_in)[:, 0]
        for row, (branch, layers) in zip(rows, branches.items(), strict=True):
            first, *others = row.subplots(1, len(layers), squeeze=False)[0]
            _draw_input(first, branch, layers[0], candidate, pictures)
            for depth, (axes, layer) in enumerate(zip(others, layers[1:], strict=True), 1):
                _draw_layer(axes, branch, layer)
                axes.set_title(f"Layer {depth}, {' × '.join(map(str, layer.shape))}")


def _draw_input(
    axes: Axes, branch: str, values: np.ndarray, candidate: Candidate, pictures: Pictures
) -> None:
    if branch == "beams":
        snr = pictures["beam_snr"]
        axes.bar(range(len(snr)), snr)
        axes.set_xticks([0, 3.5, 9.5], ["own", "adjoining", "other"])
        axes.set(title="S/N across beams", xlabel="Beam", ylabel="S/N")
    elif branch == "fit":
        axes.bar(FIT_LABELS, values)
        axes.set(title="The search's fit", ylabel="Scaled value")
    elif branch == "merged":
        _draw_layer(axes, branch, values)
        axes.set_title(f"Merged layer, {len(values)}")
    else:
        draw_panel(axes, _build_input_panel(branch, len(values), candidate, pictures))


def _build_input_panel(
    branch: str, row_count: int, candidate: Candidate, pictures: Pictures
) -> panels.Panel:
    """The main figure's panel, restricted to the bins and trial DMs that the network sees."""
    profile, spectrum, dm_time = panels.build_dedispersed_panels(candidate.row, pictures, row_count)
    assert spectrum.image is not None
    return {
        "dm_time": dm_time,
        "spectrum": replace(spectrum, time_ms=dm_time.time_ms, image=spectrum.image[:, CENTRAL]),
        "profile": replace(profile, time_ms=dm_time.time_ms),
    }[branch]


def _draw_layer(axes: Axes, branch: str, layer: np.ndarray) -> None:
    if layer.ndim == 1:
        axes.bar(range(len(layer)), layer)
        axes.set(xlabel="Unit", ylabel="Activation")
        return
    # The network has the lowest DM in its first row, and the figures have it at the bottom.
    layer = layer[::-1] if branch == "dm_time" else layer
    image = _tile_maps(layer) if layer.ndim == 3 else layer.T
    axes.imshow(image, aspect="auto", interpolation="nearest")
    axes.set(xticks=[], yticks=[], xlabel="Time →", ylabel=IMAGE_Y_LABELS.get(branch, "Filter"))


def _tile_maps(maps: np.ndarray) -> np.ndarray:
    """The MAP_COUNT feature maps of highest variance, in two columns separated by NaN."""
    indices = np.sort(np.argsort(-maps.std(axis=(0, 1)))[:MAP_COUNT])
    tiles = [np.pad(maps[:, :, k], (0, 1), constant_values=np.nan) for k in indices]
    return np.block([tiles[k : k + 2] for k in range(0, MAP_COUNT, 2)])[:-1, :-1]
