import numpy as np

from reprocess.formats.memory import InMemoryObservation
from reprocess.pipeline.beam import format_frequency_ranges, search_and_classify
from reprocess.pipeline.settings import read_settings
from tests.pipeline import sample_collection


def test_ranges_run_from_centre_to_centre():
    freqs_mhz = 1510.5 - 3 * np.arange(6)
    selected = np.array([1, 0, 0, 1, 1, 1], bool)
    assert format_frequency_ranges(freqs_mhz, selected) == "1495.5-1501.5,1510.5"
    assert format_frequency_ranges(freqs_mhz, np.zeros(6, bool)) is None


def test_masked_channels_can_be_typed_back_and_both_searches_agree():
    zap_mhz = "1300.5,1396.5-1405.5"
    settings = read_settings({"zap_mhz": zap_mhz, "search": "both", "inject_fraction": 0})
    beam = search_and_classify(
        [sample_collection.simulate_beam(0, 1, [sample_collection.FRB])],
        [{"file": "a"}],
        settings,
        "cpu",
    )
    assert beam.rows[0]["masked_mhz"] == zap_mhz
    assert beam.candidates.query("snr > 10").found_by.tolist() == ["both"]


def test_a_dead_beam_says_that_nothing_was_searched():
    header = sample_collection.simulate_beam(0, 1).header
    dead = InMemoryObservation(header, np.zeros((header.n_samples, header.sample_bytes), np.uint8))
    (row,) = search_and_classify([dead], [{"file": "a"}], read_settings({}), "cpu").rows
    assert (row["status"], row["seconds_searched"]) == ("done", 0)
    assert "nothing was searched" in row["message"]


def test_the_direct_search_does_not_dedisperse(monkeypatch):
    monkeypatch.delattr("reprocess.pipeline.detection.search_beam")
    settings = read_settings({"zap_mhz": "1300.5", "search": "direct", "inject_fraction": 0})
    observation = sample_collection.simulate_beam(0, 1, [sample_collection.FRB])
    beam = search_and_classify([observation], [{"file": "a"}], settings, "cpu")
    assert beam.candidates.query("snr > 10").found_by.tolist() == ["direct"]
    assert (beam.rows[0]["masked_mhz"], beam.rows[0]["seconds_searched"]) == ("1300.5", 4.096)
