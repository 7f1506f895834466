"""Constant fill values are missing data; noise and saturated bursts are not."""

import numpy as np
import pytest

from reprocess.core.header import Header
from reprocess.formats.files import open_observation
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.samples import get_sample_dtype, pack, unpack
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.unpack_kernels import MISSING
from reprocess.search.beam_search import search_beam
from tests.search.reference import delays_s

N_SAMPLES, NCHAN = 9000, 100
# nbits: mean and σ of the stored values
LEVELS = {1: (1, 1), 2: (2, 1), 4: (8, 2), 8: (128, 12), 16: (9000, 300), 32: (1e4, 3)}


def simulate_values(nbits, seed=0, npol=1, **fields):
    header = Header(1500.0 - np.arange(NCHAN), 1.0, 1e-3, N_SAMPLES, nbits, npol, **fields)
    values = np.random.default_rng(seed).normal(*LEVELS[nbits], (N_SAMPLES, npol, NCHAN))
    if nbits < 32:
        values = np.floor(values).clip(0, 2**nbits - 1) - header.signed * 2 ** (nbits - 1)
    return header, values.astype(get_sample_dtype(header))


def read_missing(header, values):
    """(samples, nchan): whether the pyramid reads each sample as missing."""
    pyramid = Pyramid(InMemoryObservation(header, pack(values, header)))
    return pyramid.gather_samples(0, np.zeros(NCHAN, int), N_SAMPLES).T == MISSING


@pytest.mark.parametrize("nbits", [2, 4, 8, 16, 32])
@pytest.mark.parametrize("seed", range(3))
def test_runs_in_single_channels_are_missing_and_noise_is_not(nbits, seed):
    npol = 1 + seed % 2
    header, values = simulate_values(
        nbits, seed, npol, intensity_pols=(0, 1)[:npol], msb_first=seed != 1,
        signed=seed == 2 and nbits > 2,
    )  # fmt: skip
    assert not read_missing(header, values).any()
    rng, expected = np.random.default_rng(seed), np.zeros((N_SAMPLES, NCHAN), bool)
    for channel in rng.permutation(NCHAN)[:40]:
        start = rng.choice([0, 4096]) + rng.integers(3900)
        stop = start + rng.integers(75 if nbits == 2 else 30, 150)
        fill = rng.choice([0, int(np.median(values))]) if nbits > 2 else 0
        pol = rng.integers(npol)
        values[start:stop, pol, channel] = fill
        # Adjacent noise samples that equal the fill value cannot be told from it.
        differs = np.flatnonzero(np.append(values[:, pol, channel] != fill, True))
        index = differs.searchsorted(start)
        expected[differs[index - 1] + 1 if index else 0 : differs[index], channel] = True
    assert np.array_equal(read_missing(header, values), expected)


@pytest.mark.parametrize("nbits", [4, 8, 16, 32])
def test_short_losses_in_part_of_the_band_are_missing(nbits):
    header, values = simulate_values(nbits)
    expected = np.zeros((N_SAMPLES, NCHAN), bool)
    expected[700, :50] = expected[4095:4098, 50:] = expected[-2:, 13:61] = True
    values[:, 0][expected] = 0
    assert np.array_equal(read_missing(header, values), expected)


@pytest.mark.parametrize("nbits", LEVELS)
def test_a_saturated_burst_is_not_fill(nbits):
    header, values = simulate_values(nbits)
    values[3000:3200] = 2**nbits - 1 if nbits < 32 else 2e4
    assert not read_missing(header, values).any()


def test_one_bit_zeros_in_part_of_the_band_are_data():
    header, values = simulate_values(1)
    values[3000:3200, :, :50] = 0
    assert not read_missing(header, values).any()


def test_one_bit_noise_stored_in_eight_bits_is_not_fill():
    header, _ = simulate_values(8)
    assert not read_missing(header, 100 + 50 * simulate_values(1)[1]).any()


def test_fill_in_every_probe_does_not_change_the_scaling():
    header, values = simulate_values(32)
    values[np.arange(N_SAMPLES) % 200 < 20, :, :50] = 0
    chunk = Pyramid(InMemoryObservation(header, pack(values, header))).get_chunk(0, 0)
    assert np.std(chunk, axis=1, where=chunk != MISSING) == pytest.approx(256, rel=0.2)


@pytest.mark.parametrize("level", [0, 2])
def test_a_cutout_has_the_same_missing_samples_as_the_chunks(level, monkeypatch):
    header, values = simulate_values(8)
    values[4050:4133, :, 20:70] = 0
    monkeypatch.setattr("reprocess.preprocess.pyramid.KEPT_BYTES", 1)
    pyramid = Pyramid(InMemoryObservation(header, pack(values, header)))
    starts = (4001 >> level) + np.arange(NCHAN) // 4
    cutout = pyramid.gather_samples(level, starts, 90)
    assert np.array_equal(cutout, pyramid.gather_samples(level, starts, 900)[:, :90])
    assert (cutout == MISSING).any(axis=1).tolist() == [20 <= c < 70 for c in range(NCHAN)]


def test_all_five_bursts_are_found_among_dropouts(real_data):
    observation = open_observation(real_data / "made/dropouts.fil")
    result = search_beam(observation)
    events = result.events
    assert events["time_s"] == pytest.approx([1.033, 2.641, 4.693, 6.458, 8.085], abs=0.005)
    assert events["dm"] == pytest.approx([150, 300, 600, 150, 300], abs=10)
    assert events["snr"].min() > 14
    zero_fraction = np.mean(observation.read(0, observation.header.n_samples).packed == 0)
    assert result.masked_fraction == pytest.approx(zero_fraction, abs=0.002)


@pytest.mark.parametrize("seed", range(4))
def test_frb_180417_loses_only_the_snr_of_the_missing_samples(real_data, seed):
    observation = open_observation(real_data / "askap/28.fil")
    header, rng = observation.header, np.random.default_rng(seed)
    values = unpack(observation.read(0, header.n_samples).packed, header).copy()
    reference, normalized = search_beam(observation), (values - values.mean(0)) / values.std(0)
    # Two losses, one in each half of the band, lie within the burst's sweep.
    for index, start_s in enumerate([2.1, 2.1, *rng.uniform(0, header.duration_s, 14)]):
        start, count = (np.array([start_s, rng.uniform(0.004, 0.06)]) / header.tsamp_s).astype(int)
        first = index % 2 * header.nchan // 2
        values[start : start + count, :, first : first + header.nchan // 2] = 0
    result = search_beam(InMemoryObservation(header, pack(values, header)))
    (event,), (expected,) = result.events, reference.events

    # The burst's spectrum is not flat, so sum the samples that remain along its track.
    arrivals = (2.028 + delays_s(header, 475)) / header.tsamp_s
    track = np.floor(arrivals).astype(int) + np.arange(3)[:, None], 0, np.arange(header.nchan)
    signal, is_kept = normalized[track], values[track] != 0
    snr_ratio = signal[is_kept].sum() / signal.sum() / np.sqrt(is_kept.mean())
    assert is_kept.mean() < 0.99
    assert event["dm"] == pytest.approx(475, abs=3)
    assert event["snr"] == pytest.approx(expected["snr"] * snr_ratio, rel=0.1)
    masked_fraction = result.masked_fraction - reference.masked_fraction
    assert masked_fraction == pytest.approx(np.mean(values == 0), abs=0.003)
