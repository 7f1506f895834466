from dataclasses import replace

import numpy as np
import pytest

from benchmarks.faulty_beams import BEAMS
from reprocess.formats.files import open_observation
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.settings import FormatSettings
from reprocess.pipeline.calibration.monitor import MonitoredObservation
from reprocess.pipeline.calibration.noise_diode import has_noise_diode
from reprocess.pipeline.calibration.quality import assess_file
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.beam_search import search_beam
from reprocess.search.settings import SearchSettings
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.inject import InjectedObservation
from reprocess.simulate.interference import Interference
from reprocess.simulate.noise import simulate
from reprocess.simulate.reference_burst import REFERENCE_BURST

HEADER = backends.survey(8.0)


def assess(observation, **settings):
    monitor = MonitoredObservation(observation)
    result = search_beam(monitor, SearchSettings(dm_max=600, width_max_ms=20, **settings))
    return assess_file(monitor, 0.0, result, 7.0)


@pytest.mark.parametrize(
    ("fault", "quality", "reason"),
    [
        ("threshold 2σ high", "degraded", "digitiser thresholds"),
        ("threshold 2σ low", "unusable", "digitiser"),
        ("RFI storm", "degraded", "RFI storm"),
        ("noise diode", "unusable", "noise diode"),
        ("repeated block", "unusable", "repeated samples"),
    ],
)
def test_a_fault_is_named_and_costs_exposure(fault, quality, reason):
    row = assess(BEAMS[fault](replace(HEADER, n_samples=48_000), 1))
    assert row["quality"] == quality and reason in row["quality_reason"]
    assert row["seconds_usable"] < (11.5 if quality == "degraded" else 1e-9)


@pytest.mark.parametrize("nbits", [1, 2, 8, 32])
def test_only_the_repeated_part_of_a_file_is_lost(nbits):
    header = backends.survey(40.0, tsamp_s=1e-3, nbits=nbits)
    packed = simulate(header, 2).read(0, header.n_samples).packed
    assert assess(InMemoryObservation(header, packed))["quality"] == "good"
    packed[20_000:] = packed[np.arange(20_000) % 3333]
    row = assess(InMemoryObservation(header, packed))
    assert row["quality"] == "degraded" and row["seconds_usable"] == pytest.approx(20, abs=6)


@pytest.mark.parametrize(("dm", "hum"), [(3, 0), (15, 0), (30, 0), (68, 0), (None, 0.3), (None, 3)])
def test_pulsars_and_mains_hum_are_no_noise_diode(dm, hum):
    pulses = [Burst(time_s, dm, 5.0, 40.0) for time_s in np.arange(0.05, 2, 0.089) if dm]
    beam = simulate(backends.survey(2.048), 3, Interference(hum=hum), pulses)
    assert not has_noise_diode(Pyramid(beam).gather_samples(3, np.zeros(96, int), 1024))


@pytest.mark.parametrize("fault", ["noise", "threshold 2σ high"])
def test_bursts_are_found_above_the_limit_and_missed_below_it(fault):
    beam = BEAMS[fault](HEADER, 4)
    limit_jy_ms = assess(beam)["fluence_limit_jy_ms"]
    for factor, low, high in ((0.6, 0, 3), (1.4, 9, 12)):
        burst = replace(REFERENCE_BURST, fluence_jy_ms=factor * limit_jy_ms)
        bursts = [replace(burst, time_s=time_s) for time_s in 0.4 + 0.6 * np.arange(12)]
        events = search_beam(InjectedObservation(beam, bursts)).events
        assert low <= np.sum(abs(events["dm"] - 500) < 30) <= high


def test_the_limit_holds_for_a_short_file_and_follows_zapped_channels():
    limit_jy_ms = assess(simulate(HEADER, 5))["fluence_limit_jy_ms"]
    for duration_s in (0.1, 0.8):
        row = assess(simulate(backends.survey(duration_s), 5))
        assert row["fluence_limit_jy_ms"] == pytest.approx(limit_jy_ms, rel=0.15)
    row = assess(simulate(HEADER, 5), zap_mhz=((1200, 1445),))  # a quarter of the band remains
    assert row["fluence_limit_jy_ms"] == pytest.approx(2 * limit_jy_ms, rel=0.15)


def test_bright_bursts_do_not_raise_the_limit():
    bursts = [replace(REFERENCE_BURST, time_s=time_s, snr=50.0) for time_s in (1, 3, 5, 7)]
    quiet, bright = (assess(simulate(HEADER, 5, bursts=each)) for each in ([], bursts))
    assert bright["fluence_limit_jy_ms"] == pytest.approx(quiet["fluence_limit_jy_ms"], rel=0.1)


def test_an_unknown_receiver_has_a_quality_and_no_limit():
    row = assess(simulate(backends.askap(4.0), 6))
    assert row["quality"] == "good" and np.isnan(row["fluence_limit_jy_ms"])


@pytest.mark.parametrize(
    "name",
    ["askap/28.fits", "arecibo/frb121102.fil", "parkes-uwl/parkes_4bit.sf", "made/dropouts.fil"],
)
def test_real_files_are_usable(real_data, name):
    observation = open_observation(real_data / name, FormatSettings())
    assert assess(observation)["seconds_usable"] > 0.9 * observation.header.duration_s
