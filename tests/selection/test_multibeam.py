"""Selection from candidate lists alone, where a beam with no row gives an upper limit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from reprocess.selection.geometry import build_layout
from reprocess.selection.multibeam import compare_beams
from reprocess.simulate import backends

POSITIONED = backends.multibeam(backends.survey())
NUMBERED = [replace(header, ra_deg=20.0, dec_deg=-60.0) for header in POSITIONED]
ANONYMOUS = [replace(header, beam=None, ra_deg=None, dec_deg=None) for header in POSITIONED]
geometries = pytest.mark.parametrize("beams", [POSITIONED, NUMBERED], ids=["positions", "numbers"])


def make_rows(snrs, time_s=100.0, dm=400.0, width_ms=5.0, band=(1230.0, 1518.0)):
    """A row in each beam that `snrs` names."""
    columns = {"time_s": time_s, "dm": dm, "width_ms": width_ms, "snr": list(snrs.values())}
    columns |= {"freq_lo_mhz": band[0], "freq_hi_mhz": band[1], "snr_dm0": 0.0}
    columns |= {"low_dm": False, "saturated": False}
    return pd.DataFrame(columns | {"beam_index": [beam - 1 for beam in snrs]})


def select(rows, beams):
    return compare_beams(rows, beams, snr_min=7).candidates


def find_neighbours(beams):
    return build_layout(beams).find_neighbours()


def concatenate(*frames):
    return pd.concat(frames, ignore_index=True)


def light_all_beams(snr):
    return dict.fromkeys(range(1, 14), snr)


def make_storm(rng, per_beam, duration_s):
    n = 13 * per_beam
    frame = make_rows({1: 7}).iloc[np.zeros(n, int)]
    return frame.assign(
        time_s=rng.uniform(0, duration_s, n),
        dm=rng.uniform(0, 1000, n),
        width_ms=np.exp(rng.uniform(0, 3.5, n)),
        snr=rng.uniform(7, 15, n),
        beam_index=rng.integers(0, 13, n),
    )


@geometries
def test_the_receivers_neighbours(beams):
    def neighbours(beam):
        return set(np.flatnonzero(find_neighbours(beams)[beam - 1]) + 1) - {beam}

    assert neighbours(1) == {2, 3, 4, 5, 6, 7}
    assert neighbours(3) == {1, 2, 4, 9, 10}
    assert neighbours(13) == {6, 7}


def test_positions_overrule_numbers():
    swapped = [replace(header, beam=14 - header.beam) for header in POSITIONED]
    assert (find_neighbours(swapped) == find_neighbours(POSITIONED)).all()


def test_two_far_beams_alone_do_not_adjoin():
    assert not find_neighbours([POSITIONED[1], POSITIONED[4]])[0, 1]


def test_a_grid_across_zero_hours_on_another_telescope():
    askap = backends.askap()
    grid = [replace(askap, ra_deg=ra % 360, dec_deg=d) for ra in (-0.9, 0, 0.9) for d in (0, 0.9)]
    assert find_neighbours(grid)[0].tolist() == [True, True, True, True, False, False]


@geometries
@pytest.mark.parametrize("lit", [[5], [1, 4], [6, 7, 13], [6, 7, 12, 13], [1, 2, 3, 9]])
def test_up_to_four_adjoining_beams_are_one_accepted_event(beams, lit):
    result = select(make_rows({beam: 20 - k for k, beam in enumerate(lit)}), beams)
    assert not result.multibeam.any()
    assert result.event.nunique() == 1
    assert (result.n_beams == len(lit)).all()
    assert result.is_primary.tolist() == [True] + [False] * (len(lit) - 1)


@pytest.mark.parametrize("searched", [(1, 4), (6, 13), (6, 7, 13)])
def test_a_source_between_the_only_beams_searched_is_accepted(searched):
    rows = make_rows({index + 1: 18 - index for index in range(len(searched))})
    assert not select(rows, [POSITIONED[beam - 1] for beam in searched]).multibeam.any()


@geometries
@pytest.mark.parametrize("lit", [[2, 5], [8, 9, 10], range(1, 14)])
def test_beams_that_do_not_adjoin_or_too_many_are_interference(beams, lit):
    # Bright, since a beam with no row says only that its S/N was under 7.
    assert select(make_rows(dict.fromkeys(lit, 40)), beams).multibeam.all()


def test_a_peryton_is_rejected_with_its_spare_rows():
    rng = np.random.default_rng(0)
    peryton = make_rows(light_all_beams(20), width_ms=30).assign(
        snr=rng.uniform(10, 30, 13), dm=rng.normal(380, 10, 13), time_s=rng.normal(100, 0.005, 13)
    )
    spare = make_rows({4: 9}, time_s=100.01, dm=380, width_ms=15, band=(1400, 1470))
    result = select(concatenate(peryton, spare), POSITIONED)
    assert result.multibeam.all()
    assert result.n_beams.tolist() == [13] * 13 + [1]


def test_a_very_bright_source_seen_weakly_everywhere_is_accepted():
    result = select(make_rows(light_all_beams(9) | {6: 120, 13: 50}), POSITIONED)
    assert not result.multibeam.any()
    assert (result.n_beams == 13).all()


@pytest.mark.parametrize(
    "other",
    [
        {"dm": 0, "time_s": 100.0},  # at the top of the burst's sweep
        {"dm": 0, "time_s": 100.187},  # across its middle
        {"width_ms": 200},
        {"time_s": 100.05},
    ],
)
def test_interference_that_only_crosses_a_burst_leaves_it_alone(other):
    result = select(
        concatenate(make_rows({3: 12}), make_rows(light_all_beams(40), **other)), POSITIONED
    )
    assert result.multibeam.tolist() == [False] + [True] * 13
    assert result.n_beams[0] == 1


def test_a_burst_just_before_a_peryton_is_kept():
    peryton = make_rows(light_all_beams(20), time_s=100.1, dm=380, width_ms=30)
    result = select(concatenate(make_rows({3: 12}, dm=450, width_ms=10), peryton), POSITIONED)
    assert result.multibeam.tolist() == [False] + [True] * 13


def test_a_storm_kills_few_bursts_by_chance_and_hides_no_peryton():
    rng = np.random.default_rng(1)
    bursts = [make_rows({3: 12}, time_s=t, width_ms=10) for t in range(1, 101)]
    peryton = make_rows(light_all_beams(25), time_s=50.5, width_ms=30)
    result = select(concatenate(*bursts, peryton, make_storm(rng, 5000, 102)), POSITIONED)
    assert result.multibeam[:100].sum() <= 3
    assert result.multibeam[100:113].all()


def test_events_are_well_formed_whatever_the_order_of_rows():
    rng = np.random.default_rng(2)
    frame = make_storm(rng, 30, 0.1).reset_index(drop=True)
    result = select(frame, POSITIONED)
    events = result.groupby("event")
    assert result.n_beams.max() > 2
    assert (events.is_primary.sum() == 1).all()
    assert (events.beam_index.nunique() == events.n_beams.first()).all()
    assert (events.multibeam.nunique() == 1).all()
    assert result.is_primary[events.snr.idxmax()].all()
    shuffled = select(frame.sample(frac=1, random_state=3), POSITIONED)
    pd.testing.assert_frame_equal(shuffled.sort_index(), result)


def test_beams_that_start_late_are_put_on_one_clock():
    beams = [
        POSITIONED[1],
        replace(POSITIONED[4], start_day=POSITIONED[4].start_day - 1, start_s=86400.4),
    ]
    result = select(concatenate(make_rows({1: 10}), make_rows({2: 10}, time_s=99.6)), beams)
    assert result.n_beams.tolist() == [2, 2]


def test_one_beam_or_no_rows():
    result = select(
        concatenate(make_rows({1: 10}), make_rows({1: 9}, time_s=100.001)), ANONYMOUS[:1]
    )
    assert result.event.tolist() == [0, 1]
    assert result.is_primary.all() and not result.multibeam.any()
    assert {"event", "n_beams"} < set(select(make_rows({}), POSITIONED).columns)
    assert compare_beams(make_rows({}), POSITIONED, 7).beam_snr.shape == (0, 13)


def test_with_no_geometry_only_the_count_decides():
    assert not select(make_rows({2: 10, 5: 10, 11: 10}), ANONYMOUS).multibeam.any()
    assert select(make_rows(light_all_beams(10)), ANONYMOUS).multibeam.all()


def test_beam_snr_puts_the_own_beam_first_and_sorts_the_rest():
    seen = compare_beams(make_rows({6: 38, 7: 15, 13: 24, 2: 8}), POSITIONED, 7).beam_snr
    assert seen[0].tolist() == [38, 24, 15, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0]
    assert seen[3].tolist() == [8, 15, 0, 0, 0, 0, 0, 38, 24, 0, 0, 0, 0]
    assert (
        compare_beams(make_rows(light_all_beams(9)), ANONYMOUS, 7).beam_snr.tolist()
        == [[9] * 13] * 13
    )


def select_heimdall_rows(path, tsamp_s):
    snr, _, time_s, log2_width, _, dm, *_, beam = np.loadtxt(path).T
    frame = make_rows({1: 7}).iloc[np.zeros(len(snr), int)].reset_index(drop=True)
    width_ms = 2**log2_width * tsamp_s * 1e3
    frame = frame.assign(snr=snr, time_s=time_s, dm=dm, width_ms=width_ms, beam_index=beam - 1)
    return select(frame, [replace(header, tsamp_s=tsamp_s) for header in NUMBERED])


def test_the_lorimer_burst_is_kept_in_three_beams(real_data):
    result = select_heimdall_rows(real_data / "parkes-13beam/FRB010724.cand", 1e-3)
    burst = result[result.event == result.event[result.snr.idxmax()]]
    assert set(burst.beam_index + 1) == {6, 7, 13}
    assert burst.time_s.to_numpy() == pytest.approx(1726.7, abs=0.02)
    assert not burst.multibeam.any()
    storm = result[result.time_s.between(8082.4, 8083) & (result.snr > 7)]
    assert len(storm) == 35 and storm.multibeam.sum() >= 28


def test_frb_010621_is_kept_in_one_beam(real_data):
    result = select_heimdall_rows(real_data / "parkes-13beam/FRB010621.cand", 250e-6)
    burst = result.loc[result.snr.idxmax()]
    assert (burst.beam_index + 1, burst.n_beams, burst.multibeam) == (10, 1, False)
    assert burst.time_s == pytest.approx(279.3, abs=0.01)
