import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord

from reprocess.crossmatch.annotate import annotate_candidates
from reprocess.crossmatch.galactic_dm import dm_galactic
from tests.crossmatch.made_up import parkes, pulses


@pytest.mark.parametrize(
    ("gl_deg", "gb_deg", "ne2001"),
    [(300.653, -41.805, 44.6), (356.641, -20.021, 110.2), (25.433, -4.004, 533), (330, 0.1, 1345)],
)
def test_galactic_dm_is_that_of_ne2001(gl_deg, gb_deg, ne2001):
    assert dm_galactic(gl_deg, gb_deg) == pytest.approx(ne2001, rel=0.05)


def test_the_grid_is_continuous_and_complete():
    gb_deg = np.linspace(-90, 90, 181)
    assert dm_galactic(-1e-9, gb_deg) == pytest.approx(dm_galactic(360, gb_deg))
    assert np.ptp(dm_galactic(np.arange(360), 90)) < 1
    assert dm_galactic(np.arange(360)[:, None], gb_deg).min() > 10
    assert np.isnan(dm_galactic([np.nan, 0], [0, np.nan])).all()


def test_the_lorimer_burst():
    position = SkyCoord("01h18m06s -75d12m18s")
    candidates = pulses(dm=[375, 375, 100], mjd=[52114.826408, 52114.8274, 52114.826408])
    rows = annotate_candidates(candidates, parkes(position.ra.deg, position.dec.deg, beam=6))
    assert (rows.gl_deg[0], rows.gb_deg[0]) == pytest.approx((300.653, -41.805), abs=1e-3)
    assert rows.dm_galactic[0] == pytest.approx(44.6, rel=0.03)
    assert rows.pos_err_deg[0] == pytest.approx(14.1 / 2 / 60)
    assert rows.known_source.fillna("").tolist() == ["FRB 010724", "", ""]


@pytest.mark.parametrize(("beam", "gain"), [(1, 0.735), (7, 0.690), (8, 0.581)])
def test_the_radiometer_equation(beam, gain):
    temperature_k = 28  # at high Galactic latitude
    row = annotate_candidates(pulses(snr=[10], width_ms=5), parkes(beam=beam)).iloc[0]
    assert row.flux_jy == pytest.approx(
        10 * 1.2533 * temperature_k / gain / (2 * 288e6 * 5e-3) ** 0.5, 0.01
    )


def test_a_scan_gives_each_candidate_its_own_position():
    header = parkes(266.4, -29.0, scan_positions=((0, 266.4, -29.0), (100, 286.4, -29.0)))
    rows = annotate_candidates(pulses(time_s=[0.0, 50.0]), header)
    assert rows.ra_deg.tolist() == pytest.approx([266.4, 276.4])
    assert rows.gb_deg[1] == pytest.approx(SkyCoord(276.4, -29, unit="deg").galactic.b.deg, 1e-4)
    assert rows.dm_galactic[0] > 3 * rows.dm_galactic[1]


def test_unknown_values_are_null():
    other = annotate_candidates(pulses(dm=[50]), parkes(receiver="H-OH")).iloc[0]
    assert pd.isna(other.flux_jy)
    assert other.pos_err_deg == pytest.approx(7 / 60, rel=0.02)
    unlocated = annotate_candidates(pulses(dm=[50]), parkes(None, None, telescope="")).iloc[0]
    assert unlocated[["ra_deg", "gl_deg", "pos_err_deg", "dm_galactic", "flux_jy"]].isna().all()
    assert "known_source" in annotate_candidates(pulses(dm=[]), parkes())
