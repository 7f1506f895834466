"""Match a beam's pulses with known pulsars.

The odds that a pulse is a pulsar's, and not an unrelated source's, are the product of the
pulsar's visibility in that beam, a likelihood ratio for the DM, and one for the arrival times.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from reprocess.core.coordinates import compute_separation_deg
from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import SECONDS_PER_DAY
from reprocess.crossmatch.psrcat import FLUX_REFERENCE_MHZ, SPECTRAL_INDEX, Psrcat
from reprocess.telescope.beam_pattern import compute_expected_response, compute_response_scatter

PULSE_COLUMNS = ("mjd", "dm", "dm_err", "width_ms", "fluence_jy_ms", "freq_lo_mhz", "freq_hi_mhz")
KNOWN_MIN_ODDS = 9.0  # a probability of 90%
POSSIBLE_MIN_VISIBILITY = 1e-3
UNRELATED_SOURCE_PROBABILITY = 0.03  # per beam; high, because a wrong name hides a discovery
UNRELATED_DM_KNEE, UNRELATED_DM_E_FOLDS = 20.0, 5.0  # their DMs are uniform in ln(DM + knee)

DEFAULT_RADIUS_DEG = 7 / 60  # for an unknown telescope: Parkes at 21 cm
DEFAULT_FLUENCE_JY_MS = 1.0  # for an unknown receiver: about the Parkes multibeam's threshold
MAX_POSITION_ERR_DEG = 1.0  # a larger error would let a pulsar match anywhere
MAX_OFFSET_FWHM = 25.0  # even Vela is invisible beyond this
BRIGHTEST_PULSE_FACTOR = 10.0  # an observation's brightest pulse, relative to the mean pulse
LOG_FLUENCE_SCATTER = 1.0  # of that factor: pulse statistics, scintillation and catalogue errors
# RRATs and giant pulses far exceed their mean flux. So any pulsar has this probability of pulses
# that, on the beam's axis, would be this factor brighter than the observed one.
SPORADIC_PROBABILITY, SPORADIC_FACTOR = 0.3, 3.0

DM_VARIATION, DM_FRACTIONAL_VARIATION = 0.5, 0.003  # between observations and methods
DM_BIAS_WIDTHS = 0.25  # scattering and pulse structure bias the fitted sweep by this many widths
DM_MAX_SIGMAS = 3.0
MIN_DM_TOLERANCE, MIN_FRACTIONAL_DM_TOLERANCE = 2.0, 0.05  # allow for pulse structure
MAX_DM_TOLERANCE, MAX_FRACTIONAL_DM_TOLERANCE = 10.0, 0.2  # or a poor DM would match everything

EARTH_DOPPLER = 1e-4  # v/c of the Earth's orbit, since the arrival times are topocentric
MIN_JITTER_TURNS = 0.03  # about a typical profile's width
OFF_PHASE_FRACTION = 0.5  # of the intervals: interpulses, other components and false pulses
MAX_LOG_RATIO = 50.0  # decisive either way, and far from overflow

type Pulses = Mapping[str, np.ndarray]  # by PULSE_COLUMNS


class PulsarMatches(NamedTuple):
    """One element per pulse."""

    names: np.ndarray  # the best match, or None
    is_probable: np.ndarray
    separation_deg: np.ndarray


def compute_dm_tolerance(dm: ArrayLike, dm_err: ArrayLike) -> np.ndarray:
    """The largest DM difference at which a pulse may still belong to a source at `dm`."""
    floor = np.maximum(MIN_DM_TOLERANCE, MIN_FRACTIONAL_DM_TOLERANCE * np.asarray(dm))
    return np.clip(DM_MAX_SIGMAS * np.nan_to_num(dm_err), floor, _compute_max_dm_tolerance(dm))


def _compute_max_dm_tolerance(dm: ArrayLike) -> np.ndarray:
    return np.maximum(MAX_DM_TOLERANCE, MAX_FRACTIONAL_DM_TOLERANCE * np.asarray(dm))


def match_pulsars(
    psrcat: Psrcat, ra_deg: float, dec_deg: float, radius_deg: float, pulses: Pulses
) -> PulsarMatches:
    """Match the pulses of one beam, whose half-power radius is `radius_deg` (0 if unknown)."""
    dm, fwhm_deg = pulses["dm"], 2 * (radius_deg or DEFAULT_RADIUS_DEG)
    max_separation_deg = MAX_OFFSET_FWHM * fwhm_deg
    pulsars = psrcat.pulsars[np.abs(psrcat.pulsars["dec_deg"] - dec_deg) <= max_separation_deg]
    separations = compute_separation_deg(ra_deg, dec_deg, pulsars["ra_deg"], pulsars["dec_deg"])
    is_near = separations <= max_separation_deg
    names, separation_deg = np.full(len(dm), None, object), np.full(len(dm), np.nan)
    best_odds = np.full(len(dm), -1.0)
    for pulsar, separation in zip(pulsars[is_near], separations[is_near], strict=True):
        if np.abs(dm - pulsar["dm"]).min() > _compute_max_dm_tolerance(pulsar["dm"]):
            continue
        offset_deg = max(separation - min(pulsar["pos_err_deg"], MAX_POSITION_ERR_DEG), 0)
        odds, is_possible = _compute_odds(pulsar, offset_deg / fwhm_deg, pulses)
        better = is_possible & (odds > best_odds)
        names[better], separation_deg[better] = str(pulsar["name"]), separation
        best_odds[better] = odds[better]
    return PulsarMatches(names, best_odds >= KNOWN_MIN_ODDS, separation_deg)


def _compute_odds(
    pulsar: np.void, offset_fwhm: float, pulses: Pulses
) -> tuple[np.ndarray, np.ndarray]:
    """Each pulse's odds of being from `pulsar`, and whether the match is possible at all."""
    sweep_ms_per_dm = 1e3 * compute_delay_s(1.0, pulses["freq_lo_mhz"], pulses["freq_hi_mhz"])
    with np.errstate(divide="ignore", invalid="ignore"):  # a band of one channel has no sweep
        bias = np.nan_to_num(DM_BIAS_WIDTHS * pulses["width_ms"] / sweep_ms_per_dm, posinf=0)
    variation = DM_VARIATION + DM_FRACTIONAL_VARIATION * pulsar["dm"]
    sigma = np.hypot(
        np.hypot(np.nan_to_num(pulses["dm_err"]), bias), np.hypot(pulsar["dm_err"], variation)
    )
    difference = np.abs(pulses["dm"] - pulsar["dm"])
    density = np.exp(-0.5 * (difference / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))
    dm_ratio = density * UNRELATED_DM_E_FOLDS * (pulsar["dm"] + UNRELATED_DM_KNEE)

    visibility = _compute_visibility(pulsar, offset_fwhm, pulses)
    has_dm = difference <= DM_MAX_SIGMAS * sigma
    period_ratio = _compute_period_ratio(pulsar, pulses["mjd"][has_dm], pulses["width_ms"][has_dm])
    # Periodicity can show that the pulsar is visible; it cannot excuse one pulse's DM.
    updated = np.minimum(visibility * period_ratio, 1)
    odds = updated * dm_ratio / UNRELATED_SOURCE_PROBABILITY
    is_visible = (visibility >= POSSIBLE_MIN_VISIBILITY) | (odds >= KNOWN_MIN_ODDS)
    return odds, is_visible & (difference <= compute_dm_tolerance(pulsar["dm"], sigma))


def _compute_visibility(pulsar: np.void, offset_fwhm: float, pulses: Pulses) -> np.ndarray:
    """The probability that the pulsar gives a pulse this bright at this offset from the axis."""
    response = compute_expected_response(offset_fwhm)
    scatter = np.hypot(LOG_FLUENCE_SCATTER, compute_response_scatter(response))
    sporadic = SPORADIC_PROBABILITY * ndtr(np.log(SPORADIC_FACTOR * response) / scatter)
    centre_mhz = (pulses["freq_lo_mhz"] + pulses["freq_hi_mhz"]) / 2
    mean_jy_ms = pulsar["fluence_jy_ms"] * (centre_mhz / FLUX_REFERENCE_MHZ) ** SPECTRAL_INDEX
    observed_jy_ms = np.where(
        pulses["fluence_jy_ms"] > 0, pulses["fluence_jy_ms"], DEFAULT_FLUENCE_JY_MS
    )
    with np.errstate(divide="ignore"):  # an unknown flux is 0
        log_margin = np.log(BRIGHTEST_PULSE_FACTOR * mean_jy_ms * response / observed_jy_ms)
    return np.fmax(ndtr(log_margin / scatter), sporadic)


def _compute_period_ratio(pulsar: np.void, mjd: np.ndarray, width_ms: np.ndarray) -> float:
    """The likelihood ratio that consecutive pulses are whole rotations apart, against random."""
    if len(mjd) < 2 or not pulsar["period_s"]:
        return 1.0
    age_s = (mjd[0] - pulsar["epoch_mjd"]) * SECONDS_PER_DAY if pulsar["epoch_mjd"] else 0
    period_s = pulsar["period_s"] + pulsar["period_derivative"] * age_s
    turns = np.diff(np.sort(mjd)) * SECONDS_PER_DAY / period_s
    width_turns = max(pulsar["width_ms"], np.median(width_ms)) / 1e3 / period_s
    drift = turns * (EARTH_DOPPLER + pulsar["period_fractional_err"])
    sigma = np.hypot(np.hypot(MIN_JITTER_TURNS, width_turns / 2), drift)
    # The wrapped Cauchy distribution, which becomes uniform as sigma grows.
    concentration = np.exp(-2 * np.pi * sigma)
    density = (1 - concentration**2) / (
        1 + concentration**2 - 2 * concentration * np.cos(2 * np.pi * turns)
    )
    ratios = OFF_PHASE_FRACTION + (1 - OFF_PHASE_FRACTION) * density
    log_ratio = np.log(ratios[turns > 0.5]).sum()  # two pulses of one rotation say nothing
    return float(np.exp(np.clip(log_ratio, -MAX_LOG_RATIO, MAX_LOG_RATIO)))
