"""Injection, against expected values that are computed without the package's templates."""

from dataclasses import replace

import numpy as np
import pytest

from reprocess.core.dispersion import compute_delay_s
from reprocess.formats.files import open_observation
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.observation import Scaling
from reprocess.formats.samples import intensity, pack, unpack
from reprocess.simulate import backends
from reprocess.simulate.burst import KINDS, Burst, compute_sweep_s, draw_burst, draw_zhang_burst
from reprocess.simulate.inject import InjectedObservation
from reprocess.simulate.interference import Interference
from reprocess.simulate.noise import simulate


def read_intensity(observation):
    header = observation.header
    return intensity(observation.read(0, header.n_samples), header).astype(float)


def read_injected_signal(injected):
    return read_intensity(injected) - read_intensity(injected.observation)


def build_gaussian_track(header, burst):
    """(samples, nchan), for a burst much wider than a sample and than the smearing."""
    arrival_s = burst.time_s + compute_delay_s(burst.dm, header.freqs_mhz, header.freqs_mhz.max())
    times_s = (np.arange(header.n_samples)[:, None] + 0.5) * header.tsamp_s
    return np.exp(-4 * np.log(2) * ((times_s - arrival_s) / (burst.width_ms * 1e-3)) ** 2)


def apply_matched_filter(samples, track):
    """The output of a filter of the track's shape, at every lag."""
    spectrum = np.fft.rfft(samples, axis=0) * np.fft.rfft(track, axis=0).conj()
    return np.fft.irfft(spectrum.sum(axis=1), len(samples))


@pytest.mark.parametrize(
    "fields",
    [
        *({"nbits": nbits} for nbits in (1, 2, 4, 8, 16, 32)),
        {"nbits": 2, "signed": True},
        {"nbits": 8, "signed": True},
        {"nbits": 1, "msb_first": False},
        {"nbits": 2, "npol": 4, "intensity_pols": (0, 1)},
        {"nbits": 4, "npol": 4},
    ],
    ids=str,
)
def test_a_matched_filter_finds_the_ideal_snr(fields):
    header = backends.filterbank(32.0, 1400.0, -1.0, 24, 250e-6, **fields)
    bursts = [Burst(0.2 + 0.3 * k, 50.0, 2.0, 12.0) for k in range(100)]
    injected = simulate(header, 1, bursts=bursts)
    assert injected.snr_ideal == pytest.approx(12, rel=2e-3)
    track = build_gaussian_track(header, bursts[0])
    noise = read_intensity(injected.observation)
    scatter = apply_matched_filter(noise - noise.mean(axis=0), track).std()
    gains = apply_matched_filter(read_injected_signal(injected), track)[: 100 * 1200 : 1200]
    assert gains.mean() / scatter == pytest.approx(12, rel=0.03)


@pytest.mark.parametrize("nbits", [1, 2])
def test_coarse_levels_move_as_if_the_burst_had_come_before_the_digitiser(nbits):
    header = backends.filterbank(2.0, 1400.0, -1.0, 64, 250e-6, nbits)
    burst = Burst(1.0, 0.0, 100.0, 1.0)
    analogue = np.random.default_rng(0).normal(size=(header.n_samples, 64))
    thresholds = [0.4] if nbits == 1 else [-0.7, 0.2, 1.3]  # asymmetric thresholds
    before = np.digitize(analogue, thresholds)
    after = np.digitize(analogue + 0.8 * build_gaussian_track(header, burst), thresholds)
    true_snr = np.linalg.norm((after - before).mean(axis=1)) * 8 / before.std()

    clean = InMemoryObservation(header, pack(before, header))
    actual = read_intensity(InjectedObservation(clean, [replace(burst, snr=true_snr)]))
    assert (actual >= before).all()
    for part in (slice(3900, 4100), slice(4150, 4350)):
        fractions = [
            np.bincount(x[part].astype(int).ravel()) / x[part].size for x in (actual, after)
        ]
        assert fractions[0] == pytest.approx(fractions[1], abs=0.015)


def build_float_header(duration_s=1.0, **fields):
    return backends.survey(duration_s, nbits=32, **fields)


@pytest.mark.parametrize("phase", [0, 0.3, 0.5])
@pytest.mark.parametrize("ascending", [False, True])
def test_each_channel_is_centred_on_the_dispersion_law(phase, ascending):
    header = build_float_header()
    if ascending:
        header = replace(header, freqs_mhz=header.freqs_mhz[::-1])
    time_s = (400 + phase) * header.tsamp_s
    signal = read_injected_signal(simulate(header, 0, bursts=[Burst(time_s, 500.0, 1.0, 100.0)]))
    centre_s = (np.arange(header.n_samples) + 0.5) @ signal / signal.sum(axis=0) * header.tsamp_s
    expected = time_s + 4148.808 * 500 * (header.freqs_mhz**-2 - 1516.5**-2)
    assert centre_s == pytest.approx(expected, abs=0.02 * header.tsamp_s)


def test_width_smearing_and_scattering_add_as_variances():
    header = build_float_header(2.0)
    burst = Burst(0.1, 800.0, 4.0, 1000.0, scattering_ms=5.0)
    signal = read_injected_signal(simulate(header, 0, bursts=[burst]))
    weights, times_ms = signal / signal.sum(axis=0), np.arange(len(signal)) * 0.25
    spread_ms = np.sqrt(times_ms**2 @ weights - (times_ms @ weights) ** 2)
    smear_ms = 8.3e6 * 800 * 3 / header.freqs_mhz**3
    scatter_ms = 5 * (header.freqs_mhz / 1374) ** -4
    expected = np.sqrt((4 / 2.355) ** 2 + smear_ms**2 / 12 + scatter_ms**2)
    assert spread_ms == pytest.approx(expected, rel=0.05)


def test_spectrum_band_scintles_and_components():
    header = build_float_header()
    plain = Burst(0.2, 0.0, 2.0, 100.0)

    def signal(**fields):
        return read_injected_signal(simulate(header, 0, bursts=[replace(plain, **fields)]))

    slope = np.polyfit(np.log(header.freqs_mhz), np.log(signal(spectral_index=-3).sum(axis=0)), 1)
    assert slope[0] == pytest.approx(-3, abs=0.1)
    band_freqs_mhz = header.freqs_mhz[signal(band_mhz=(1300, 1372)).any(axis=0)]
    assert (band_freqs_mhz.min(), band_freqs_mhz.max()) == (1300.5, 1369.5)
    assert np.abs(np.fft.rfft(signal(scintles=4).sum(axis=0)))[1:].argmax() + 1 == 4
    profile = signal(components=((10.0, 0.5),)).sum(axis=1)
    assert profile[840] / profile[800] == pytest.approx(0.5, rel=0.01)


def test_row_scales_and_weights_are_applied():
    header = backends.askap(4.0, nchan=32)
    noise = simulate(header, 0)
    half = header.n_samples // 2
    scale = np.array([1, -2], np.float32).repeat(32).reshape(2, 1, 32)
    weight = np.ones((2, 32), np.float32)
    weight[:, 5] = 0

    class ScaledObservation:
        header = noise.header

        def read(self, start, count):
            edges = np.clip(np.array([0, half, header.n_samples]) - start, 0, count)
            return replace(
                noise.read(start, count), scaling=Scaling(edges, scale, 0 * scale, weight)
            )

    injected = InjectedObservation(
        ScaledObservation(), [Burst(1.0, 100.0, 10.0, 30.0), Burst(3.0, 100.0, 10.0, 30.0)]
    )
    signal = read_injected_signal(injected)
    assert signal[:half].sum() == pytest.approx(signal[half:].sum(), rel=0.02)
    stored = [each.read(0, header.n_samples).packed for each in (injected, noise)]
    assert (stored[0][:, 5] == stored[1][:, 5]).all()


def test_nonfinite_samples_do_not_affect_other_samples():
    header = build_float_header()
    values = unpack(simulate(header, 0).read(0, header.n_samples).packed, header).copy()
    bursts = [Burst(0.2, 100.0, 2.0, 20.0)]
    clean = read_injected_signal(
        InjectedObservation(InMemoryObservation(header, pack(values, header)), bursts)
    )
    values[100:102], values[200] = np.inf, np.nan
    with_nonfinite = read_intensity(
        InjectedObservation(InMemoryObservation(header, pack(values, header)), bursts)
    )
    assert np.isnan(with_nonfinite[200]).all()
    assert (with_nonfinite[300:] - values[300:, 0]).sum() == pytest.approx(clean.sum(), rel=0.01)


def test_snr_ideal_reflects_one_bit_saturation():
    header = backends.survey(1.0, backend="")
    injected = simulate(header, 0, bursts=[Burst(0.3, 100.0, 2.0, 500.0)], correlation=0)
    changed = read_injected_signal(injected)
    assert changed.min() == 0
    assert injected.snr_ideal[0] == pytest.approx(np.sqrt(2 * changed.sum()), rel=0.05)


def test_high_pass_undershoot_has_the_area_of_the_pulse():
    burst = Burst(0.5, 0.0, 30.0, 60.0)
    series = read_injected_signal(simulate(backends.survey(4.0), 0, bursts=[burst])).sum(axis=1)
    assert -series[2400:].sum() == pytest.approx(series[:2400].sum(), rel=0.15)
    assert series[6000:9600].sum() / series[2400:6000].sum() == pytest.approx(1 / np.e, rel=0.15)
    digital = read_injected_signal(simulate(backends.survey(4.0, backend=""), 0, bursts=[burst]))
    assert not digital[2400:].any()


def test_zhangs_recipe_fills_a_box_and_lowers_nothing():
    header = backends.survey(6.0)
    for seed in range(3):
        burst = draw_zhang_burst(np.random.default_rng(seed), header)
        injected = simulate(header, seed, bursts=[burst])
        changed = read_injected_signal(injected)
        samples = round(burst.width_ms / 0.25)
        assert 3 <= samples <= 50 and 0.75 <= burst.fill <= 1
        assert changed.min() == 0
        assert max(np.ptp(np.flatnonzero(column)) for column in changed.T if column.any()) < samples
        assert changed.sum() / (48 * samples) == pytest.approx(burst.fill, abs=0.07)


def test_any_range_reads_the_same_and_the_original_is_untouched():
    rng = np.random.default_rng(0)
    for header in (backends.survey(2.0), backends.askap(2.0)):
        packed = simulate(header, 0).read(0, header.n_samples).packed
        clean = InMemoryObservation(header, packed.copy())
        bursts = [draw_burst(rng, header, kind=kind) for kind in (*KINDS, None)]
        whole = InjectedObservation(clean, bursts, 5).read(0, header.n_samples).packed
        reopened = InjectedObservation(clean, bursts, 5)
        for start, stop in np.sort(rng.integers(header.n_samples, size=(10, 2))):
            assert (reopened.read(start, stop - start).packed == whole[start:stop]).all()
        assert (clean.packed == packed).all() and (whole != packed).any()
        assert all(0 < b.time_s < header.duration_s - compute_sweep_s(header, b.dm) for b in bursts)


def test_samples_that_are_all_zero_by_chance_are_not_padding():
    header = backends.survey(1.0, backend="")
    values = np.random.default_rng(0).normal(size=(header.n_samples, 1, 96)) > 2
    assert 0.05 < (~values.any(axis=(1, 2))).mean() < 0.2
    data = InMemoryObservation(header, pack(values.astype(np.uint8), header))
    injected = InjectedObservation(data, [Burst(0.5, 0, 50, fluence_jy_ms=1000)])
    assert read_intensity(injected)[1950:2050].all()
    one_by_one = [injected.read(start, 1).packed for start in range(1950, 2050)]
    np.testing.assert_array_equal(np.concatenate(one_by_one), injected.read(1950, 100).packed)


def test_gaps_and_dead_channels_are_unchanged():
    header = backends.survey(3.0)
    gaps = Interference(stuck_channels=0.1, dropped_per_minute=40, padded_per_minute=40)
    bursts = [Burst(t, 300.0, 20.0, 40.0) for t in np.arange(0, 3, 0.1)]
    injected = simulate(header, 2, gaps, bursts)
    before = read_intensity(injected.observation)
    empty, stuck = ~before.any(axis=1), ~before.any(axis=0)
    assert empty.any() and stuck.any()
    assert (
        not read_intensity(injected)[empty].any() and not read_intensity(injected)[:, stuck].any()
    )

    blank = InjectedObservation(
        InMemoryObservation(header, np.zeros((header.n_samples, 12), np.uint8)), bursts[:1]
    )
    assert blank.snr_ideal == 0 and not read_intensity(blank).any()


@pytest.mark.parametrize("name", ["askap/28.fits", "parkes-uwl/parkes_4bit.sf"])
def test_real_data_gains_the_requested_snr(real_data, name):
    observation = open_observation(real_data / name)
    header = observation.header
    burst = Burst(0.7, 20.0, 8.0, 30.0)
    injected = InjectedObservation(observation, [burst])
    sigma = np.diff(read_intensity(observation), axis=0).std(axis=0) / np.sqrt(2)
    track = build_gaussian_track(header, burst) * (sigma > 0)
    gain = (read_injected_signal(injected) * track / (sigma + 1e-30)).sum() / np.linalg.norm(track)
    assert gain == pytest.approx(30, rel=0.12)
    blocks = (each.read(0, header.n_samples).packed for each in (injected, observation))
    changed = np.not_equal(*(unpack(packed, header) for packed in blocks)).any(axis=(0, 2))
    assert tuple(np.flatnonzero(changed)) == header.intensity_pols
