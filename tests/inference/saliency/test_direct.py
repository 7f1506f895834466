import numpy as np
import pytest

from reprocess.formats.files import open_observation
from reprocess.inference.direct_search import merge_events, search_direct, select_levels
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.events import EVENT
from reprocess.search.settings import SearchSettings
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst, compute_sweep_s
from reprocess.simulate.interference import MILD
from reprocess.simulate.noise import simulate

SETTINGS = SearchSettings()


def test_each_burst_is_one_event_at_any_dm_and_brightness(model):
    bursts = [
        Burst(0.02, 25, 1, 18),
        Burst(2.0, 110, 2, 18),  # across the first two strips
        Burst(4.0, 700, 4, 18),
        Burst(7.0, 350, 8, 70),
        Burst(11.0, 4900, 10, 18),
        Burst(19.0, 900, 100, 20),
        Burst(23.7, 300, 3, 18),
    ]
    pyramid = Pyramid(simulate(backends.survey(24), 1, MILD, bursts))
    events = search_direct(pyramid, model, SETTINGS)
    assert len(events) == len(bursts)
    for event, burst in zip(events, bursts, strict=True):
        assert abs(event["time_s"] - burst.time_s) < burst.compute_recorded_width_s(pyramid.header)
        assert abs(event["dm"] - burst.dm) < 3 * event["dm_err"]
        assert event["snr"] == pytest.approx(burst.snr, rel=0.25)


def test_noise_and_interference_give_nothing(model):
    pyramid = Pyramid(simulate(backends.survey(24), 1, MILD.scaled(3)))
    assert len(search_direct(pyramid, model, SETTINGS)) == 0


def test_the_settings_bound_the_events(model):
    bursts = [Burst(1, 100, 2, 14), Burst(2, 100, 2, 30), Burst(3, 260, 2, 30)]
    pyramid = Pyramid(simulate(backends.survey(5), 2, bursts=bursts))
    events = search_direct(pyramid, model, SearchSettings(dm_max=200, snr_min=20))
    assert events["time_s"] == pytest.approx([2], abs=0.003)


@pytest.mark.parametrize("header", [backends.survey(), backends.htru(), backends.askap()])
def test_the_longest_sweep_fits_the_coarsest_scale(header):
    assert (
        compute_sweep_s(header, 5000)
        <= 128 * header.tsamp_s * 2 ** select_levels(header, SETTINGS)[-1]
    )


def test_merge_gives_one_row_per_burst(trigger):
    dedispersed = np.concatenate(
        [trigger(1, 300, 4, 20), trigger(5, 100, 2, 8), trigger(9.1, 0, 5, 90, low_dm=True)]
    )
    direct = np.concatenate([trigger(1.001, 299, 4, 18), trigger(9, 300, 4, 15)])
    events, found_by = merge_events(dedispersed, direct, backends.survey())
    assert events["snr"].tolist() == [20, 8, 15, 90]
    assert found_by.tolist() == ["both", "dedisperse", "direct", "dedisperse"]


def test_merge_of_nothing(trigger):
    none, one = np.zeros(0, EVENT), trigger(1, 300, 4, 20)
    assert merge_events(none, one, backends.survey())[1].tolist() == ["direct"]
    assert merge_events(one, none, backends.survey())[1].tolist() == ["dedisperse"]
    assert len(merge_events(none, none, backends.survey())[0]) == 0


@pytest.mark.parametrize(
    ("name", "dms"),
    [
        ("askap/28.fits", [475]),
        ("askap/29.fil", [474]),
        ("parkes-uwl/parkes_4bit.sf", []),
        ("parkes-uwl/parkes_1bit.fil", []),
        ("edge/small.fil", []),
    ],
)
def test_real_files(real_data, model, name, dms):
    events = search_direct(Pyramid(open_observation(real_data / name)), model, SETTINGS)
    assert events["dm"].tolist() == pytest.approx(dms, rel=0.01)


def test_a_burst_that_fills_the_digitiser_is_flagged(model):
    bursts = [Burst(1, 200, 4, 15), Burst(3, 200, 4, 500)]
    pyramid = Pyramid(simulate(backends.survey(6), 3, bursts=bursts))
    assert search_direct(pyramid, model, SETTINGS)["saturated"].tolist() == [False, True]
