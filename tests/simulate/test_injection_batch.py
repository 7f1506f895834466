from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from reprocess.errors import ReprocessError
from reprocess.formats.memory import InMemoryObservation
from reprocess.search.settings import SearchSettings
from reprocess.simulate import backends
from reprocess.simulate.burst import compute_sweep_s
from reprocess.simulate.injection_batch import draw_injection_batch
from reprocess.simulate.injection_matching import describe_injections, match_candidates
from reprocess.simulate.noise import simulate
from reprocess.simulate.reference_burst import compute_nominal_limit_jy_ms
from reprocess.simulate.settings import InjectionSettings


def draw_batch(*headers, dm_max=5000.0, **settings):
    limits = SearchSettings(dm_max=dm_max)
    return draw_injection_batch(headers[0], headers, InjectionSettings(**settings), limits)


def inject(header, **settings):
    return draw_batch(header, **settings).inject_bursts(simulate(header, 0), 0)[0]


def test_bursts_depend_only_on_headers_and_seed():
    header = backends.survey(105.0)
    times_s = [
        [burst.time_s for burst in batch.bursts]
        for batch in (
            draw_batch(header),
            draw_batch(header),
            draw_batch(replace(header, start_s=1.0)),
            draw_batch(header, inject_seed=1),
        )
    ]
    assert times_s[0] == times_s[1] and times_s[0] not in times_s[2:]


def test_a_bright_burst_reaches_other_beams_unless_their_positions_are_unknown():
    headers = backends.multibeam(backends.survey(600.0))[:3]
    batch = draw_batch(*headers)
    injected, indices = batch.inject_bursts(simulate(headers[0], 0), 0)
    is_own = batch.targets[indices] == 0
    responses = np.array([burst.compute_spectrum(headers[0]).mean() for burst in injected.bursts])
    assert is_own.sum() == 40 and 0 < (~is_own).sum() < 80 and responses[~is_own].max() < 0.1

    same_position = [replace(headers[0], beam=beam) for beam in (1, 2, 3)]
    batch = draw_batch(*same_position)
    assert (batch.targets[batch.inject_bursts(simulate(headers[0], 0), 0)[1]] == 0).all()


def test_an_unknown_receiver_gets_bursts_of_known_snr_and_no_fluence():
    injected = inject(backends.askap(5.0))
    rows = describe_injections(injected)
    assert rows.fluence_jy_ms.isna().all()
    assert rows.snr_ideal.to_numpy() == pytest.approx([b.snr for b in injected.bursts], rel=0.01)


@pytest.mark.parametrize("recipe", ["physical", "zhang"])
@pytest.mark.parametrize(
    "header",
    [backends.survey(0.3), backends.survey(105.0), backends.askap(6.5), backends.wideband(2.0)],
    ids=["short", "survey", "askap", "wideband"],
)
def test_bursts_fit_and_never_cross(header, recipe):
    for seed in range(5):
        bursts = draw_batch(header, dm_max=1000.0, inject_recipe=recipe, inject_seed=seed).bursts
        starts_s = np.array([burst.time_s for burst in bursts])
        ends_s = starts_s + [compute_sweep_s(header, burst.dm) for burst in bursts]
        assert len(starts_s) >= 3 and max(burst.dm for burst in bursts) <= 1000
        assert starts_s[0] > 0 and ends_s[-1] < header.duration_s
        assert (np.diff(starts_s) > 0).all() and (np.diff(ends_s) > 0).all()


@pytest.mark.parametrize("freqs_mhz", [[1400], [1400, 1401], [700, 701, 702, 3000, 3001]], ids=str)
def test_unusual_channel_layouts_get_a_batch(freqs_mhz):
    header = replace(backends.askap(5.0), freqs_mhz=np.array(freqs_mhz, float))
    no_candidates = pd.DataFrame(columns=["time_s", "dm"])
    for seed in range(8):
        rows = match_candidates(inject(header, inject_seed=seed), no_candidates)
        assert (rows.band_fraction > 0).all() and (rows.snr_ideal > 1).all()


def test_a_burst_in_a_gap_gets_no_row():
    header = backends.survey(120.0, tsamp_s=1e-3)
    packed = np.full((header.n_samples, header.sample_bytes), 0x55, np.uint8)
    batch = draw_batch(header, dm_max=100.0)

    def list_indices():
        injected, _ = batch.inject_bursts(InMemoryObservation(header, packed), 0)
        return describe_injections(injected).injection.tolist()

    assert list_indices() == list(range(8))
    packed[60_000:] = 0
    assert list_indices() == list(range(4))
    packed[:] = 0
    assert list_indices() == []


def test_bursts_cover_the_searched_ranges_up_to_saturation():
    header = backends.survey(4200.0)
    bursts = draw_batch(header).bursts
    for name, low, high in (("dm", 25, 4000), ("width_ms", 0.3, 200)):
        values = [getattr(burst, name) for burst in bursts]
        assert min(values) < low and max(values) > high
    assert 0.1 < np.mean([burst.band_mhz is not None for burst in bursts]) < 0.4
    received = [burst.fluence_jy_ms * burst.compute_spectrum(header).mean() for burst in bursts]
    brightness = np.array(received) / compute_nominal_limit_jy_ms(header, 7.0)
    assert brightness.min() < 0.4 and 500 < brightness.max() < 2000


def test_lost_at_names_the_rejecting_stage():
    injected = inject(backends.survey(60.0))
    bursts = injected.bursts

    def event(burst, reason=None, snr=10.0, late_s=0.0):
        row = {"time_s": burst.time_s + late_s, "dm": burst.dm, "snr": snr, "width_ms": 1.0}
        return row | {"probability": 0.9, "accepted": reason is None, "reject_reason": reason}

    events = [
        event(bursts[0]),
        event(bursts[0], "low_dm", snr=50.0),
        event(bursts[1], "classifier"),
        event(bursts[2], late_s=3.0),
        event(bursts[3]) | {"dm": bursts[3].dm + 9000},
    ]
    rows = match_candidates(injected, pd.DataFrame(events))
    assert rows.recovered.tolist() == [True, False, False, False]
    assert rows.lost_at.fillna("").tolist() == ["", "classifier", "search", "search"]
    assert rows.found_snr[0] == 10 and np.isnan(rows.found_snr[2])
    assert rows.time_s[0] == rows.found_time_s[0] == bursts[0].time_s
    assert (match_candidates(injected, pd.DataFrame(events).iloc[:0]).lost_at == "search").all()


@pytest.mark.parametrize("fraction", [-0.1, 5, float("nan")])
@pytest.mark.parametrize("name", ["inject_fraction", "background_fraction"])
def test_a_fraction_out_of_range_is_refused(name, fraction):
    with pytest.raises(ReprocessError, match="between 0 and 1"):
        InjectionSettings(**{name: fraction})
