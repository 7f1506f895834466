"""An extract holds the same burst at the same time, in the form that its reader expects."""

from dataclasses import replace

import h5py
import numpy as np
import pytest

from reprocess.analysis.raw_data.burst import BurstSamples
from reprocess.analysis.raw_data.extract import write_extract
from reprocess.catalog.query.api import query_records
from reprocess.cli.main import main
from reprocess.formats.files import open_observation
from reprocess.formats.memory import InMemoryObservation, build_unit_scaling
from reprocess.formats.observation import Block
from reprocess.formats.power import read_power
from reprocess.search.beam_search import search_beam
from reprocess.search.settings import SearchSettings
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate


def get_row(catalog, file="a1.sf"):
    (row,) = query_records(catalog, "FROM candidates WHERE accepted AND file = ?", [file])
    return row


def extract(catalog, output, *options, file="a1.sf"):
    name = get_row(catalog, file)["candidate_id"]
    return main(["extract", name, *options, f"--catalog={catalog}", f"--output={output}"])


@pytest.mark.parametrize("file", ["a1.sf", "b second.sf"])
@pytest.mark.parametrize("name", ["x.fil", "x.sf"])
@pytest.mark.parametrize("nbits", [1, 8])
def test_search_finds_the_same_burst_at_the_same_mjd(searched, tmp_path, file, name, nbits):
    options = ["--window=2"] + ["--bits=8"] * (nbits == 8)
    assert extract(searched, tmp_path / name, *options, file=file) == 0
    row, observation = get_row(searched, file), open_observation(tmp_path / name)
    header = observation.header
    assert (header.nbits, header.beam, header.is_simulated) == (nbits, 1, True)
    assert (header.ra_deg, header.dec_deg) == pytest.approx((60, -40), abs=1e-4)
    assert 2 < header.duration_s < 2.6
    (event,) = search_beam(observation, SearchSettings(dm_max=1000)).events
    assert (row["mjd"] - header.start_mjd) * 86400 == pytest.approx(event["time_s"], abs=2e-4)
    assert event["dm"] == pytest.approx(row["dm"], abs=row["dm_err"])
    assert event["snr"] == pytest.approx(row["snr"], rel=0.05)


@pytest.mark.parametrize("name", ["x.fil", "x.sf"])
def test_another_reader_gets_the_start_time_and_samples(searched, tmp_path, name):
    your = pytest.importorskip("your")
    assert extract(searched, tmp_path / name, "--bits=8", "--window=1") == 0
    ours, theirs = open_observation(tmp_path / name), your.Your(str(tmp_path / name))
    assert theirs.your_header.tstart == pytest.approx(ours.header.start_mjd, abs=1e-10, rel=0)
    np.testing.assert_array_equal(theirs.get_data(0, 1000), ours.read_packed(0, 1000))


class ScaledObservation:
    """Each row has another scale, and the second is dropped."""

    def __init__(self, row_samples):
        self.header = replace(backends.survey(2.048, nbits=8), npol=2, intensity_pols=(0, 1))
        self.packed = np.random.default_rng(1).integers(1, 255, (8192, 192), "u1")
        self.rows = np.arange(8192) // row_samples

    def read(self, start, count):
        rows, unit = self.rows[start : start + count], build_unit_scaling(self.header, count)
        scale = unit.scale * (1 + rows[:, None, None]).astype("f4")
        scaling = replace(unit, edges=np.arange(count + 1), scale=scale, offset=-128 * scale)
        scaling = replace(scaling, weight=unit.weight.repeat(count, 0))
        return Block(self.packed[start : start + count], rows != 1, scaling)


@pytest.mark.parametrize(
    ("file_format", "row_samples", "nbits"), [("sf", 2048, 8), ("sf", 2000, 32), ("fil", 2048, 32)]
)
def test_scales_and_gaps_keep_the_power_and_the_time(tmp_path, file_format, row_samples, nbits):
    source = ScaledObservation(row_samples)
    write_extract(tmp_path / "x", file_format, BurstSamples(source, 1, 0, 1), "x")
    written = open_observation(tmp_path / "x")
    assert (written.header.nbits, written.header.n_samples) == (nbits, 8192)
    expected, actual = (read_power(each, 0, 8192) for each in (source, written))
    np.testing.assert_array_equal(actual[source.rows != 1], expected[source.rows != 1])


@pytest.mark.parametrize("file_format", ["fil", "sf"])
def test_scan_has_the_position_of_the_extracts_start(tmp_path, file_format):
    header = replace(backends.survey(10.24), scan_positions=((0, 10, -30), (10.24, 10, -29)))
    packed = np.random.default_rng(0).integers(0, 256, (header.n_samples, 12), "u1")
    burst = BurstSamples(InMemoryObservation(replace(header, start_s=0), packed), 6.12, 0, 1)
    write_extract(tmp_path / "x", file_format, burst, "x", window_s=2)
    assert open_observation(tmp_path / "x").header.dec_deg == pytest.approx(-29.5, abs=0.02)


def test_fetch_images_match_those_of_its_own_candidate_maker(tmp_path):
    candidate = pytest.importorskip("your.candidate")
    observation = simulate(backends.survey(4, nbits=8), 1, bursts=[Burst(2, 300, 4, 60)])
    burst = BurstSamples(observation, 2, 300, 4, snr=60)
    write_extract(tmp_path / "x.h5", "h5", burst, "x")
    write_extract(tmp_path / "x.fil", "fil", burst, "x", window_s=9, nbits=8)
    reference = candidate.Candidate(str(tmp_path / "x.fil"), dm=300, tcand=2, width=16)
    reference.get_chunk(1.5, 2.5).dedisperse().dmtime()
    with h5py.File(tmp_path / "x.h5") as file:
        freq_time, dm_time = file["data_freq_time"][:], file["data_dm_time"][:]
    assert freq_time.shape == dm_time.shape == (256, 256)
    assert freq_time.sum(axis=1).argmax() == 128
    samples = slice(2000 - 1028, 2000 + 1020)
    channels = np.rint(np.linspace(0, 95, 256)).astype(int)
    expected = reference.dedispersed[samples, channels].reshape(256, 8, 256).sum(axis=1)
    assert np.corrcoef(freq_time.ravel(), expected.ravel())[0, 1] > 0.85
    expected = reference.dmt[:, samples].reshape(256, 256, 8).sum(axis=2)
    assert np.corrcoef(dm_time.ravel(), expected.ravel())[0, 1] > 0.85


def test_fitburst_axes_as_its_reader_computes_them(searched, tmp_path):
    assert extract(searched, tmp_path / "x.npz") == 0
    with np.load(tmp_path / "x.npz", allow_pickle=True) as file:
        data, metadata = file["data_full"], file["metadata"].item()
        (arrival_s,) = file["burst_parameters"].item()["arrival_time"]
    assert data.shape == (metadata["num_freq"], metadata["num_time"])
    assert metadata["freqs_bin0"] + metadata["res_freq"] * (len(data) - 0.5) == 1516.5
    peak_s = np.convolve(data.sum(axis=0), np.hanning(25), "same").argmax() * metadata["res_time"]
    assert peak_s == pytest.approx(arrival_s, abs=5e-4)
    mjd = metadata["times_bin0"] + arrival_s / 86400
    assert mjd == pytest.approx(get_row(searched)["mjd"], abs=1e-10, rel=0)


def test_several_candidates_and_all_beams_go_into_a_directory(searched, tmp_path):
    other = get_row(searched, "b second.sf")["candidate_id"]
    assert extract(searched, tmp_path / "new", other, "--all-beams", "--format=sf") == 0
    first = get_row(searched)["candidate_id"]
    beams = {p.name: open_observation(p).header.beam for p in (tmp_path / "new").iterdir()}
    assert beams == {f"{first}-beam{n:02}.sf": n for n in (1, 2, 9)} | {f"{other}-beam01.sf": 1}


@pytest.mark.parametrize("name", ["x.fil", "x.sf", "x.h5", "x.npz"])
def test_only_an_extract_is_replaced_and_only_by_an_extract(searched, tmp_path, capsys, name):
    path = tmp_path / name
    assert extract(searched, path) == extract(searched, path) == 0
    assert main(["query", f"--catalog={searched}", "--format=csv", f"--output={path}"]) == 1
    path.write_bytes(raw := (searched.parent / "data" / "a9.sf").read_bytes())
    assert extract(searched, path) == 1
    assert "it holds raw data" in capsys.readouterr().err
    assert path.read_bytes() == raw


@pytest.mark.parametrize(
    ("name", "option", "message"),
    [
        ("x.fil", "--all-beams", "need a directory"),
        ("x.fill", "--bits=8", "end --output in .fil, .sf"),
        ("x.fil", "--format=sf", "end --output in .sf"),
        ("x.fil", "--window=-1", "window must be positive"),
        ("x.npz", "--bits=8", "--bits is for"),
        ("x.h5", "--window=1", "--window does not apply"),
    ],
)
def test_invalid_options_are_reported(searched, tmp_path, capsys, name, option, message):
    assert extract(searched, tmp_path / name, option) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
