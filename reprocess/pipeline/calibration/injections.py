"""Search a stretch of each beam with injected bursts, to measure completeness."""

import numpy as np
import pandas as pd

from reprocess.formats.observation import Observation
from reprocess.inference.classifier.cutouts import extract_cutouts
from reprocess.pipeline.calibration.stretch import (
    MIN_STRETCH_SAMPLES,
    choose_stretch,
    cut_stretch,
    find_overlap,
)
from reprocess.pipeline.detection import Detector
from reprocess.pipeline.settings import Settings
from reprocess.pipeline.work import PointingBeams
from reprocess.simulate.injection_batch import InjectionBatch, draw_injection_batch
from reprocess.simulate.injection_matching import describe_injections, match_events


def plan_injections(pointing: PointingBeams, settings: Settings) -> InjectionBatch | None:
    """The bursts of the whole pointing. Each of its beams arrives at the same batch."""
    options = settings.injection
    if not options.inject_fraction:
        return None
    phase = np.random.default_rng(options.inject_seed).uniform()
    stretch = choose_stretch(pointing.headers, options.inject_fraction, phase)
    if stretch.n_samples < MIN_STRETCH_SAMPLES:
        return None
    return draw_injection_batch(stretch, pointing.headers, options, settings.search)


def search_injections(
    observation: Observation, beam_index: int, batch: InjectionBatch, detector: Detector
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The truth about this beam's own bursts, and the events that match any burst of the batch.

    In both, `injection` is the burst's index in the batch.
    """
    header = observation.header
    if find_overlap(header, batch.stretch)[1] < MIN_STRETCH_SAMPLES:
        return pd.DataFrame(), pd.DataFrame()
    injected, indices = batch.inject_bursts(observation, beam_index)
    truth = describe_injections(injected)
    truth["injection"] = indices[truth["injection"]]

    data = cut_stretch(injected, batch.stretch)
    result, _ = detector.find_events(data)
    events = pd.DataFrame(result.events)
    events["time_s"] += data.header.seconds_after(header)
    events = match_events(injected, events)
    if len(events):  # the others are real events, which the beam's own search has classified
        cutouts = extract_cutouts(result.pyramid, result.events[events.index])
        events = events.assign(
            injection=indices[events["injection"]],
            probability=np.nan,
            features=list(detector.model.classifier.compute_features(cutouts)),
            pictures=[cutouts.get_picture(row) for row in range(len(events))],
        )
    return truth[batch.targets[truth["injection"]] == beam_index], events
