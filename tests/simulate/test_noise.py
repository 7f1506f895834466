from dataclasses import fields

import numpy as np
import pytest

from reprocess.formats.samples import intensity, unpack
from reprocess.simulate import backends
from reprocess.simulate.interference import HEAVY, Interference
from reprocess.simulate.noise import simulate

FLOAT_HEADER = backends.survey(10.0, tsamp_s=1e-3, nbits=32)


def read_intensity(observation):
    header = observation.header
    return intensity(observation.read(0, header.n_samples), header)


def read_interference(seed=0, site_seed=None, **kinds):
    noisy = simulate(FLOAT_HEADER, seed, Interference(**kinds), site_seed=site_seed)
    return read_intensity(noisy) - read_intensity(simulate(FLOAT_HEADER, seed))


def correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.parametrize("nbits", [1, 2, 8, 32])
def test_only_neighbouring_channels_correlate(nbits):
    x = read_intensity(simulate(backends.survey(2.0, nbits=nbits), 0))
    assert correlation(x[:, 1:], x[:, :-1]) == pytest.approx(0.12, abs=0.02)
    assert correlation(x[:, 2:], x[:, :-2]) == pytest.approx(0, abs=0.005)
    assert correlation(x[1:], x[:-1]) == pytest.approx(0, abs=0.005)


def test_noise_is_normal_and_white_and_seeds_are_independent():
    x = read_intensity(simulate(FLOAT_HEADER, 0, correlation=0)) - 20
    assert (x.mean(), x.std(), (x**4).mean()) == pytest.approx((0, 1, 3), abs=0.03)
    autocorrelation = np.fft.irfft(np.abs(np.fft.rfft(x.sum(axis=1))) ** 2)
    assert np.abs(autocorrelation[1:]).max() < 0.06 * autocorrelation[0]
    assert correlation(x, read_intensity(simulate(FLOAT_HEADER, 1))) == pytest.approx(0, abs=0.005)


def test_polarisations_are_independent():
    header = backends.wideband(0.02)
    values = unpack(simulate(header, 0).read(0, header.n_samples).packed, header)
    assert correlation(values[:, 0], values[:, 1]) == pytest.approx(0, abs=0.01)


def test_any_range_reads_the_same():
    header = backends.survey(4.0)
    whole = simulate(header, 3, HEAVY.scaled(10)).read(0, header.n_samples)
    reopened = simulate(header, 3, HEAVY.scaled(10))
    for start, stop in np.sort(np.random.default_rng(0).integers(header.n_samples, size=(8, 2))):
        part = reopened.read(start, stop - start)
        assert (part.packed == whole.packed[start:stop]).all()
        assert (part.present == whole.present[start:stop]).all()


@pytest.mark.parametrize("kind", [field.name for field in fields(Interference)])
def test_every_rfi_kind_changes_the_data(kind):
    assert np.abs(read_interference(**{kind: 30 if "minute" in kind else 2})).max() > 0.1


def test_hum_is_at_the_mains_frequency():
    spectrum = np.abs(np.fft.rfft(read_interference(hum=0.05).sum(axis=1)))
    assert spectrum.argmax() / FLOAT_HEADER.duration_s == pytest.approx(50, abs=0.2)


def test_impulses_are_undispersed_and_transmitters_are_narrow():
    impulses = read_interference(impulses_per_minute=20)
    brightest = impulses.sum(axis=1).argmax()
    assert (impulses[brightest] > 0).mean() > 0.2 and impulses.any(axis=1).mean() < 0.1
    on = read_interference(transmitters=2) != 0
    assert 0 < on.any(axis=0).mean() < 0.25 and not on.all(axis=0).any()


def test_beams_with_one_site_seed_share_rfi():
    first, second = (read_interference(seed, 7, impulses_per_minute=30) for seed in (1, 2))
    assert correlation(first, second) > 0.8
    assert abs(correlation(first, read_interference(2, 8, impulses_per_minute=30))) < 0.1


def test_high_pass_attenuates_slow_drift():
    def measure_drift(backend):
        header = backends.survey(60.0, tsamp_s=4e-3, backend=backend)
        series = read_intensity(simulate(header, 0, Interference(drift=0.05))).mean(axis=1)
        return series.reshape(12, -1).mean(axis=1).std()

    assert measure_drift("FB_1BIT") < 0.6 * measure_drift("")
