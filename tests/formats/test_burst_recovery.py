"""One burst, in every supported encoding, must be found at the same time and DM."""

import gzip

import numpy as np
import pytest

from reprocess.formats.files import open_observation
from reprocess.formats.memory import JoinedObservation
from reprocess.search.beam_search import search_beam
from reprocess.search.settings import SearchSettings
from tests.formats.literal import build_psrfits, build_sigproc

TIME_S, DM, N_ROWS, ROW = 4.9, 400, 10, 1000  # the sweep crosses from row 4 into row 5
FREQS = 1516.5 - 3 * np.arange(96)


def simulate_samples(nchan=96):
    """Unit noise with correlated neighbours, and a burst of S/N about 25."""
    noise = np.random.default_rng(0).standard_normal((N_ROWS * ROW, nchan + 1))
    arrival_s = TIME_S + 4148.808 * DM * (FREQS[:nchan] ** -2 - FREQS[0] ** -2)
    late_s = np.arange(N_ROWS * ROW)[:, None] * 0.001 - arrival_s
    return noise[:, 1:] + 0.15 * noise[:, :-1] + 1.4 * np.exp(-0.5 * (late_s / 0.003) ** 2)


def split_rows(values):
    return [row.tobytes() for row in values.reshape(N_ROWS, -1)]


def quantise_8_bit(values):
    return np.clip(128 + 20 * values, 1, 255).astype(np.uint8)


def make_changing_scales():
    scale = np.random.default_rng(1).uniform(0.04, 0.1, (N_ROWS, 96))
    stored = np.clip(np.rint(simulate_samples() / scale.repeat(ROW, 0)), -128, 127).astype(np.int8)
    return [
        build_psrfits(
            split_rows(stored), 96, subint={"SIGNINT": 1}, DAT_SCL=scale, DAT_OFFS=0 * scale + 50
        )
    ]


def make_dropped_rows():
    kept = np.array([0, 3, 4, 5, 6, 8, 9])
    data = split_rows(quantise_8_bit(simulate_samples()))
    return [build_psrfits([data[row] for row in kept], 96, OFFS_SUB=kept + 0.5)]


def make_split_files():
    data = split_rows(np.packbits(simulate_samples() > 0))
    return [build_psrfits(data[:5], 96, 1), build_psrfits(data[5:], 96, 1, subint={"NSUBOFFS": 5})]


def make_psrfits_stokes():
    values = np.stack(
        [simulate_samples(), -simulate_samples(), -simulate_samples(), -simulate_samples()], axis=1
    )
    return [
        build_psrfits(split_rows(quantise_8_bit(values)), 96, npol=4, subint={"POL_TYPE": "IQUV"})
    ]


def make_sigproc_stokes():
    values = np.stack([80 + 9 * simulate_samples(), *[-9 * simulate_samples()] * 3], axis=1)
    return [build_sigproc(values.astype(np.int8).tobytes(), nchans=96, nifs=4)]


def make_aligned_channels(first, count):
    """Dedispersed to the burst's DM, and cut to `count` samples from `first`."""
    delays = np.rint(4148.808 * DM * (FREQS**-2 - FREQS[0] ** -2) / 0.001).astype(int)
    values = np.take_along_axis(
        simulate_samples(), np.arange(first, first + count)[:, None] + delays, axis=0
    )
    return build_sigproc(quantise_8_bit(values).tobytes(), nchans=96, refdm=float(DM))


def make_non_finite_floats():
    values = (1e-3 + 1e-6 * simulate_samples()).astype("<f4")
    values[:, 5], values[2000:2100], values[7000, 40] = np.nan, np.nan, np.inf
    return [build_sigproc(values.tobytes(), nchans=96, nbits=32)]


FILE_BUILDERS = {
    "lowest bit first": lambda: [
        build_psrfits(split_rows(np.packbits(simulate_samples() > 0, bitorder="little")), 96, 1)
    ],
    "93 channels of 1 bit": lambda: [
        build_psrfits(split_rows(np.packbits(simulate_samples(93) > 0)), 93, 1)
    ],
    "rising band": lambda: [
        build_sigproc(
            quantise_8_bit(simulate_samples()[:, ::-1]).tobytes(),
            nchans=96,
            fch1=FREQS[-1],
            foff=3.0,
        )
    ],
    "16 bits": lambda: [
        build_psrfits(split_rows((900 * simulate_samples()).astype(">i2")), 96, 16, form="96000I")
    ],
    "truncated gzip": lambda: [
        gzip.compress(build_psrfits(split_rows(quantise_8_bit(simulate_samples())), 96), 1)[
            :-200_000
        ]
    ],
    "changing scales": make_changing_scales,
    "dropped rows": make_dropped_rows,
    "split": make_split_files,
    "stokes": make_psrfits_stokes,
    "SIGPROC stokes": make_sigproc_stokes,
    "refdm": lambda: [make_aligned_channels(0, 9000)],
    "refdm, at the end": lambda: [make_aligned_channels(0, 4950)],
    "undeclared sign": lambda: [
        build_sigproc((20 * simulate_samples()).astype(np.int8).tobytes(), nchans=96)
    ],
    "non-finite floats": make_non_finite_floats,
}


@pytest.mark.parametrize("encoding", FILE_BUILDERS)
def test_burst_is_found_once(open_bytes, encoding):
    observation = JoinedObservation(
        [open_bytes(file, f"{n}.sf") for n, file in enumerate(FILE_BUILDERS[encoding]())]
    )
    events = search_beam(observation, SearchSettings(dm_max=1000)).events
    assert len(events) == 1
    assert events["time_s"][0] == pytest.approx(TIME_S, abs=0.003)
    assert events["dm"][0] == pytest.approx(DM, abs=5)
    assert events["snr"][0] > 16


def test_burst_is_found_in_an_aligned_file_shorter_than_its_sweep(open_bytes):
    (event,) = search_beam(
        open_bytes(make_aligned_channels(4750, 300)), SearchSettings(dm_max=500)
    ).events
    assert event["time_s"] == pytest.approx(TIME_S - 4.75, abs=0.003)
    assert event["dm"] == pytest.approx(DM, abs=5)


@pytest.mark.parametrize("name", ["refdm300.fil", "int16-as-uint16.fil"])
def test_burst_is_found_in_reference_files(real_data, name):
    (event,) = search_beam(open_observation(real_data / "made" / name)).events
    assert event["time_s"] == pytest.approx(1.5, abs=0.002)
    assert event["dm"] == pytest.approx(300, abs=3)
