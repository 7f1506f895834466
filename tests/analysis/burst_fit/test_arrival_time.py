"""Barycentring and .tim files against PINT, which gets local files and no clock corrections."""

import io
import math
from importlib.resources import files

import numpy as np
import pytest
from astropy.utils import data, iers

from reprocess.analysis.burst_fit.barycentre import SITES, convert_to_barycentre
from reprocess.analysis.burst_fit.tim import format_tim
from reprocess.core.dispersion import DISPERSION_CONSTANT, compute_delay_s
from reprocess.errors import ReprocessError
from reprocess.simulate.backends import survey

pint = pytest.importorskip("pint")
DM, FREQ_MHZ = 1500.0, 1374.0


@pytest.fixture
def read_toas(tmp_path, monkeypatch):
    from pint import solar_system_ephemerides, toa

    # The observatories' clock tables would be downloaded.
    monkeypatch.setattr(toa.TOAs, "apply_clock_corrections", lambda *_, **__: None)
    path = files("skyfield_data") / "data" / "de421.bsp"
    solar_system_ephemerides.load_kernel("de421", path=str(path))

    def read(text):
        (tmp_path / "bursts.tim").write_text(text)
        return toa.get_TOAs(str(tmp_path / "bursts.tim"), ephem="de421", include_bipm=False)

    with data.conf.set_temp("allow_internet", False), iers.conf.set_temp("auto_download", False):
        yield read


def build_row(**columns):
    return {"candidate_id": "C0", "telescope": "Parkes", "toa_freq_mhz": FREQ_MHZ} | columns


@pytest.mark.parametrize("telescope", sorted({site.name for site in SITES.values()}))
def test_barycentring_agrees_with_pint(read_toas, telescope):
    from pint.models import get_model

    rng = np.random.default_rng(list(telescope.encode()))
    ra_hours, dec_deg = rng.integers(24), rng.integers(-80, 80)
    days, times_s = rng.integers(50000, 60500, 6), rng.integers(128, size=6) * 675.0
    rows = [
        build_row(telescope=telescope, toa_topocentric_mjd=mjd, toa_topocentric_mjd_err=1e-9)
        for mjd in days + times_s / 86400
    ]
    toas = read_toas(format_tim(rows, is_topocentric=True))
    pint_dm = DM * DISPERSION_CONSTANT / pint.DMconst.value
    parameters = (
        f"PSR X\nRAJ {ra_hours}:00:00\nDECJ {dec_deg}:00:00\nF0 1\nPEPOCH 55000\nDM {pint_dm}"
    )
    model = get_model(io.StringIO(parameters))
    expected = model.get_barycentric_toas(toas).value
    # A fit at the telescope measures the DM times the Doppler factor.
    measured_dms = DM * FREQ_MHZ / model.barycentric_radio_freq(toas).value
    for day, time_s, dm, expected_mjd in zip(days, times_s, measured_dms, expected, strict=True):
        header = survey(telescope=telescope, start_day=int(day))
        time_s -= compute_delay_s(dm, FREQ_MHZ, math.inf)
        arrival = convert_to_barycentre(header, time_s, (15.0 * ra_hours, float(dec_deg)))
        assert abs(arrival.mjd - expected_mjd) * 86400 < 3e-6


def test_pint_reads_barycentric_times(read_toas):
    row = build_row(toa_mjd=52114.82899123456, toa_mjd_err=2e-9, toa_ra_deg=19.5, toa_dec_deg=-75.2)
    toas = read_toas(format_tim([row]))
    assert list(toas["obs"]) == ["barycenter"]
    assert np.isinf(toas.get_freqs()).all()
    assert abs(toas.table["tdbld"][0] - row["toa_mjd"]) * 86400 < 1e-8
    assert toas.get_errors().value == pytest.approx([172.8])


def test_position_error_bounds_the_effect_of_a_shift():
    header = survey()
    arrival = convert_to_barycentre(header, 0.0, (20.0, 0.0))
    shifts = [
        convert_to_barycentre(header, 0.0, position).mjd - arrival.mjd
        for position in ((20.01, 0.0), (20.0, 0.01))
    ]
    assert 86400 * np.hypot(*shifts) == pytest.approx(0.01 * arrival.error_s_per_deg, rel=0.01)


@pytest.mark.parametrize(
    "fields",
    [{"telescope": "unknown"}, {"start_day": 0}, {"notes": ("the file's times are barycentric",)}],
    ids=str,
)
def test_no_time_is_given_if_the_header_cannot_support_one(fields):
    assert convert_to_barycentre(survey(**fields), 0.0, (20.0, 0.0)) is None


def test_tim_needs_an_arrival_time():
    with pytest.raises(ReprocessError, match="C0 has no toa_mjd"):
        format_tim([build_row(toa_mjd=None)])
