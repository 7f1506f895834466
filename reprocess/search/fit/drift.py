"""The error that downward drift adds to an event's DM.

Components that arrive later at lower frequencies imitate a higher DM. Within a sub-band one
component dominates, so the DM that is fitted there alone is lower, and nearer to the true one.
"""

import math
from itertools import pairwise

import numpy as np

from reprocess.core.dispersion import FWHM_PER_SIGMA
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.fit.fitter import USUAL_PARAMETERS, maximize_snr
from reprocess.search.fit.pulse_model import compute_dm_error
from reprocess.search.fit.refine import SHAPE_ERROR, TARGET_SIGMA_SAMPLES
from reprocess.search.fit.window import PulseEstimate, cut_window
from reprocess.search.pulse_mask import PulseMask

MAX_TESTED_EVENTS = 20  # per beam, the brightest; a test costs about as much as a second fit
MIN_TESTED_SNR = 12.0  # a fainter pulse has no measurable DM in a part of its band
SUBBAND_COUNTS = (2, 3, 4, 5)  # one of these usually separates the components
MIN_EXCESS_SIGMA = 2.5  # about 5% of the pulses with no drift exceed this in one of those
EXCESS_TO_ERROR = 1.5  # sub-bands mix components too, so the true bias is 1 to 3 times the excess


def compute_dm_errors(pyramid: Pyramid, events: np.ndarray) -> np.ndarray:
    """Each event's `dm_err`, raised to cover the bias if its sub-bands show drift."""
    errors, by_snr = events["dm_err"].copy(), np.argsort(-events["snr"], kind="stable")
    is_tested = ~events["low_dm"] & (events["snr"] >= MIN_TESTED_SNR)
    for index in np.sort(by_snr[is_tested[by_snr]][:MAX_TESTED_EVENTS]):
        excess = _measure_dm_excess(pyramid, events[index])
        errors[index] = math.hypot(errors[index], EXCESS_TO_ERROR * excess)
    return errors


def _measure_dm_excess(pyramid: Pyramid, event: np.void) -> float:
    """The event's DM minus the mean of its sub-bands' DMs; 0 unless that is significant."""
    time_s, dm, sigma_s = event["time_s"], event["dm"], event["width_ms"] / 1e3 / FWHM_PER_SIGMA
    level = max(round(math.log2(sigma_s / pyramid.header.tsamp_s / TARGET_SIGMA_SAMPLES)), 0)
    edges_mhz = -event["freq_hi_mhz"], -event["freq_lo_mhz"]
    first, last = np.searchsorted(-pyramid.freqs_mhz, edges_mhz).tolist()
    estimate = PulseEstimate(float(time_s), float(dm), sigma_s, first, last, level)
    window = cut_window(pyramid, PulseMask(pyramid), estimate, 1.0)
    data, whole, excesses = window.data, window.initial_pulse, [0.0]
    for count in SUBBAND_COUNTS:
        if whole.last - whole.first < 2 * count:
            break
        dms, weights = [], []
        for first, last in pairwise(
            np.linspace(whole.first, whole.last, count + 1, dtype=int).tolist()
        ):
            pulse, snr = maximize_snr(
                data, whole._replace(first=first, last=last), USUAL_PARAMETERS
            )
            dms.append(pulse.dm)
            weights.append(compute_dm_error(data, pulse, snr / window.noise, SHAPE_ERROR) ** -2)
        excess = float(dm - np.average(dms, weights=weights))
        if excess * math.sqrt(sum(weights)) > MIN_EXCESS_SIGMA:
            excesses.append(excess)
    return max(excesses)
