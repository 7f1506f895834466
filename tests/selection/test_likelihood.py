"""The likelihood ratio on measurements drawn from beam patterns that the model does not contain."""

import numpy as np
import pytest
from scipy.special import jv

from reprocess.selection.geometry import build_layout
from reprocess.selection.likelihood import BeamMeasurements, OriginFitter
from reprocess.selection.multibeam import MIN_LOG_RATIO
from reprocess.simulate import backends
from reprocess.telescope.beam_pattern import compute_airy_response

LAYOUT = build_layout(backends.multibeam(backends.survey()))
FREQS_MHZ = np.linspace(1230, 1518, 12)


@pytest.fixture(scope="module")
def fit_origin():
    fitter, zeros = OriginFitter(LAYOUT), np.zeros(13)
    return lambda snr: fitter.fit_origin(
        BeamMeasurements(snr, np.ones(13), zeros > 0, zeros, zeros), 1230, 1518
    )


def compute_offsets_fwhm(position):
    return (
        np.abs(position - LAYOUT.offsets_arcmin)[:, None]
        * FREQS_MHZ
        / LAYOUT.fwhm_arcmin_mhz[:, None]
    )


def draw_airy(rng, position):
    return compute_airy_response(compute_offsets_fwhm(position)).mean(axis=1)


def draw_irregular(rng, position):
    offsets = compute_offsets_fwhm(position) * rng.lognormal(0, 0.03, (13, 1))
    sidelobe_gain = np.where(offsets > 1.18, rng.lognormal(0, 0.8, (13, 1)), 1)
    return (compute_airy_response(offsets) * sidelobe_gain).mean(axis=1)


def draw_tapered(rng, position):
    x = 3.7 * compute_offsets_fwhm(position)
    return (((0.5 * jv(1, x) / x + 3 * jv(2, x) / x**2) / 0.625) ** 2).mean(axis=1)


@pytest.mark.parametrize("draw_pattern", [draw_airy, draw_irregular, draw_tapered])
def test_bright_sources_are_kept_and_located_within_their_errors(fit_origin, draw_pattern):
    rng, misses, errors, lost_count = np.random.default_rng(71), [], [], 0
    while len(misses) < 60:
        position = 58 * np.sqrt(rng.uniform()) * np.exp(2j * np.pi * rng.uniform())
        snr = 10 ** rng.uniform(2.5, 4.3) * draw_pattern(rng, position) + rng.normal(size=13)
        if (snr > 7).sum() >= 3:
            origin = fit_origin(snr)
            lost_count += origin.log_ratio < MIN_LOG_RATIO
            misses.append(abs(origin.offset_arcmin - position))
            errors.append(origin.error_arcmin)
    # Sidelobes that differ by a factor of 2.2 from beam to beam can imitate a local signal.
    assert lost_count <= (1 if draw_pattern is draw_irregular else 0)
    assert np.mean(np.less(misses, errors)) > 0.5  # 0.68, less three standard deviations
    assert np.median(misses) < (2.5 if draw_pattern is draw_airy else 7)


@pytest.mark.parametrize("scatter", [0.15, 0.4])
def test_a_signal_of_five_sigma_in_every_beam_is_local(fit_origin, scatter):
    rng = np.random.default_rng(72)
    for _ in range(20):
        snr = 5 * rng.lognormal(0, scatter, 13) + rng.normal(size=13)
        assert fit_origin(snr).log_ratio < MIN_LOG_RATIO


@pytest.mark.parametrize("lit", [(2, 5), (1, 8), (8, 9, 10), (1, 2, 3, 4, 5)])
def test_equal_signals_in_beams_that_no_source_can_light_are_local(fit_origin, lit):
    assert fit_origin(15.0 * np.isin(np.arange(1, 14), lit)).log_ratio < MIN_LOG_RATIO


def test_the_ratio_does_not_depend_on_a_rotation_of_the_receiver(fit_origin):
    snr = np.array([3, 40, 9, 0, 1, 0, 2, 12, 0, 1, 0, -1, 0.0])
    rotated = np.concatenate([snr[:1], np.roll(snr[1:7], 2), np.roll(snr[7:], 2)])
    assert fit_origin(rotated).log_ratio == pytest.approx(fit_origin(snr).log_ratio, abs=0.2)
