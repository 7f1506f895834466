"""Classify one beam's events, and make the pictures and saliency maps of the best."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from reprocess.inference.classifier.cutouts import Picture, extract_cutouts
from reprocess.inference.classifier.network import BATCH_SIZE, build_single_beam_snr
from reprocess.inference.model import Model
from reprocess.inference.saliency.maps import compute_saliency
from reprocess.inference.saliency.sweep_view import cut_view
from reprocess.inference.settings import PROBABILITY_MIN, ClassifySettings
from reprocess.preprocess.pyramid import Pyramid

SALIENCY_COLUMNS = ("dm_saliency", "dm_saliency_err", "snr_saliency", "snr_saliency_map")
# Below PROBABILITY_MIN, since the other beams can still raise an event's probability.
MIN_SALIENCY_PROBABILITY = 0.2


@dataclass(frozen=True, eq=False)
class ClassifiedEvents:
    columns: pd.DataFrame  # a row per event: `probability` from this beam alone, and the saliency
    features: np.ndarray  # a row per event, for `Model.probability`
    pictures: dict[int, Picture]  # by event index


def classify_events(
    pyramid: Pyramid, events: np.ndarray, model: Model, settings: ClassifySettings
) -> ClassifiedEvents:
    """Classify every event. Pictures are kept for at most `pictures_per_beam` of them."""
    columns = pd.DataFrame(np.nan, range(len(events)), ["probability", *SALIENCY_COLUMNS])
    if not len(events):
        return ClassifiedEvents(columns, np.empty((0, model.n_features), np.float32), {})

    features = np.empty((len(events), model.n_features), np.float32)
    probability = np.zeros(len(events))
    pictures: dict[int, Picture] = {}
    for start in range(0, len(events), BATCH_SIZE):
        rows = slice(start, start + BATCH_SIZE)
        cutouts = extract_cutouts(pyramid, events[rows])
        features[rows] = model.classifier.compute_features(cutouts)
        beam_snr = build_single_beam_snr(events["snr"][rows])
        probability[rows] = model.compute_probability(features[rows], beam_snr)
        contenders = np.array([*pictures, *range(start, start + len(cutouts))])
        order = _rank_events(events[contenders], probability[contenders])
        best = contenders[order[: settings.pictures_per_beam]]
        pictures = {
            i: pictures.get(i) or cutouts.get_picture(i - start) for i in sorted(best.tolist())
        }
    columns["probability"] = probability

    is_eligible = (probability >= MIN_SALIENCY_PROBABILITY) & ~events["low_dm"]
    mapped = [i for i in pictures if is_eligible[i]]
    for i, fit in zip(mapped, compute_saliency(pyramid, events[mapped], model), strict=True):
        columns.loc[i, list(SALIENCY_COLUMNS)] = fit.dm, fit.dm_err, fit.snr, fit.snr_map
        pictures[i] |= fit.arrays
    for i in sorted(pictures.keys() - mapped):
        pictures[i] |= cut_view(pyramid, events[i]).to_arrays()
    return ClassifiedEvents(columns, features, pictures)


def _rank_events(events: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """Indices in order: passing events by S/N, the others by probability, and `low_dm` last."""
    priority = np.where(probability >= PROBABILITY_MIN, events["snr"], probability)
    return np.lexsort((-priority, events["low_dm"]))
