"""The background search: with its channels reversed, data holds noise and RFI, and no bursts."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.formats.observation import Observation
from reprocess.inference.settings import PROBABILITY_MIN
from reprocess.pipeline.calibration.stretch import cut_stretch
from reprocess.pipeline.detection import Detector
from reprocess.search.dm_plan import MIN_SAMPLES
from reprocess.search.matching import MAX_COMPONENT_OFFSET_S
from reprocess.search.reversed_observation import ReversedObservation, mirror_zap_list

MIN_MASKED_SNR = 10.0  # a fainter pulse, once reversed, is lost in the noise
# A pulse that keeps more of its S/N at DM 0 may be RFI, which must stay. Reversed, it is `low_dm`.
MAX_MASKED_DM0_FRACTION = 0.8
MASK_MARGIN_WIDTHS = 5  # covers a scattering tail


def reverse_beam(observation: Observation, candidates: pd.DataFrame) -> ReversedObservation:
    """The reversed samples, without the times at which bright `candidates` cross the band."""
    return ReversedObservation(
        observation, _find_bright_intervals_s(candidates, observation.header)
    )


def search_background(
    observation: Observation, candidates: pd.DataFrame, stretch: Header, detector: Detector
) -> tuple[pd.DataFrame, float]:
    """The events of the reversed stretch, timed as `candidates` are, and the seconds searched."""
    header, settings = observation.header, detector.settings
    data = cut_stretch(reverse_beam(observation, candidates), stretch)
    if data.header.n_samples < MIN_SAMPLES:
        return pd.DataFrame(), 0.0
    # The same share of the events keeps its pictures as in the beam's own search.
    share = data.header.n_samples / header.n_samples
    picture_count = math.ceil(share * settings.classify.pictures_per_beam)
    settings = replace(
        settings,
        search=mirror_zap_list(settings.search, header),
        classify=replace(settings.classify, pictures_per_beam=picture_count),
    )
    detector = replace(detector, settings=settings)
    result, found_by = detector.find_events(data)
    events = detector.classify_events(result).assign(found_by=found_by)
    events["time_s"] += data.header.seconds_after(header)
    return events, result.seconds_searched


def _find_bright_intervals_s(candidates: pd.DataFrame, header: Header) -> np.ndarray:
    """(pulses, 2): from before each bright, dispersed pulse to after the end of its sweep."""
    if candidates.empty:
        return np.empty((0, 2))
    pulses = candidates[
        (candidates["snr"] >= MIN_MASKED_SNR)
        & (candidates["snr_dm0"] < MAX_MASKED_DM0_FRACTION * candidates["snr"])
        & ~candidates["low_dm"]
        & ((candidates["probability"] >= PROBABILITY_MIN) | candidates["saturated"])
    ]
    margin_s = MAX_COMPONENT_OFFSET_S + MASK_MARGIN_WIDTHS * pulses["width_ms"] / 1e3
    sweep_s = compute_delay_s(pulses["dm"], header.freqs_mhz.min(), header.ref_freq_mhz)
    return np.column_stack([pulses["time_s"] - margin_s, pulses["time_s"] + sweep_s + margin_s])
