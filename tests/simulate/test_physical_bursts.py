"""Bursts in physical units, against the radiometer equation and the beam's published width."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr

from reprocess.errors import ReprocessError
from reprocess.formats.samples import intensity
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate

COLD_SKY = {"ra_deg": 12.9, "dec_deg": -27.1}  # the Galactic pole, where the system has 28 K
NOISE_JY = 28 / 0.735 / math.sqrt(2 * 3e6 * 250e-6)
FLOAT_HEADER = backends.survey(1.0, nbits=32, **COLD_SKY)


def read_samples(observation):
    header = observation.header
    return intensity(observation.read(0, header.n_samples), header).astype(float)


def read_signal_jy(burst, header=FLOAT_HEADER):
    injected = simulate(header, 1, bursts=[burst])
    return (read_samples(injected) - read_samples(injected.observation)) * NOISE_JY


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"scattering_ms": 5.0, "spectral_index": -3.0, "scintles": 2.0},
        {"components": ((10.0, 0.5), (25.0, 2.0)), "envelope_mhz": (1400.0, 100.0)},
    ],
)
def test_the_samples_hold_the_fluence_whatever_the_shape(shape):
    signal_jy = read_signal_jy(Burst(0.2, 300, 3, fluence_jy_ms=7, **shape))
    assert signal_jy.sum(axis=0).mean() * 0.25 == pytest.approx(7, rel=0.02)


def test_two_recorded_polarisations_give_the_snr_of_their_sum():
    burst = Burst(0.2, 100, 3, fluence_jy_ms=2)
    headers = [FLOAT_HEADER, replace(FLOAT_HEADER, npol=2, intensity_pols=(0, 1))]
    summed, separate = (simulate(h, 1, bursts=[burst]).snr_ideal[0] for h in headers)
    assert separate == pytest.approx(summed, rel=0.03)


def test_the_beam_narrows_with_frequency_and_its_pattern_can_be_replaced():
    burst = Burst(0.2, 0, 3, fluence_jy_ms=10, position_deg=(12.9, -27.1 + 7 / 60))
    spectrum = read_signal_jy(burst).sum(axis=0) * 0.25
    assert spectrum.mean() == pytest.approx(5, rel=0.02)
    assert spectrum[:8].mean() < 0.85 * spectrum[-8:].mean()
    flat = replace(burst, beam_pattern=lambda offset: np.full(offset.shape, 0.1))
    assert flat.compute_spectrum(FLOAT_HEADER) == pytest.approx(0.1)


def test_one_bit_samples_follow_the_normal_cdf_and_recover_from_a_bright_burst():
    header = backends.survey(12.0, **COLD_SKY)
    ones = read_samples(simulate(header, 1, bursts=[Burst(0.5, 0, 20, fluence_jy_ms=20)]))
    peak_jy = 20 / (20 * 1.0645)
    assert ones[1990:2010].mean() == pytest.approx(ndtr(peak_jy / NOISE_JY), abs=0.03)

    ones = read_samples(simulate(header, 1, bursts=[Burst(0.5, 0, 5, fluence_jy_ms=8000)]))
    assert ones[1980:2020].all()
    times_s = np.arange(1, 11.5, 0.25)
    undershoot_jy = 8 / 0.9 * np.exp(-(times_s - 0.5) / 0.9)
    fractions = [ones[int(t * 4000) - 100 : int(t * 4000) + 100].mean() for t in times_s]
    assert fractions == pytest.approx(ndtr(-undershoot_jy / NOISE_JY), abs=0.025)


def test_a_coherently_dedispersed_burst_keeps_its_intrinsic_width():
    def count_lit_samples(burst, header):
        profile = read_signal_jy(burst, header)[:, -1]
        return np.count_nonzero(profile > profile.max() / 2)

    burst = Burst(0.1, 500, 0.5, 20)
    assert count_lit_samples(burst, FLOAT_HEADER) == pytest.approx(26.7, abs=1)
    assert count_lit_samples(replace(burst, is_smeared=False), FLOAT_HEADER) <= 3
    assert count_lit_samples(burst, replace(FLOAT_HEADER, channel_dm=500.0)) <= 3


def test_components_drift_in_frequency():
    shape = {"components": ((20.0, 1.0),), "envelope_mhz": (1450.0, 40.0), "drift_mhz_per_ms": -6.0}
    signal_jy = read_signal_jy(Burst(0.1, 0, 3, 30, **shape))
    centres_mhz = [np.average(FLOAT_HEADER.freqs_mhz, weights=signal_jy[i]) for i in (400, 480)]
    assert centres_mhz == pytest.approx([1450, 1330], abs=1)


def test_a_dispersion_index_of_one_is_a_linear_chirp():
    arrival_s = Burst(0.1, 300, 3, 20, dispersion_index=1).compute_arrival_s(FLOAT_HEADER)
    assert arrival_s[0] == 0.1
    assert np.diff(arrival_s) == pytest.approx(2 * 4148.808 * 300 * 3 / 1374**3)


def test_missing_information_is_reported():
    with pytest.raises(ValueError, match="needs one of"):
        simulate(FLOAT_HEADER, 1, bursts=[Burst(0.1, 100, 3)])
    with pytest.raises(ReprocessError, match="gain"):
        read_samples(simulate(backends.askap(1.0), 1, bursts=[Burst(0.1, 9, 3, fluence_jy_ms=1)]))
    with pytest.raises(ReprocessError, match="position"):
        Burst(0.1, 9, 3, 9, position_deg=(0, 0)).compute_spectrum(backends.survey(ra_deg=None))
