"""From a trigger to an event: fit windows until the estimate converges, then measure the pulse."""

import math
from dataclasses import dataclass

import numpy as np

from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.dm_plan import DmPlan
from reprocess.search.events import create_event
from reprocess.search.fit.baseline_estimation import measure_noise
from reprocess.search.fit.fitter import (
    SHAPE_SNR_MIN,
    FitResult,
    fit_dispersion_index,
    fit_pulse,
    fit_zero_dm,
    select_shape,
    select_smearing,
)
from reprocess.search.fit.pulse_model import (
    COLD_PLASMA_INDEX,
    Pulse,
    compute_centre,
    compute_dm_error,
    compute_fwhm,
    compute_moments,
    compute_smearing,
    compute_smearing_dm,
    filter_rows,
)
from reprocess.search.fit.pulse_profile import compute_profile, measure_extent
from reprocess.search.fit.saturation import is_saturated
from reprocess.search.fit.scattering import fit_scattering
from reprocess.search.fit.window import (
    BOX_PER_SIGMA,
    WINDOW_SAMPLES,
    FitWindow,
    PulseEstimate,
    cut_window,
)
from reprocess.search.pulse_mask import PulseMask, Track
from reprocess.search.settings import SearchSettings

# Sub-bands add trials, so their threshold is higher: by this in S/N² at the 1-bit surveys' rate of
# trials, and by more in data with more trials.
SUBBAND_MARGIN, SURVEY_TRIALS_PER_S = 7.0, 1e6
MAX_WINDOWS = 8
MIN_INITIAL_SNR_FRACTION = 0.4  # of the threshold; a fainter trigger came from a masked pulse
MIN_FITTED_SNR_FRACTION = 0.92  # of the threshold; a finer window would not add more than the rest
MAX_WIDTH_GROWTH = 1.4  # a pulse that grows by more has raised its window's baseline
# With σ in this range of samples, sampling costs under 2% of the S/N and a window holds 100σ.
MIN_SIGMA_SAMPLES, TARGET_SIGMA_SAMPLES, MAX_SIGMA_SAMPLES = 1.2, 2.0, 3.5
# The trigger's noise applies to a fit within so many levels and σ of sweep; beyond, it is capped.
NOISE_VALID_LEVELS, NOISE_VALID_SIGMAS, NOISE_CAP = 2, 10, 1.2
BRIGHT_SNR = 40.0  # the sidelobes of a brighter pulse inflate the noise measured at its trigger
DRIFT_WIDTH_MS = 1000.0  # a wider undispersed signal is a change of baseline, not a pulse
ZERO_DM_FIT_RATIO = 4  # if the sweep widens a pulse more, `snr_dm0` is predicted, not fitted
MIN_SWEEP_GAIN = 9.0  # in S/N² over DM 0, which is 3σ
MIN_SWEEP_GAIN_FRACTION = 0.01  # of S/N², since bright RFI is never exactly undispersed
MIN_DM = 1.0  # pc/cm³; no source outside the Solar System has less
CURVED_SIGMA = 3.0  # a sweep whose index is this far from -2 is masked along its own curve
MAX_SEGMENTS = 8  # of that curve; they leave 1/64 of its deviation from the dispersion law
RFI_MARGIN_DIVISOR = 16  # undispersed RFI is masked 1/16 of the band beyond its own channels
SHAPE_ERROR = 0.03  # of the pulse's σ: the timing error from not knowing its true shape
SATURATED_SHAPE_ERROR = 0.15  # the same if saturation may hide a tail


@dataclass(frozen=True)
class Detection:
    event: np.void  # an EVENT
    track: Track  # the extent of the symmetric pulse, in its own channels
    sigma_s: float  # as recorded
    white_snr: float  # proportional to the amplitude, whatever the baseline's noise
    # `track` in a wider band, then segments of the true sweep if that is not a burst's
    masked_tracks: list[Track]


def refine_trigger(
    pyramid: Pyramid,
    plan: DmPlan,
    settings: SearchSettings,
    mask: PulseMask,
    trigger: PulseEstimate,
    noise: float,
) -> Detection | None:
    """None if the fit is far below the threshold. `noise` is the trigger's, relative to white."""
    estimate, snr_min, top_level = trigger, settings.snr_min, len(plan.levels) - 1
    trial_ratio = plan.levels[0].n_trials / plan.levels[0].tsamp_s / SURVEY_TRIALS_PER_S
    margin = SUBBAND_MARGIN + 2 * math.log(max(trial_ratio, 1)) if settings.subbands else math.inf
    for _ in range(MAX_WINDOWS):
        window = cut_window(pyramid, mask, estimate, noise)
        data, pulse, threshold = window.data, window.initial_pulse, snr_min * window.noise
        is_first = estimate is trigger
        if is_first and filter_rows(data, pulse)[0] < MIN_INITIAL_SNR_FRACTION * threshold:
            return None
        fit = fit_pulse(data, pulse, window.noise, math.sqrt(snr_min**2 + margin))
        if fit.snr < MIN_FITTED_SNR_FRACTION * threshold:
            return None
        fit = select_smearing(fit, window.noise)
        estimate = _estimate_pulse(pyramid, window, fit, top_level)
        if _has_converged(window, fit, estimate):
            break
        sweep_change_s = abs(estimate.dm - trigger.dm) * mask.delays_s[-1]
        if (
            abs(estimate.level - trigger.level) > NOISE_VALID_LEVELS
            or sweep_change_s > NOISE_VALID_SIGMAS * estimate.sigma_s
        ):
            noise = min(noise, NOISE_CAP)
    detection = _measure_pulse(pyramid, mask, window, select_shape(fit, window.noise))
    if detection and detection.event["low_dm"] and detection.event["width_ms"] > DRIFT_WIDTH_MS:
        return None  # masking it would hide the pulses on it
    return detection


def _estimate_pulse(
    pyramid: Pyramid, window: FitWindow, fit: FitResult, top_level: int
) -> PulseEstimate:
    """The fitted pulse in seconds and channels, with the level that suits its width."""
    level, pulse = window.estimate.level, fit.pulse
    tsamp_s, sigma = pyramid.get_tsamp_s(level), compute_moments(fit.data, pulse)[2]
    if not MIN_SIGMA_SAMPLES <= sigma <= MAX_SIGMA_SAMPLES:
        level = min(max(level + round(math.log2(sigma / TARGET_SIGMA_SAMPLES)), 0), top_level)
    first, last = window.edges[[pulse.first, pulse.last]].tolist()
    time_s = window.estimate.time_s + pulse.offset * tsamp_s
    return PulseEstimate(time_s, pulse.dm, sigma * tsamp_s, first, last, level, pulse.is_smeared)


def _has_converged(window: FitWindow, fit: FitResult, estimate: PulseEstimate) -> bool:
    mean_delay, spread, sigma = compute_moments(fit.data, fit.pulse)
    dm_change = fit.pulse.dm - fit.data.dm
    shift = abs(dm_change) * spread + abs(fit.pulse.offset + dm_change * mean_delay)
    has_grown = estimate.sigma_s > MAX_WIDTH_GROWTH * window.estimate.sigma_s
    return estimate.level == window.estimate.level and shift < sigma and not has_grown


def _measure_pulse(
    pyramid: Pyramid, mask: PulseMask, window: FitWindow, fit: FitResult
) -> Detection | None:
    (data, pulse, _), header = fit, pyramid.header
    estimate = _estimate_pulse(pyramid, window, fit, window.estimate.level)
    first, last, tsamp_s = estimate.first, estimate.last, pyramid.get_tsamp_s(window.estimate.level)
    _, spread, sigma = compute_moments(data, pulse)
    profile, (_, gap, flank) = compute_profile(data, pulse), window.baseline
    before, after = measure_extent(profile, sigma, window.noise, gap + flank)
    baseline = window.baseline._replace(box=max(round(BOX_PER_SIGMA * sigma), 1))
    expected = window.local_noise if fit.snr > BRIGHT_SNR * window.noise else window.noise
    noise = measure_noise(profile, baseline, min(before, gap), min(after, gap), expected)
    if (snr := fit.snr / noise) <= 0:  # too few off-pulse samples to measure the noise
        return None

    widening = math.hypot(1, pulse.dm * spread / sigma)
    is_predicted = widening >= ZERO_DM_FIT_RATIO
    snr_dm0 = snr / math.sqrt(widening) if is_predicted else fit_zero_dm(data, pulse) / noise
    low_dm = (
        snr**2 - snr_dm0**2 < max(MIN_SWEEP_GAIN, MIN_SWEEP_GAIN_FRACTION * snr**2)
        or pulse.dm * (mask.delays_s[last - 1] - mask.delays_s[first]) < header.tsamp_s
        or pulse.dm < MIN_DM
    )
    saturated = _is_saturated(pyramid, window, fit, slice(first, last))
    shape_error = SATURATED_SHAPE_ERROR if saturated else SHAPE_ERROR
    time_s, dm, dm_err = estimate.time_s, pulse.dm, compute_dm_error(data, pulse, snr, shape_error)
    scattered = None if low_dm or snr < SHAPE_SNR_MIN else fit_scattering(fit, noise)
    if scattered and scattered[0].pulse.dm >= MIN_DM:
        dm, snr = scattered[0].pulse.dm, scattered[0].snr / noise
        time_s += (pulse.dm - dm) * mask.delays_s[first]
        dm_err = math.hypot(scattered[1], shape_error * sigma / spread)
    curved, index_err = (pulse, math.nan) if low_dm else fit_dispersion_index(fit, noise)
    event = create_event(
        time_s=time_s,
        dm=dm,
        dm_err=dm_err,
        snr=snr,
        width_ms=1e3 * max(compute_fwhm(data, pulse) * tsamp_s, header.tsamp_s),
        freq_lo_mhz=pyramid.freqs_mhz[last - 1] - header.channel_width_mhz / 2,
        freq_hi_mhz=pyramid.freqs_mhz[first] + header.channel_width_mhz / 2,
        snr_dm0=snr_dm0,
        low_dm=low_dm,
        saturated=saturated,
        dispersion_index=math.nan if low_dm else curved.dispersion_index,
        dispersion_index_err=index_err,
    )
    half_smearing = compute_smearing(data, pulse, (pulse.first + pulse.last) // 2) / 2
    before_s, after_s = (before - half_smearing) * tsamp_s, (after - half_smearing) * tsamp_s
    smearing_dm = compute_smearing_dm(data, pulse)
    track = Track(estimate.time_s, pulse.dm, smearing_dm, before_s, after_s, first, last)
    is_curved = abs(curved.dispersion_index - COLD_PLASMA_INDEX) > CURVED_SIGMA * index_err
    segments = _split_track(window, curved, track, tsamp_s) if is_curved else []
    masked_tracks = [_widen_band(track, low_dm, header.nchan), *segments]
    return Detection(event, track, estimate.sigma_s, snr * noise, masked_tracks)


def _widen_band(track: Track, low_dm: bool, nchan: int) -> Track:
    """A burst may have faint emission in any channel; RFI has not."""
    margin = nchan // RFI_MARGIN_DIVISOR if low_dm else nchan
    return track._replace(first=max(track.first - margin, 0), last=min(track.last + margin, nchan))


def _split_track(window: FitWindow, pulse: Pulse, track: Track, tsamp_s: float) -> list[Track]:
    """Tracks that follow `pulse`, of another dispersion index, piecewise through the whole band."""
    data, row_count = window.data, len(window.edges) - 1
    delays_s = data.delays * tsamp_s
    shifts = [compute_centre(data, pulse, row) - data.centres[row] for row in range(row_count)]
    times_s = window.estimate.time_s + data.dm * delays_s + np.array(shifts) * tsamp_s
    segments = []
    for rows in np.array_split(np.arange(row_count), max(min(MAX_SEGMENTS, row_count // 2), 1)):
        dm, time_s = np.polyfit(delays_s[rows], times_s[rows], 1).tolist()
        first, last = window.edges[[rows[0], rows[-1] + 1]].tolist()
        segments.append(track._replace(time_s=time_s, dm=dm, first=first, last=last))
    return segments


def _is_saturated(pyramid: Pyramid, window: FitWindow, fit: FitResult, channels: slice) -> bool:
    data, pulse, _ = fit
    centres = data.centres + pulse.offset + (pulse.dm - data.dm) * data.delays
    samples = np.rint(centres).astype(int).clip(0, WINDOW_SAMPLES - 1).repeat(np.diff(window.edges))
    peaks = window.power[np.arange(len(samples)), samples]
    return is_saturated(pyramid, peaks, window.means, channels)
