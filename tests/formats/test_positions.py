import numpy as np
import pytest
from astropy.coordinates import FK4, FK5, BarycentricMeanEcliptic, SkyCoord

from reprocess.core.coordinates import compute_separation_deg
from reprocess.formats.files import is_continuation, open_observation
from reprocess.formats.memory import JoinedObservation, ObservationSlice
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.formats.zarr_store.store import convert_to_store
from tests.formats.literal import build_psrfits, make_noise_rows
from tests.formats.reading import parse_header

ROWS = make_noise_rows(10, 8000)  # one second each
CENTRES_S = np.arange(10) + 0.5
ARCSEC_DEG = 1 / 3600
COORDINATES = {"RA": "*", "DEC": "*", "STT_CRD1": "22.5", "STT_CRD2": -40.25}
SEXAGESIMAL = {"RA": "01:30:00", "DEC": "-40:15:00"}


@pytest.mark.parametrize(
    ("cards", "frame"),
    [
        (COORDINATES | {"COORD_MD": "GAL"}, "galactic"),
        (COORDINATES | {"COORD_MD": "Galactic", "RA": "00:00:00", "DEC": "00:00:00"}, "galactic"),
        (COORDINATES | {"COORD_MD": "ECLIP"}, BarycentricMeanEcliptic()),
        (COORDINATES | {"COORD_MD": "J2000", "STT_CRD1": "01:30:00"}, FK5()),
        (COORDINATES | {"COORD_MD": "B1950"}, FK4()),
        (SEXAGESIMAL | {"COORD_MD": "GAL", "STT_CRD1": "1.0", "STT_CRD2": "2.0"}, FK5()),
        (SEXAGESIMAL | {"EQUINOX": 1950.0}, FK4()),
        (SEXAGESIMAL | {"EQUINOX": "B1950"}, FK4()),
        (SEXAGESIMAL | {"EQUINOX": 2015.5}, FK5(equinox="J2015.5")),
        (SEXAGESIMAL | {"EQUINOX": 0}, FK5()),
    ],
)
def test_coordinates_are_converted_to_j2000(cards, frame):
    header = parse_header(build_psrfits(ROWS, primary=cards))
    expected = SkyCoord(22.5, -40.25, unit="deg", frame=frame).fk5.transform_to(FK5(), False)
    position = (header.ra_deg, header.dec_deg, expected.ra.deg, expected.dec.deg)
    assert compute_separation_deg(*position) < 0.5 * ARCSEC_DEG


def test_horizontal_coordinates_give_no_position():
    assert (
        parse_header(build_psrfits(ROWS, primary=COORDINATES | {"COORD_MD": "AZEL"})).ra_deg is None
    )


def get_true_position(time_s):
    return (359.5 + 0.1 * time_s) % 360, -30 + 0.05 * time_s  # crosses 0h at 5 s


def make_scan(rows=slice(None), **options):
    ra_deg, dec_deg = get_true_position(CENTRES_S[rows])
    return build_psrfits(ROWS[rows], RA_SUB=ra_deg, DEC_SUB=dec_deg, **options)


def test_scan_position_follows_time(save_file, tmp_path):
    kept = [0, 1, 2, 5, 6, 7, 8, 9]
    ra_deg, dec_deg = get_true_position(CENTRES_S[kept])
    data = build_psrfits(ROWS[:8], RA_SUB=ra_deg, DEC_SUB=dec_deg, OFFS_SUB=CENTRES_S[kept])
    scan = open_observation(path := save_file(data))
    convert_to_store(path, tmp_path / "store")
    write_psrfits(tmp_path / "copy.sf", scan, 1000)
    copies = [open_observation(tmp_path / name).header for name in ("store", "copy.sf")]
    for header in (scan.header, parse_header(data), *copies):
        for time_s in (0, 3.7, 4.9, 5.1, 10):
            assert header.get_position(time_s) == pytest.approx(get_true_position(time_s))
    assert ObservationSlice(scan, 6000, 100).header.get_position(0) == pytest.approx(
        get_true_position(6)
    )


def test_split_scan_is_joined(open_bytes):
    first = open_bytes(make_scan(slice(4)), "a")
    second = open_bytes(make_scan(slice(4, 10), subint={"NSUBOFFS": 4}), "b")
    assert is_continuation(first.header, second.header)
    assert JoinedObservation([first, second]).header.get_position(8.2) == pytest.approx(
        get_true_position(8.2)
    )


@pytest.mark.parametrize("ra_deg", [0.0, np.nan, 1e30, 10 + 0.001 * CENTRES_S])
def test_unset_or_static_rows_keep_the_header_position(open_bytes, ra_deg):
    columns = dict.fromkeys(("RA_SUB", "DEC_SUB"), np.broadcast_to(ra_deg, 10))
    header = open_bytes(build_psrfits(ROWS, primary=SEXAGESIMAL, **columns)).header
    assert (header.get_position(5), header.scan_positions) == ((22.5, -40.25), ())
