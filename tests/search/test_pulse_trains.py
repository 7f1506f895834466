"""Pulsars and periodic RFI cost few fits, lose no pulse and hide no burst."""

import numpy as np
import pytest

from reprocess.search import second_pass
from reprocess.search.beam_search import search_beam
from reprocess.search.events import EVENT, choose_representatives
from tests.search.reference import add_pulse, digitise, noise, survey_header

HEADER = survey_header(40)


@pytest.fixture
def fits(monkeypatch):
    calls, refine = [], second_pass.refine_trigger
    monkeypatch.setattr(second_pass, "refine_trigger", lambda *a: calls.append(a) or refine(*a))
    return calls


def test_every_pulse_of_a_pulsar_has_a_row_and_other_bursts_are_fitted(fits):
    data, times_s = noise(HEADER, 1), np.arange(0.1, 39.7, 0.0503)
    for time_s in times_s:
        add_pulse(data, HEADER, time_s, 40, 1.5, 20)
    add_pulse(data, HEADER, 30.01, 300, 3, 14)
    add_pulse(data, HEADER, 35.0, 48, 1.5, 16)  # close to the pulsar's DM, between two pulses
    events = search_beam(digitise(data, HEADER)).events
    is_pulsar = abs(events["dm"] - 40) < 2
    pulses, bursts = events[is_pulsar], events[~is_pulsar]
    assert pulses["time_s"] == pytest.approx(times_s, abs=1e-3)
    repeats = pulses[pulses["from_template"]]
    assert len(fits) < len(times_s) / 2 < len(repeats)
    assert np.median(repeats["snr"]) == pytest.approx(20, rel=0.1)
    assert np.median(repeats["dm"]) == pytest.approx(40, abs=0.3)
    assert bursts["dm"] == pytest.approx([300, 48], rel=0.02)
    assert not bursts["from_template"].any()


def test_periodic_impulses_are_counted_and_hide_no_burst(fits):
    data = noise(HEADER, 2)
    data[20::40] += 1.5  # 100 Hz, S/N 15
    add_pulse(data, HEADER, 30.0, 200, 3, 14)
    add_pulse(data, HEADER, 32.0, 600, 40, 11)  # at its level, an impulse is in every sample
    add_pulse(data, HEADER, 35.0025, 4, 0.5, 14)
    events = search_beam(digitise(data, HEADER)).events
    assert events["dm"][~events["low_dm"]] == pytest.approx([200, 600, 4], rel=0.1)
    assert events["n_pulses"][events["low_dm"]].sum() == pytest.approx(4000, abs=2)
    assert len(fits) < 400


def test_only_pulses_of_the_same_template_share_a_representative():
    events = np.zeros(100, EVENT)
    events["dm"], events["from_template"][10:] = np.tile([30.0, 68.0], 50), True
    representatives = choose_representatives(events)
    assert representatives[:10].tolist() == list(range(10))
    assert (events[representatives] == events).all()
    assert len(set(representatives[10:])) == 2 * 3  # 45 pulses of each, in groups of 16
