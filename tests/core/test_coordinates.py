import numpy as np
import pytest
from astropy.coordinates import SkyCoord

from reprocess.core import coordinates
from reprocess.core.coordinates import compute_separation_deg, parse_angle_deg


def test_separations_agree_with_astropy():
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform(0, 360, (2, 300)), rng.uniform(-89, 89, (2, 300))
    ra[1, :100], dec[1, :100] = ra[0, :100] + 1e-6, dec[0, :100] - 1e-6
    first, second = SkyCoord(ra, dec, unit="deg")
    actual = compute_separation_deg(ra[0], dec[0], ra[1], dec[1])
    assert actual == pytest.approx(first.separation(second).deg, rel=1e-6)
    assert compute_separation_deg(0, 0, [180, 359], 0) == pytest.approx([180, 1])
    assert np.isnan(compute_separation_deg([None, 1], [1, np.nan], 0, 0)).all()


@pytest.mark.parametrize(
    ("spellings", "hours", "expected"),
    [
        (["-00:30:00", "−0.5", "-.5", "-0:30", "-0.5d"], False, -0.5),
        (["01:30", "22.5", "1.5h", "22d30m"], True, 22.5),
        (["01h18m36s", "01 18 36", "1h18.6m", "01:18:36,"], True, 19.65),
        (["-75d12m18s", "-75 12 18", "−75°12′18″", "-75° 12' 18\""], False, -75.205),
        (["10:30.5", "10:30:30"], False, 10 + 30.5 / 60),
        (["10:29:60.0"], False, 10.5),
    ],
)
def test_equivalent_spellings_of_an_angle(spellings, hours, expected):
    for text in spellings:
        assert parse_angle_deg(text, hours=hours) == pytest.approx(expected)


@pytest.mark.parametrize(
    "text", ["10:75:00", "10:30:61", "10.5:30", "1:2:3:4", "7'", "*", "", "nan"]
)
def test_invalid_angles_are_rejected_in_options_and_headers(text):
    with pytest.raises(ValueError, match="not an angle"):
        parse_angle_deg(text)
    assert coordinates.parse_header_angle(text) is None


def test_header_formats_round_trip():
    for value in np.random.default_rng(0).uniform(-90, 90, 200).tolist():
        assert coordinates.parse_header_angle(
            coordinates.format_sexagesimal(value)
        ) == pytest.approx(value, abs=1e-7)
        digits = coordinates.format_sigproc_angle(value)
        assert coordinates.parse_sigproc_angle(digits) == pytest.approx(value, abs=1e-7)
    assert coordinates.format_sexagesimal(-0.99999, 0) == "-01:00:00"
    assert coordinates.validate_position(coordinates.parse_sigproc_angle(107500.0), 1) == (
        None,
        None,
    )
