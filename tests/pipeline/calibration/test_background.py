from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from reprocess.formats.memory import ObservationSlice
from reprocess.inference.model import load_model
from reprocess.pipeline.beam import search_and_classify
from reprocess.pipeline.calibration.background import reverse_beam
from reprocess.pipeline.calibration.stretch import choose_stretch, find_overlap
from reprocess.pipeline.detection import Detector
from reprocess.pipeline.settings import read_settings
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.reversed_observation import mirror_zap_list
from reprocess.search.settings import SearchSettings
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.interference import Interference
from reprocess.simulate.noise import simulate


def test_beams_with_slightly_different_clocks_get_the_same_stretch_in_separate_runs():
    offsets_s = []
    for start_s in np.random.default_rng(0).uniform(0, 86400, 200):
        first = backends.survey(start_s=start_s)
        second = replace(first, start_s=start_s + 0.01, n_samples=first.n_samples - 40)
        stretches = [choose_stretch([header], 0.1) for header in (first, second)]
        assert abs(stretches[0].seconds_after(stretches[1])) < 0.03
        assert find_overlap(first, stretches[0])[1] == first.n_samples // 10
        offsets_s.append(stretches[0].seconds_after(first))
    assert np.histogram(offsets_s, 4, (0, 1890))[0].min() > 25


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), np.r_[48:96, 0:48]], ids=str)
def test_zapped_and_missing_samples_follow_their_channels(order):
    header = backends.survey(1.0)
    header = replace(header, freqs_mhz=header.freqs_mhz[order])
    beam = simulate(header, 0, Interference(dropped_per_minute=200))
    settings = SearchSettings(zap_mhz=((1500, 1510), (1300, 1300)))
    power = Pyramid(beam, settings.zap_mhz).get_chunk(0, 0)
    mirrored = Pyramid(
        reverse_beam(beam, pd.DataFrame()), mirror_zap_list(settings, header).zap_mhz
    )
    assert not power[3].any() and not power.all(axis=0).any() and power[0].any()
    np.testing.assert_array_equal(mirrored.get_chunk(0, 0), power[::-1])


def test_bright_pulses_do_not_leak_and_split_files_share_the_seconds():
    bursts = [Burst(1.0, 60.0, 3.0, 80.0), Burst(2.0, 375.0, 5.0, fluence_jy_ms=300.0)]
    beam = simulate(backends.survey(8.0), 1, bursts=bursts)
    parts = [ObservationSlice(beam, 0, 24_000), ObservationSlice(beam, 24_000, 8_000)]
    settings = read_settings({"background_fraction": 1, "inject_fraction": 0})
    result = search_and_classify(parts, [{}, {}], settings, "cpu")
    assert len(result.candidates) >= 2 and result.background.empty
    assert 6 < sum(row["seconds_background"] for row in result.rows) < 7.5
    unmasked, _ = Detector(load_model(), settings).find_events(reverse_beam(beam, pd.DataFrame()))
    assert len(unmasked.events) > 0
