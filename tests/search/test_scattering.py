from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from reprocess.search.beam_search import search_beam
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate
from tests.search.reference import add_pulse, digitise, noise, survey_header

TIMES_S = 0.5 + 1.2 * np.arange(12)


def search_shaped_pulses(shape, snr=60):
    """Twelve pulses of DM 300, each of whose channels has been through `shape`."""
    header = survey_header(16)
    pulses = np.zeros((header.n_samples, header.nchan), np.float32)
    for time_s in TIMES_S:
        add_pulse(pulses, header, time_s, 300, 2, 1)
    for channel, freq_mhz in enumerate(header.freqs_mhz):
        pulses[:, channel] = shape(pulses[:, channel], freq_mhz / 1374)
    pulses *= snr * np.sqrt(len(TIMES_S) / (pulses**2).sum())
    events = search_beam(digitise(pulses + noise(header, 3), header)).events
    assert len(events) == len(TIMES_S)
    return events


@pytest.mark.parametrize(("tail_ms", "spectral_index"), [(3, 0), (12, 0), (5, -3), (5, 3)])
def test_scattering_does_not_raise_the_dm(tail_ms, spectral_index):
    def scatter(series, freq):
        decay = np.exp(-0.25 / (tail_ms * freq**-4))
        return lfilter([1 - decay], [1, -decay], series) * freq**spectral_index

    events = search_shaped_pulses(scatter)
    errors = (events["dm"] - 300) / events["dm_err"]
    assert abs(errors.mean()) < 1
    assert 0.4 < errors.std() < 1.6
    assert np.median(events["snr"]) > 0.9 * 60
    assert events["time_s"] == pytest.approx(TIMES_S + 0.4e-3 * tail_ms, abs=0.4e-3 * tail_ms)


def test_a_fainter_second_peak_is_not_taken_for_scattering():
    events = search_shaped_pulses(lambda series, freq: series + 0.4 * np.roll(series, 14))
    assert abs(np.mean((events["dm"] - 300) / events["dm_err"])) < 1


def test_the_error_covers_a_tail_that_saturation_hides():
    bursts = [Burst(time_s, 300, 1.5, 65, scattering_ms=1.2) for time_s in TIMES_S]
    events = search_beam(simulate(backends.survey(16), 4, bursts=bursts)).events
    assert events["saturated"].all()
    assert np.median(np.abs(events["dm"] - 300) / events["dm_err"]) < 2


def test_a_tail_that_grows_a_thousandfold_across_the_band():
    header = backends.wideband()
    header = replace(header, n_samples=round(3 / header.tsamp_s))
    burst = Burst(0.5, 150, 1, 60, scattering_ms=0.5)
    (event,) = search_beam(simulate(header, 5, bursts=[burst])).events
    assert abs(event["dm"] - 150) < 3 * event["dm_err"]
