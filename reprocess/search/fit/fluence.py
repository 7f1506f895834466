"""Fluences: the inverse of the telescope model, from an event's samples to Jy ms."""

import math

import numpy as np
from scipy.optimize import least_squares
from scipy.special import erf

from reprocess.core.dispersion import FWHM_PER_SIGMA, compute_smearing_s
from reprocess.preprocess.cutout import compute_arrival_samples
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.unpack import POWER_SIGMA
from reprocess.preprocess.unpack_kernels import MISSING
from reprocess.search.fit.pulse_model import MIN_SIGMA, RowShape, draw_row
from reprocess.telescope.high_pass import get_high_pass_s
from reprocess.telescope.radiometer import DIGITISER_LOSS, compute_sample_noise_jy

MAX_FITTED_EVENTS = 40  # per beam, the brightest; more would be a pulsar's, and a fit takes 15 ms
MIN_FITTED_SNR = 14.0  # a fainter pulse does not constrain its shape, and seldom saturates
WINDOW_BINS, BASELINE_BINS, PULSE_BIN = 256, 160, 192  # the baseline precedes a high-pass's dip
MIN_WIDTH_BINS = 8  # the pulse is 8 to 16 bins wide, which resolves a saturated pulse's edges
SUBBAND_COUNT = 4  # each has an amplitude and a smearing time of its own
MAX_PEAK_SIGMA = 100.0  # the edges of a saturated pulse say nothing beyond this
TAIL_COST = 4.0  # in χ², for a scattering time equal to the width: noise must not add a tail
ROW_AREA = 32 / 35  # of the shape that `draw_row` draws: the integral of (1 - u²)³
SHAPE_ERROR = 0.08  # relative, for a pulse whose shape is not the model's


def measure_fluences(pyramid: Pyramid, events: np.ndarray) -> dict[str, np.ndarray]:
    """The columns `fluence_jy_ms` and `fluence_err_jy_ms`; NaN for a receiver of unknown gain.

    They are averages over the recorded band, as if the source lay on the beam's axis.
    """
    header = pyramid.header
    channel_count = (events["freq_hi_mhz"] - events["freq_lo_mhz"]) / header.channel_width_mhz
    # The matched filter of a Gaussian pulse, in units of one sample's noise times one sample.
    sigma_samples = events["width_ms"] / 1e3 / FWHM_PER_SIGMA / header.tsamp_s
    errors = np.sqrt(2 * math.sqrt(math.pi) * sigma_samples / channel_count)
    errors *= DIGITISER_LOSS.get(header.nbits, 1.0)
    areas = events["snr"] * errors
    errors *= math.sqrt(1.5)  # the width is uncertain too

    noise_jy = compute_sample_noise_jy(header)
    is_bright = ~events["low_dm"] & (events["snr"] >= MIN_FITTED_SNR) & math.isfinite(noise_jy)
    by_snr = np.argsort(-events["snr"], kind="stable")
    for index in np.sort(by_snr[is_bright[by_snr]][:MAX_FITTED_EVENTS]):
        areas[index], errors[index] = _fit_area(pyramid, events[index]) or (
            areas[index],
            errors[index],
        )
    to_jy_ms = (
        noise_jy * header.tsamp_s * 1e3 * events["fluence_factor"] * channel_count / header.nchan
    )
    return {
        "fluence_jy_ms": areas * to_jy_ms,
        "fluence_err_jy_ms": np.hypot(errors, SHAPE_ERROR * areas) * to_jy_ms,
    }


def _fit_area(pyramid: Pyramid, event: np.void) -> tuple[float, float] | None:
    """The pulse's area in σ × samples and its error, fitted through filter and digitiser."""
    header = pyramid.header
    width_samples = event["width_ms"] / 1e3 / header.tsamp_s
    level = int(math.log2(max(width_samples / MIN_WIDTH_BINS, 1)))
    bin_s, width = pyramid.get_tsamp_s(level), width_samples / 2**level
    subbands = _average_subbands(pyramid, event, level)
    if not subbands:
        return None
    freqs_mhz, headroom, profiles, weights = map(np.array, zip(*subbands, strict=True))
    smearing_dm = abs(event["dm"] - (header.channel_dm or 0))
    smearing = compute_smearing_s(smearing_dm, freqs_mhz, header.channel_width_mhz) / bin_s
    smearing *= smearing.mean() < 1.5 * width  # else the data was dedispersed coherently
    decay = np.exp(-bin_s / get_high_pass_s(header) * np.arange(profiles.shape[1]))
    # Other components lie further away than this, and are counted by `fluence_factor`.
    weights[:, PULSE_BIN - BASELINE_BINS + math.ceil(2 * width) + 1 :] = 0
    weights[:, : max(PULSE_BIN - BASELINE_BINS - math.ceil(1.5 * width), 0)] = 0
    shapes = np.empty(profiles.shape, np.float32)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        centre, sigma, tail, *areas = parameters
        tails = tail * (freqs_mhz / freqs_mhz.mean()) ** -4
        for shape, box, row_tail in zip(
            shapes, np.hypot(smearing, math.sqrt(2)), tails, strict=True
        ):
            draw_row(shape, BASELINE_BINS, RowShape(centre, box, sigma, row_tail))
        steps = np.diff(shapes * np.c_[areas] / ROW_AREA, prepend=0)
        power = decay * np.cumsum(steps / decay, axis=1)  # each step decays in the high-pass filter
        power /= DIGITISER_LOSS.get(header.nbits, 1.0)
        limit = headroom[:, None]
        if (
            header.nbits <= 2
        ):  # the noise smooths the few levels into a normal distribution function
            recorded = limit * erf(math.sqrt(math.pi) / 2 * power / limit)
        else:
            recorded = np.minimum(power, limit)
        tail_residual = math.sqrt(TAIL_COST * tail / width)
        return np.append(((recorded - profiles) * weights).ravel(), tail_residual)

    areas = np.clip((profiles * (weights > 0)).sum(axis=1), 0, width * MAX_PEAK_SIGMA / 2)
    bounds = [(PULSE_BIN - width, PULSE_BIN + width), (MIN_SIGMA, width + 1), (0.01, 2 * width)]
    bounds += [(-width, MAX_PEAK_SIGMA * width)] * len(areas)
    start = [PULSE_BIN, max(width / 4, MIN_SIGMA), width / 10, *areas]
    fit = least_squares(
        compute_residuals,
        start,
        bounds=np.transpose(bounds),
        diff_step=1e-4,
        x_scale="jac",
        ftol=1e-4,
    )
    covariance = np.linalg.pinv(fit.jac.T @ fit.jac)[3:, 3:]
    return fit.x[3:].mean() * 2**level, math.sqrt(max(covariance.mean(), 0)) * 2**level


def _average_subbands(
    pyramid: Pyramid, event: np.void, level: int
) -> list[tuple[float, float, np.ndarray, np.ndarray]]:
    """For each sub-band with data: its frequency, headroom, profile, and 1 / error of each bin.

    Headroom and profile are in units of a recorded sample's σ.
    """
    arrivals = compute_arrival_samples(pyramid, event["time_s"], event["dm"], level)
    power = pyramid.gather_samples(
        level, np.rint(arrivals).astype(np.int64) - PULSE_BIN, WINDOW_BINS
    )
    samples = np.ma.masked_equal(power, MISSING) / POWER_SIGMA
    baseline, freqs_mhz = samples[:, :BASELINE_BINS], pyramid.freqs_mhz
    is_usable = (baseline.std(axis=1) > 0).filled(False)
    is_usable &= (freqs_mhz > event["freq_lo_mhz"]) & (freqs_mhz < event["freq_hi_mhz"])
    means = baseline.mean(axis=1)
    subbands = []
    for channels in filter(len, np.array_split(np.flatnonzero(is_usable), SUBBAND_COUNT)):
        profile = (samples[channels] - means[channels, None]).mean(axis=0)
        headroom = (pyramid.unpacker.max_power[channels] / POWER_SIGMA - means[channels]).mean()
        weights = ~np.ma.getmaskarray(profile) / max(profile[:BASELINE_BINS].std(), 1e-6)
        subbands.append(
            (
                freqs_mhz[channels].mean(),
                headroom,
                profile.filled(0)[BASELINE_BINS:],
                weights[BASELINE_BINS:],
            )
        )
    return subbands
