"""Smearing, components, saturation and the dispersion index, against known truths."""

from dataclasses import replace

import numpy as np
import pytest

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.formats.files import open_observation
from reprocess.search.beam_search import search_beam
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate
from tests.search.reference import add_pulse, digitise, noise, survey_header

TIMES_S = 0.5 + 1.1 * np.arange(8)


def search_sweeps(header, index, dm, snr, width_ms):
    """Unsmeared pulses at TIMES_S with the total sweep of `dm`, and a delay ∝ frequency**index."""
    powers = header.freqs_mhz**index
    sweep_s = compute_delay_s(dm, header.freqs_mhz[-1], header.freqs_mhz[0])
    delays_s = sweep_s * (powers - powers[0]) / (powers[-1] - powers[0])
    data, channels = noise(header, 1), np.arange(header.nchan)
    for time_s in TIMES_S:
        centres = (time_s + delays_s) / header.tsamp_s
        samples = centres.astype(int) + np.arange(-30, 31)[:, None]
        pulse = np.exp(-0.5 * ((samples - centres) * header.tsamp_s * 2355 / width_ms) ** 2)
        data[samples, channels] += snr * pulse / np.linalg.norm(pulse)
    return search_beam(digitise(data, header)).events


def make_70cm_header():
    return Header(452 - 0.125 * np.arange(256), 0.125, 5e-4, 20_000, 8)


@pytest.mark.parametrize(("dm", "snr"), [(40, 15), (150, 15), (150, 60)])
@pytest.mark.parametrize("index", [-2, 1])
def test_the_dispersion_index_separates_bursts_from_linear_chirps(index, dm, snr):
    events = search_sweeps(make_70cm_header(), index, dm, snr, 2.5)
    assert len(events) >= len(TIMES_S) - 1
    indices, errors = events["dispersion_index"], events["dispersion_index_err"]
    assert np.median(indices) == pytest.approx(index, abs=0.4)
    assert np.mean(abs(indices + 2) > 3 * errors) == pytest.approx(float(index == 1), abs=0.13)


def test_the_index_error_covers_scattered_bursts_in_one_bit_data():
    bursts = [Burst(t, 500, 2, 12 + 5 * i, scattering_ms=3.0 * i) for i, t in enumerate(TIMES_S)]
    events = search_beam(simulate(backends.survey(10), 2, bursts=bursts)).events
    assert len(events) == len(bursts)
    assert np.all(abs(events["dispersion_index"] + 2) < 3 * events["dispersion_index_err"])


@pytest.mark.parametrize(("channel_dm", "snr"), [(None, 35), (0.0, 35), (700.0, 12)])
def test_bursts_narrower_than_their_smearing_keep_their_snr(channel_dm, snr):
    header = replace(survey_header(10), channel_dm=channel_dm)  # the smearing would be 7 ms
    events = search_sweeps(header, -2, 700, snr, 0.6)
    assert events["time_s"] == pytest.approx(TIMES_S, abs=0.5e-3)
    assert np.median(events["snr"]) > 0.9 * snr
    assert np.all(events["width_ms"] < 1.2)


def test_a_coherently_dedispersed_file(real_data):
    events = search_beam(open_observation(real_data / "made/coherent.sf")).events
    assert events["time_s"] == pytest.approx([0.6, 1.9, 3.2, 4.5, 5.8, 7.0], abs=1e-3)
    assert events["dm"] == pytest.approx([500] * 6, abs=0.5)
    assert np.all(events["snr"] > 0.9 * np.array([12, 20, 40] * 2))


def test_frb_121102(real_data):
    (event,) = search_beam(open_observation(real_data / "arecibo/frb121102.fil")).events
    assert (event["dm"], event["time_s"]) == (pytest.approx(565, abs=2), pytest.approx(2, abs=0.02))
    assert event["snr"] >= 18
    assert event["width_ms"] < 4
    assert (event["freq_lo_mhz"], event["freq_hi_mhz"]) == pytest.approx((1381, 1556), abs=26)


@pytest.mark.parametrize("snrs", [(30, 30, 30), (60, 15, 50), (20, 40, 80), (12, 12, 12)])
def test_components_20_ms_apart_are_one_event_with_their_summed_fluence(snrs):
    header = survey_header(3)
    data = noise(header, 3)
    for index, snr in enumerate(snrs):
        add_pulse(data, header, 1 + 0.02 * index, 300, 2, snr)
    (event,) = search_beam(digitise(data, header)).events
    main_snr = snrs[round((event["time_s"] - 1) / 0.02)]
    assert event["fluence_factor"] == pytest.approx(sum(snrs) / main_snr, rel=0.15)


def test_a_faint_burst_40_ms_after_a_bright_one_is_another_event(real_data):
    events = search_beam(open_observation(real_data / "made/close-pairs.fil")).events
    assert events["time_s"] == pytest.approx([0.5, 0.54, 1.5, 1.54, 2.5, 2.54], abs=1e-3)
    assert np.all(events["snr"][::2] > 0.9 * 150)
    assert events["snr"][1::2].mean() > 0.9 * 15  # noise moves each by 1
    assert np.all(events["fluence_factor"] == 1)


@pytest.mark.parametrize("snr", [40, 100])
def test_every_pulse_of_a_pulsar_that_saturates_one_bit_data(snr):
    times_s = np.arange(0.3, 9.7, 0.0893)
    bursts = [Burst(time_s, 68, 2, snr) for time_s in times_s]
    events = search_beam(simulate(backends.survey(10), snr, bursts=bursts)).events
    events = events[~events["low_dm"]]
    assert len(events) >= 0.98 * len(times_s)
    assert events["dm"] == pytest.approx([68] * len(events), abs=2)
    assert np.all(abs(events["time_s"][:, None] - times_s).min(axis=1) < 3e-3)


@pytest.mark.parametrize("width_ms", [50, 150, 500])
def test_a_wide_burst_is_one_event(width_ms):
    observation = simulate(backends.survey(30), 4, bursts=[Burst(14, 1500, width_ms, 15)])
    (event,) = search_beam(observation).events
    assert not event["low_dm"]
    assert abs(event["dm"] - 1500) < 3 * event["dm_err"]


@pytest.mark.parametrize(("dm", "width_ms"), [(100, 2), (375, 5), (1000, 10)])
def test_a_saturating_burst_leaves_no_stray_event_and_hides_no_faint_burst(dm, width_ms):
    bursts = [Burst(4.7, dm, 3, 13), Burst(5, dm, width_ms, 1000), Burst(5.3, dm, 3, 13)]
    events = search_beam(simulate(backends.survey(12), dm, bursts=bursts)).events
    assert events["time_s"][~events["low_dm"]] == pytest.approx([4.7, 5, 5.3], abs=5e-3)
