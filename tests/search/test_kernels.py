from dataclasses import dataclass, replace

import numpy as np
import pytest

from reprocess.core.header import Header
from reprocess.errors import BadFile, NotSearchData, ReprocessError
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.observation import Scaling
from reprocess.formats.samples import intensity
from reprocess.preprocess.boxcar import (
    CENTER,
    ROW_INDEX,
    SNR,
    WIDTH,
    measure_noise,
    might_exceed,
    screen_row,
)
from reprocess.preprocess.cutout import cut_channels
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.rfi.normalization import get_median_of_five, get_quarter_edges, sum_blocks
from reprocess.search.dedisperse.cpu import LEAD, Dedisperser
from reprocess.search.dedisperse.tree import BANDS, NONE, build_tree
from reprocess.search.dm_plan import build_dm_plan
from reprocess.search.fit.baseline_estimation import Baseline, subtract_baseline
from reprocess.search.settings import SearchSettings
from tests.search.reference import digitise, noise, survey_header

LAYOUTS = [
    (1516.5 - 3.0 * np.arange(96), 256),
    (1465.0 - np.arange(336.0), 672),
    (np.linspace(4032, 704, 211), 422),
    (np.linspace(1500, 1300, 5), 64),
]


@dataclass(frozen=True, eq=False)
class ScaledObservation(InMemoryObservation):
    """Rows between `edges`, each with its own scales and offsets, and some channels off."""

    edges: np.ndarray
    scale: np.ndarray

    def read(self, start, count):
        edges, scale = (self.edges - start).clip(0, count), self.scale
        rows = Scaling(edges, scale, 3 * scale, scale[:, 0] > 0.6)
        return replace(super().read(start, count), scaling=rows)


def get_channel_shifts(rows, index):
    """{channel: shift} of one row, by following the tables down."""
    row, shifts = rows[index], {}
    for source, shift in zip(row["source"], row["shift"], strict=True):
        if source != NONE:
            child_shifts = {source: 0} if row["stage"] == 0 else get_channel_shifts(rows, source)
            assert not child_shifts.keys() & shifts.keys()
            shifts |= {channel: inner + shift for channel, inner in child_shifts.items()}
    return shifts


@pytest.mark.parametrize(("freqs", "n_trials"), LAYOUTS)
def test_every_searched_row_sums_its_band_once_along_the_right_track(freqs, n_trials):
    rows = build_tree(tuple(freqs), n_trials, True)
    relative = (freqs**-2 - freqs[0] ** -2) / (freqs[-1] ** -2 - freqs[0] ** -2)
    assert rows["sweep"][rows["band"] == 0].tolist() == list(range(n_trials))
    for index in np.random.default_rng(0).choice(np.flatnonzero(rows["band"] != NONE), 60):
        row, shifts = rows[index], get_channel_shifts(rows, index)
        channels = list(range(*get_quarter_edges(len(freqs))[list(BANDS[row["band"]])]))
        assert sorted(shifts) == channels
        errors = [shifts[c] - row["lag"] - row["sweep"] * relative[c] for c in channels]
        assert abs(np.mean(errors)) < 1e-9
        assert np.std(errors) < 0.7


@pytest.mark.parametrize(("freqs", "n_trials"), LAYOUTS)
def test_the_kernel_reports_the_sums_that_the_tables_describe(freqs, n_trials):
    rows, n = build_tree(tuple(freqs), n_trials, True), 700
    dedisperser = Dedisperser(rows, len(freqs), n)
    tile = np.zeros((len(freqs) + 1, dedisperser.stride), np.int8)
    rng = np.random.default_rng(1)
    tile[:-1] = rng.integers(-12, 13, tile[:-1].shape)
    # Above the real noise, so that S/N is over this σ and not a measured one.
    white_sigmas = np.array([9 * np.sqrt((b - a) * len(freqs) / 4 + 1) for a, b in BANDS])
    peaks = dedisperser.search_tile(tile, len(rows), n, white_sigmas, np.full(len(BANDS), 2.2))
    assert len(peaks) > 50
    for peak in rng.choice(peaks, 40):
        row, width = rows[int(peak[ROW_INDEX])], int(peak[WIDTH])
        first = LEAD + row["first"]
        shifts = get_channel_shifts(rows, int(peak[ROW_INDEX])).items()
        series = sum(tile[c, first + s : first + s + n + 8].astype(int) for c, s in shifts)
        sums = np.convolve(series, np.ones(width), "valid")
        expected = sums[int(peak[CENTER] - (width - 1) / 2)] - sums.mean()
        assert peak[SNR] == pytest.approx(
            expected / white_sigmas[row["band"]] / width**0.5, abs=0.06
        )


def test_noise_is_measured_and_a_bright_pulse_does_not_raise_it():
    n = 60_000  # the standard error of the mean is then 2% of 30
    row = np.rint(np.random.default_rng(2).normal(30, 150, n + 8)).astype(np.int16)
    row[100:340] = 6000  # unclipped, this would raise the mean by 80%
    means, sigmas = measure_noise(row, n, 70.0)
    assert sigmas == pytest.approx(150 * np.sqrt([1, 2, 3, 4]), rel=0.02)
    assert means == pytest.approx([30, 60, 90, 120], rel=0.06)


def test_a_few_equal_samples_do_not_measure_as_no_noise():
    signal, variance = np.zeros((2, 96, 384), np.float32)
    variance[:3, 180:188] = 1
    assert subtract_baseline(signal, variance, Baseline(3, 4, 24)) > 0.6
    signal = np.random.default_rng(3).normal(0, 0.2, signal.shape).astype(np.float32)
    actual = subtract_baseline(signal, np.ones_like(signal), Baseline(3, 4, 24))
    assert actual == pytest.approx(0.2, rel=0.02)


def test_median_of_five():
    for values in np.random.default_rng(3).integers(0, 9, (200, 5)).astype(float):
        assert get_median_of_five(*values) == np.median(values)


@pytest.mark.parametrize("seed", range(12))
def test_a_cutout_is_the_files_intensity_at_any_depth_and_order(seed):
    rng = np.random.default_rng(seed)
    nbits, npol = (1, 2, 4, 8, 16, 32)[seed % 6], int(rng.choice([1, 2, 4]))
    freqs = (1500.0 - np.arange(rng.integers(5, 70)))[:: rng.choice([1, -1])]
    header = Header(
        freqs, 1.0, 1e-3, 9000, nbits, npol, (0, 1)[:npol],
        signed=nbits > 1 and rng.random() < 0.5, msb_first=rng.random() < 0.5,
    )  # fmt: skip
    packed = rng.integers(1, 256, (9000, header.sample_bytes), dtype=np.uint8)
    if nbits == 32:
        packed = rng.normal(1e4, 3, (9000, npol * len(freqs))).astype("<f4").view(np.uint8)
    observation = InMemoryObservation(header, packed)
    power = intensity(observation.read(3696, 800), header)[:, np.argsort(-freqs)].T.astype(float)
    for level in (0, 2):
        binned = power.reshape(len(freqs), -1, 2**level).mean(axis=2)
        expected = (binned - binned.mean(axis=1)[:, None]) / binned.std(axis=1, ddof=1)[:, None]
        pyramid = Pyramid(observation)
        actual = cut_channels(
            pyramid, pyramid.sample_to_time(level, 4096 >> level), 0, level, 800 >> level
        )
        assert np.median(np.abs(actual - expected).max(axis=1)) < 0.02


def test_one_walk_gives_the_same_chunks_as_random_access():
    header = survey_header(5.3)
    observation = digitise(noise(header, 4), header)
    lazy, seen = Pyramid(observation), set()
    for level, index, chunk in Pyramid(observation).iterate_chunks(5):
        assert np.array_equal(chunk, lazy.get_chunk(level, index))
        seen.add((level, index))
    assert seen == {(k, i) for k in range(5) for i in range(lazy.count_chunks(k))}


@pytest.mark.parametrize("seed", range(12))
def test_a_track_unpacked_alone_equals_the_same_cut_from_chunks(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    nbits, npol, n = (1, 2, 4, 8, 16, 32)[seed % 6], int(rng.choice([1, 2])), 9001
    header = Header(1500.0 - np.arange(40), 1.0, 1e-3, n, nbits, npol, (0, 1)[:npol])
    shape = len(edges := np.arange(0, 10_001, 1000).clip(max=n)) - 1, npol, header.nchan

    scale = rng.uniform(0.5, 1.5, shape).astype(np.float32)
    packed = rng.integers(1, 64, (n, header.sample_bytes), dtype=np.uint8)
    packed[4000:4200] = 0  # padding, across the edge of a chunk
    observation = (
        ScaledObservation(header, packed, edges, scale)
        if seed % 4
        else InMemoryObservation(header, packed)
    )
    chunked = Pyramid(observation)
    monkeypatch.setattr("reprocess.preprocess.pyramid.KEPT_BYTES", 1)
    direct = Pyramid(observation)
    monkeypatch.setattr(direct, "get_chunk", None)
    for level in (0, 1):
        for first in (-90, *rng.integers((n >> level) - 200, size=6), (n >> level) - 200):
            starts = first + np.sort(rng.integers(300, size=header.nchan))
            actual = direct.gather_samples(level, starts, 77)
            assert np.array_equal(actual, chunked.gather_samples(level, starts, 77))
            assert actual.any()


@pytest.mark.parametrize("sigma", [0, 30, 256, 700, 9000])
def test_block_sums_are_exact_at_any_level_and_spread(sigma):
    rng = np.random.default_rng(sigma)
    means = np.array([0, 1, 900, 4097, 16384, 32768, 61000, 65535])
    power = rng.normal(means[:, None], sigma, (8, 1024)).clip(0, 65535).astype(np.uint16)
    sums = np.empty((4, 4, 8))
    sum_blocks(power, 256, sums)
    wide = power.astype(np.int64)
    steps = np.hstack([np.diff(wide)[:, :256], np.diff(wide)[:, 255:]])
    for actual, terms in zip(sums, (wide != 0, wide, wide**2, steps**2), strict=True):
        assert np.array_equal(actual.T, terms.reshape(8, 4, 256).sum(axis=2))


def test_the_screen_passes_only_the_rows_that_the_boxcars_do():
    rng, outcomes = np.random.default_rng(6), []
    for _ in range(600):
        row, width = np.rint(rng.normal(0, 20, 2200)).astype(np.int16), rng.integers(1, 5)
        start = (
            rng.choice([0, 1024, 2048]) + rng.integers(-4, 4) if width % 2 else rng.integers(2048)
        )
        row[start : start + width] = (
            rng.dirichlet(np.ones(width))[: len(row[start : start + width])] * 170
        )
        outcomes.append(might_exceed(row, 2048, 100.0))
        assert screen_row(row, 2048, 100.0) == outcomes[-1]
    assert 0.2 < np.mean(outcomes) < 0.9


def test_the_plan_reaches_the_limits_or_reports_lower_ones():
    plan = build_dm_plan(survey_header(2100), SearchSettings())
    assert (plan.dm_max, plan.width_min_ms, plan.width_max_ms) == (5000, 0.25, 250)
    assert plan.levels[-1].dm_max >= 5000
    short = build_dm_plan(survey_header(0.04), SearchSettings())
    assert short.width_max_ms == 8
    assert short.dm_max < 600


def test_unsearchable_inputs_are_rejected():
    with pytest.raises(NotSearchData, match="10 samples"):
        build_dm_plan(replace(survey_header(1), n_samples=10), SearchSettings())
    with pytest.raises(BadFile, match="1 channels"):
        build_dm_plan(replace(survey_header(1), freqs_mhz=np.array([1400.0])), SearchSettings())
    with pytest.raises(ReprocessError, match="snr_min"):
        SearchSettings(snr_min=3)


@pytest.mark.parametrize("sigma", [3, 900, 9000])
def test_noise_of_any_size_is_summed_without_overflow(sigma):
    row = np.random.default_rng(7).normal(0, sigma, 4200).clip(-32000, 32000).astype(np.int16)
    _, sigmas = measure_noise(row, 4096, 0.8 * sigma)
    assert sigmas[:3] == pytest.approx(sigma * np.sqrt([1, 2, 3]), rel=0.08)


@pytest.mark.parametrize("nbits", [1, 2, 8])
def test_the_size_of_a_read_changes_no_sample(nbits, monkeypatch):
    rng, n = np.random.default_rng(nbits), 21_001
    header = Header(1500.0 - np.arange(40), 1.0, 1e-3, n, nbits)
    edges = np.array([0, 700, 4096, 4100, 13_000, 16_384, n])
    scale = rng.uniform(0.5, 1.5, (len(edges) - 1, 1, header.nchan)).astype(np.float32)
    packed = rng.integers(1, 256, (n, header.sample_bytes), dtype=np.uint8)
    observation = ScaledObservation(header, packed, edges, scale)
    single_read = Pyramid(observation)
    monkeypatch.setattr("reprocess.preprocess.pyramid.READ_BYTES", 1)
    for level, index, chunk in Pyramid(observation).iterate_chunks(3):
        assert np.array_equal(chunk, single_read.get_chunk(level, index))
        assert chunk.any()
