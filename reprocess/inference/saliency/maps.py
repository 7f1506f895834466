"""Saliency maps of candidates, and the DM and S/N that follow from them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from operator import attrgetter

import numpy as np

from reprocess.inference.model import Model
from reprocess.inference.saliency.dm_fit import TrackFit, fit_track
from reprocess.inference.saliency.snr import DETECTION_SNR
from reprocess.inference.saliency.sweep_network import SweepNetwork
from reprocess.inference.saliency.sweep_view import (
    PULSE_MIN_BINS,
    SWEEP_LEFT_BINS,
    View,
    cut_view,
    cut_whole_sweep,
)
from reprocess.preprocess.pyramid import Pyramid

MAX_DM_ERROR_FRACTION = 0.3  # the error of a trigger's DM that neighbouring views cover
VIEW_STEP_BINS = 80  # the difference in sweep between neighbouring views, which overlap
MAX_VIEWS = 41  # bounds the cost of one candidate
CENTRAL_BINS = 32  # a sweep this close to a view's own is well within the network's range
CONFIRMED_SNR_FRACTION = 0.75  # of the trigger's S/N; such a fit has found the trigger's burst


@dataclass(frozen=True)
class SaliencyResult(TrackFit):
    """A fit, with the view and the map that it came from."""

    arrays: dict[str, np.ndarray]


def compute_saliency(pyramid: Pyramid, events: np.ndarray, model: Model) -> list[SaliencyResult]:
    """The saliency map and fit of each event."""
    fits = []
    for event in events:
        fit = _fit_best_view(pyramid, event, model.sweep)
        fit = _refit_view(pyramid, event, fit, model.sweep)
        if (view := View.from_arrays(fit.arrays)).dm_removed > 0:
            fit.arrays.update(cut_whole_sweep(pyramid, event, view))
        fits.append(fit)
    return fits


def compute_stored_saliency(picture: Mapping[str, np.ndarray], model: Model) -> SaliencyResult:
    """The saliency map and fit of a view in the catalogue, accepted or not."""
    return _fit_view(View.from_arrays(picture), model.sweep)


def _fit_view(view: View, network: SweepNetwork) -> SaliencyResult:
    saliency = network.compute_integrated_gradients(view.image)
    fit = fit_track(view, saliency)
    scale = 127 / max(float(abs(saliency).max()), 1e-20)
    arrays = view.to_arrays() | {
        "saliency": np.rint(saliency * scale).astype(np.int8),
        "saliency_time_s": np.array(fit.time_s),
        "saliency_dm": np.array(fit.dm),
        "saliency_snr": np.array(fit.snr),
    }
    return SaliencyResult(**asdict(fit), arrays=arrays)


def _fit_best_view(pyramid: Pyramid, event: np.void, network: SweepNetwork) -> SaliencyResult:
    """A view of a long sweep spans few DMs, so if it shows no burst, try its neighbours."""
    view = cut_view(pyramid, event)
    first = _fit_view(view, network)
    if view.dm_removed == 0 or (
        _is_central(first) and first.snr >= CONFIRMED_SNR_FRACTION * event["snr"]
    ):
        return first
    dm_step = VIEW_STEP_BINS / view.bins_per_dm[-1]
    each_side = min(round(MAX_DM_ERROR_FRACTION * event["dm"] / dm_step), MAX_VIEWS // 2)
    steps = [step for step in range(-each_side, each_side + 1) if step]
    if not steps:
        return first
    views = [cut_view(pyramid, event, event["dm"] + step * dm_step) for step in steps]
    scores = network.score(np.stack([view.image for view in views]))
    return max(first, _fit_view(views[scores.argmax()], network), key=attrgetter("snr"))


def _refit_view(
    pyramid: Pyramid, event: np.void, first: SaliencyResult, network: SweepNetwork
) -> SaliencyResult:
    """Fit a second view if the burst is near the end of its view's DMs, or narrow for its bins."""
    bin_s = View.from_arrays(first.arrays).bin_s
    unresolved = (
        first.width_s < PULSE_MIN_BINS * bin_s and round(bin_s / pyramid.header.tsamp_s) > 1
    )
    if first.snr < DETECTION_SNR or (_is_central(first) and not unresolved):
        return first
    fitted = event.copy()
    fitted["width_ms"] = min(1000 * first.width_s, event["width_ms"])
    second = _fit_view(cut_view(pyramid, fitted, first.dm), network)
    return max(first, second, key=attrgetter("snr"))


def _is_central(fit: SaliencyResult) -> bool:
    """Whether the fit's DM lies well inside those that its view spans."""
    view = View.from_arrays(fit.arrays)
    excess_bins = (fit.dm - view.dm_removed) * view.bins_per_dm[-1] - SWEEP_LEFT_BINS
    return excess_bins < CENTRAL_BINS and (excess_bins > -CENTRAL_BINS or view.dm_removed == 0)
