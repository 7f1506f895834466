"""Selection on simulated samples, where every beam is measured whether it has a row or not."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from reprocess.core.coordinates import compute_separation_deg
from reprocess.preprocess.pyramid import Pyramid
from reprocess.selection.cuts import apply_cuts
from reprocess.selection.marginal_sweeps import reassess_low_dm
from reprocess.selection.multibeam import compare_beams
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate

HEADERS = backends.multibeam(backends.survey(3.0))
BURST = Burst(1.0, 400, 4, 0)
ROW = {"time_s": 1.0, "dm": 400.0, "dm_err": 2.0, "snr": 10.0, "snr_dm0": 1.0, "width_ms": 5.5}
ROW |= {"freq_lo_mhz": 1230.0, "freq_hi_mhz": 1518.0, "low_dm": False, "saturated": False}


def select(snr_by_beam, rows, other_bursts=(), headers=HEADERS):
    def open_beam(index):
        snr = snr_by_beam.get(index + 1)
        bursts = [*other_bursts, *([replace(BURST, snr=snr)] if snr else [])]
        return Pyramid(simulate(headers[index], 900 + index, bursts=bursts))

    table = pd.DataFrame([ROW | row for row in rows])
    table = compare_beams(table, headers, 7, open_beam).candidates
    return table.assign(low_dm=reassess_low_dm(table, headers))


def test_a_sweep_under_the_threshold_in_all_other_beams_is_local():
    result = select(dict.fromkeys(range(1, 14), 5) | {4: 7.5}, [{"beam_index": 3, "snr": 7.5}])
    assert result[["multibeam", "n_beams", "n_beams_searched"]].values.tolist() == [[True, 1, 13]]


def test_a_burst_in_one_beam_is_kept_when_a_bright_impulse_crosses_it_in_all():
    result = select({4: 10}, [{"beam_index": 3}], [Burst(1.2, 0, 10, 55)])
    assert not result.multibeam[0] and result.snr_other_beams[0] < 3.5


def test_a_beam_with_no_row_pulls_the_position_towards_itself():
    result = select({1: 20, 2: 6}, [{"beam_index": 0, "snr": 20}]).iloc[0]
    assert result.snr_other_beams == pytest.approx(6, abs=2.5)
    separations = [
        compute_separation_deg(result.event_ra_deg, result.event_dec_deg, h.ra_deg, h.dec_deg)
        for h in HEADERS
    ]
    assert np.argsort(separations)[:2].tolist() == [0, 1]
    assert 60 * separations[0] == pytest.approx(13, abs=60 * result.event_pos_err_deg)


def test_a_beam_that_ended_before_the_event_was_not_searched():
    headers = [*HEADERS[:2], replace(HEADERS[2], n_samples=2048)]
    assert select({1: 10}, [{"beam_index": 0}], headers=headers).n_beams_searched[0] == 2


MARGINAL = {"beam_index": 0, "dm": 10.0, "dm_err": 4.0, "snr_dm0": 9.7, "low_dm": True}


def test_a_marginal_sweep_is_kept_if_it_is_in_one_beam_of_many():
    assert not select({}, [MARGINAL]).low_dm[0]
    assert select({}, [MARGINAL], headers=HEADERS[:3]).low_dm[0]
    assert select({}, [MARGINAL], [Burst(1.0, 10, 5, 6)]).low_dm[0]
    assert select({}, [MARGINAL | {"snr_dm0": 9.99}]).low_dm[0]


@pytest.mark.parametrize(("source_dm", "expected_low_dm"), [(12.0, False), (60.0, True)])
def test_a_marginal_sweep_is_kept_at_the_dm_of_other_pulses(source_dm, expected_low_dm):
    pulses = [{"beam_index": 0, "time_s": time_s, "dm": source_dm} for time_s in (0.3, 2.0)]
    assert select({}, [MARGINAL, *pulses], headers=HEADERS[:1]).low_dm[0] == expected_low_dm


def test_only_a_significant_departure_from_the_plasma_law_is_rejected():
    rows = pd.DataFrame(
        {"dispersion_index": [1, 1, -2.3, np.nan], "dispersion_index_err": [0.4, 2, 0.01, np.nan]}
    )
    result = apply_cuts(rows.assign(low_dm=False, multibeam=False, probability=1.0))
    assert result.reject_reason.fillna("").tolist() == ["dispersion_index", "", "", ""]


def test_a_sweep_across_three_channels_is_no_evidence_of_dispersion():
    rows = [
        {"beam_index": 0, "freq_hi_mhz": 1230.0 + 3 * count, "time_s": count / 3}
        for count in (3, 4)
    ]
    assert select({}, rows, headers=HEADERS[:1]).low_dm.tolist() == [True, False]
