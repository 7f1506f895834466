from dataclasses import replace

import numpy as np
import pytest

from reprocess.core.header import Header
from reprocess.formats.files import open_observation
from reprocess.formats.memory import InMemoryObservation
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search import second_pass
from reprocess.search.beam_search import search_beam
from reprocess.search.dedisperse.triggers import find_triggers
from reprocess.search.dm_plan import build_dm_plan
from reprocess.search.settings import SearchSettings
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.interference import HEAVY
from reprocess.simulate.noise import simulate
from tests.search.reference import add_pulse, brute_force, delays_s, digitise, noise, survey_header


def find_dispersed_events(observation, **settings):
    events = search_beam(observation, SearchSettings(**settings)).events
    return events[~events["low_dm"]]


def simulate_pulses(duration_s, seed, *pulses, nbits=8):
    header = survey_header(duration_s, nbits)
    data = noise(header, seed)
    for pulse in pulses:
        add_pulse(data, header, *pulse)
    return digitise(data, header)


@pytest.mark.parametrize("nbits", [1, 2, 8])
def test_noise_gives_nothing(nbits):
    result = search_beam(simulate_pulses(20, nbits, nbits=nbits))
    assert len(result.events) == 0
    assert result.masked_fraction < 0.002
    assert result.seconds_searched == pytest.approx(20, abs=0.05)


@pytest.mark.parametrize(("dm", "width_ms"), [(30, 0.6), (212, 2), (640, 6)])
def test_snr_matches_a_brute_force_search(dm, width_ms):
    header = survey_header(3)
    data = noise(header, dm)
    add_pulse(data, header, 1.2001, dm, width_ms, 14)
    dms = dm + np.linspace(-2, 2, 17) * width_ms
    snr, time_s, best_dm = brute_force(data, header, dms, [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48])
    (event,) = search_beam(digitise(data, header)).events
    assert event["snr"] > 0.97 * snr
    assert event["time_s"] == pytest.approx(time_s, abs=width_ms * 1e-3)
    assert event["dm"] == pytest.approx(best_dm, abs=1.5 * width_ms)


def test_random_bursts_are_recovered_once_with_their_parameters():
    rng = np.random.default_rng(5)
    dms, widths = np.exp(rng.uniform(np.log([30, 0.5]), np.log([4900, 20]), (16, 2))).T
    times = 1 + 5 * np.arange(16) + rng.uniform(size=16)
    events = search_beam(
        simulate_pulses(84, 5, *zip(times, dms, widths, [16] * 16, strict=True))
    ).events
    assert len(events) == 16
    assert not events["low_dm"].any()
    assert not events["saturated"].any()
    assert np.all(np.abs(events["dm"] - dms) < 4 * events["dm_err"])
    assert np.all(np.abs(events["time_s"] - times) < events["width_ms"] * 0.5e-3)
    assert np.median(events["snr"]) == pytest.approx(16, rel=0.05)
    recorded = np.hypot(widths, 0.68 * dms * 9.6e-3)  # the smearing's box, as a FWHM
    assert np.median(events["width_ms"] / recorded) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("dm", [20, 300, 2000])
def test_one_row_across_chunk_edges(dm):
    edges_s = 4096 * 250e-6 * np.array([4, 8, 12, 16])
    times = edges_s - np.array([0, 0.5, 1, 1.001]) * dm * 0.93e-3
    events = search_beam(simulate_pulses(19, dm, *[(t, dm, 1, 20) for t in times])).events
    assert events["time_s"] == pytest.approx(times, abs=4e-3)


@pytest.mark.parametrize("time_s", [-0.1, 0.003, 5.52, 5.7])
def test_bursts_at_the_ends_of_a_file_and_cut_by_them(time_s):
    (event,) = search_beam(simulate_pulses(6, 6, (time_s, 500, 3, 20))).events
    assert (event["time_s"], event["dm"]) == pytest.approx((time_s, 500), abs=3e-3, rel=0.01)


@pytest.mark.parametrize(
    ("nbits", "dm", "width_ms", "snr"),
    [(8, 500, 2, 300), (8, 60, 1, 3000), (8, 900, 200, 150), (8, 8, 2, 100), (1, 375, 5, 100)],
)
def test_one_row_at_any_brightness(nbits, dm, width_ms, snr):
    (event,) = search_beam(simulate_pulses(20, 7, (9, dm, width_ms, snr), nbits=nbits)).events
    assert event["dm"] == pytest.approx(dm, rel=0.03)
    assert not event["low_dm"]
    assert event["saturated"] == (nbits == 1 or snr > 1000)


@pytest.mark.parametrize(("dm", "width_ms", "snr"), [(375, 8, 70), (1900, 5, 105), (150, 30, 170)])
def test_the_dip_behind_a_bright_one_bit_burst_does_not_hide_it(dm, width_ms, snr):
    (event,) = find_dispersed_events(
        simulate(backends.survey(20), 8, bursts=[Burst(9, dm, width_ms, snr)])
    )
    assert event["dm"] == pytest.approx(dm, rel=0.05)
    assert event["snr"] > snr / 2


@pytest.mark.parametrize(("dm", "second_snr"), [(50, 12), (400, 15), (400, 200), (1000, 15)])
def test_two_bursts_50_ms_apart_are_two(dm, second_snr):
    events = search_beam(simulate_pulses(6, 9, (2, dm, 2, 13), (2.05, dm, 2, second_snr))).events
    assert events["time_s"] == pytest.approx([2, 2.05], abs=3e-3)


@pytest.mark.parametrize("first", [0, 12, 37, 72])
def test_a_quarter_band_burst(first):
    (event,) = search_beam(
        simulate_pulses(6, first, (2, 500, 5, 14, slice(first, first + 24)))
    ).events
    assert event["snr"] == pytest.approx(14, abs=2.5)
    assert event["freq_hi_mhz"] == pytest.approx(1518 - 3 * first, abs=19)
    assert event["freq_lo_mhz"] == pytest.approx(1446 - 3 * first, abs=19)


@pytest.mark.parametrize("channels", [slice(None), slice(20, 60)])
@pytest.mark.parametrize("nbits", [1, 8])
def test_a_faint_burst_that_crosses_bright_interference(nbits, channels):
    impulse = (2.12, 0, 6, 250, channels)
    burst, rest = search_beam(simulate_pulses(6, 10, (2, 300, 3, 14), impulse, nbits=nbits)).events
    assert (burst["dm"], burst["low_dm"]) == (pytest.approx(300, abs=4), False)
    assert (rest["time_s"], rest["low_dm"]) == (pytest.approx(2.12, abs=2e-3), True)


def test_every_pulse_of_a_bright_pulsar_and_of_a_radar_is_a_row():
    times = np.arange(0.2, 9.7, 0.0893)
    for dm in (68, 0):
        events = search_beam(simulate_pulses(10, 11, *[(t, dm, 1.5, 25) for t in times])).events
        assert events["time_s"] == pytest.approx(times, abs=1e-3)
        assert np.all(events["low_dm"] == (dm == 0))


def test_a_bright_pulse_leaves_few_triggers_and_hides_no_faint_burst():
    header = Header(1581.8 - 0.39 * np.arange(1024), 0.39, 64e-6, 2**14, 8)
    data = noise(header, 12)
    add_pulse(data, header, 0.4, 40, 1, 500)
    add_pulse(data, header, 0.35, 110, 0.5, 11)  # it crosses the other
    pyramid, settings = Pyramid(observation := digitise(data, header)), SearchSettings()
    assert len(find_triggers(pyramid, build_dm_plan(header, settings), settings).table) < 2000
    assert find_dispersed_events(observation)["dm"] == pytest.approx([110, 40], abs=1)


def test_an_intermittent_transmitter_costs_few_fits_and_hides_no_burst(monkeypatch):
    header = Header(1581.8 - 0.39 * np.arange(1024), 0.39, 64e-6, 2**15, 2)
    data = noise(header, 11)
    for start in range(300, header.n_samples, 1500):
        data[start : start + 40, 70:130] += 5
    add_pulse(data, header, 4800 * 64e-6 - delays_s(header, 120)[100], 120, 0.5, 12)
    fits, refine = [], second_pass.refine_trigger
    monkeypatch.setattr(second_pass, "refine_trigger", lambda *a: fits.append(a) or refine(*a))
    (event,) = find_dispersed_events(digitise(data, header))
    assert event["dm"] == pytest.approx(120, abs=1)
    assert len(fits) < 10 * 22  # transmissions; fitting every trigger would take 47 each


def test_bursts_survive_heavy_interference_which_is_recorded():
    bursts = [Burst(3 + 5.1 * i, 100 + 150 * i, 2 + 2 * i, 16) for i in range(10)]
    header, interference = backends.survey(55), replace(HEAVY, perytons_per_minute=0)
    result = search_beam(simulate(header, 12, interference, bursts))
    events = result.events[~result.events["low_dm"]]
    assert events["dm"] == pytest.approx([burst.dm for burst in bursts], rel=0.04)
    assert 0.005 < result.masked_fraction < 0.3


def test_drift_hum_stuck_channels_and_padding_make_no_burst():
    header = survey_header(20)
    data, times = noise(header, 13), np.arange(header.n_samples)[:, None] * header.tsamp_s
    data += 0.5 * np.sin(2 * np.pi * 0.3 * times) + 0.3 * np.sin(2 * np.pi * 50 * times)
    add_pulse(data, header, 4, 400, 3, 20)
    data[:, 40] = 0
    packed = digitise(data, header).read(0, header.n_samples).packed.copy()
    packed[30_000:38_000] = packed[-500:] = 0
    result = search_beam(InMemoryObservation(header, packed))
    assert result.events["dm"] == pytest.approx([400], abs=3)
    assert result.masked_by_channel[40] == 1
    assert result.seconds_searched == pytest.approx(20 - 8500 * 250e-6, abs=0.05)


def test_the_users_frequencies_are_masked():
    observation = simulate_pulses(4, 14, (1, 300, 3, 30, slice(0, 24)))
    assert len(find_dispersed_events(observation)) == 1
    result = search_beam(observation, SearchSettings(zap_mhz=((1447, 1520), (1300.0, 1300.0))))
    assert len(result.events) == 0
    assert np.flatnonzero(result.masked_by_channel == 1).tolist() == [*range(24), 72]


def test_the_limits_on_dm_and_snr_hold():
    observation = simulate_pulses(8, 15, (1, 200, 2, 12), (3, 200, 2, 30), (5, 1500, 2, 30))
    assert find_dispersed_events(observation, dm_max=500, snr_min=20)["time_s"] == pytest.approx(
        [3], abs=0.01
    )


@pytest.mark.parametrize("value", [0, 255])
def test_constant_data_gives_nothing(value):
    header = survey_header(2)
    result = search_beam(
        InMemoryObservation(header, np.full((header.n_samples, 96), value, np.uint8))
    )
    assert (len(result.events), result.masked_fraction, result.seconds_searched) == (0, 1, 0)


@pytest.mark.parametrize(
    ("name", "time_s", "snr"),
    [("28.fits", 2.028, 16.7), ("28.fil", 2.028, 16.7), ("29.fil", 2.030, 19.8)],
)
def test_frb_180417(real_data, name, time_s, snr):
    (event,) = search_beam(open_observation(real_data / "askap" / name)).events
    assert event["dm"] == pytest.approx(475, abs=1.5)
    assert event["time_s"] == pytest.approx(time_s, abs=2e-3)
    assert event["snr"] == pytest.approx(snr, rel=0.1)


def test_real_interference_and_drift_give_no_burst_but_the_crab(real_data):
    paths = sorted((real_data / "parkes-uwl").iterdir())
    assert len(paths) >= 8
    for path in paths:  # only pulses of the Crab pulsar are real
        dms = find_dispersed_events(open_observation(path))["dm"]
        assert np.allclose(dms, 56.7, atol=3), path.name


@pytest.mark.parametrize("seed", range(16))
def test_random_layouts_and_rfi_give_valid_events(seed):
    rng = np.random.default_rng(seed)
    nchan = int(np.exp(rng.uniform(np.log(4), np.log(700))))
    top_mhz, tsamp_s = rng.uniform(400, 4000), 10 ** rng.uniform(-5, -1.5)
    freqs = np.linspace(top_mhz, top_mhz * rng.uniform(0.3, 0.99), nchan)[:: rng.choice([1, -1])]
    n = int(np.exp(rng.uniform(np.log(16), np.log(3e6 / nchan))))
    header = Header(freqs, abs(freqs[1] - freqs[0]), tsamp_s, n, int(rng.choice([1, 2, 4, 8])))
    data = noise(header, seed)
    for _ in range(rng.integers(12)):
        first, low = rng.integers(n), rng.integers(nchan) * rng.integers(2)
        height = rng.choice([-99, -2, 1, 3, 99])
        data[first : first + int(n ** rng.random()), low : low + rng.integers(2 * nchan)] += height
    dm = rng.uniform(0, n * tsamp_s) / delays_s(header, 1).max()
    add_pulse(data, header, rng.uniform(-0.1, 1) * n * tsamp_s, dm, 3e3 * tsamp_s, 40)
    result = search_beam(digitise(data, header))
    events = result.events
    assert 0 <= result.masked_fraction <= 1
    for name in events.dtype.names:  # a row with no sweep has no dispersion index
        is_missing = events["low_dm"] & name.startswith("dispersion_index")
        assert np.array_equal(np.isfinite(events[name]), ~is_missing)
    assert np.all((events["snr"] >= 7) & (events["dm"] >= 0) & (events["dm_err"] > 0))
    assert np.all(events["freq_lo_mhz"] < events["freq_hi_mhz"])
    assert np.all(np.diff(events["time_s"]) >= 0)


def test_narrow_half_band_pulses_in_one_bit_data():
    times = 0.3 + 0.2003 * np.arange(20)
    pulses = [(time_s, 25, 0.6, 14, slice(30, 78)) for time_s in times]
    events = search_beam(simulate_pulses(4.5, 16, *pulses, nbits=1)).events
    assert events["time_s"] == pytest.approx(times, abs=1e-3)
