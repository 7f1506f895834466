"""Angular separations, and the parsing and formatting of angles."""

import math
import re

import numpy as np
from numpy.typing import ArrayLike

DEGREES_PER_HOUR = 15

# One to three fields, of which only the last may have a fraction.
_ANGLE = re.compile(
    r"""(?x) (?P<sign>[+-]?)
    (?: (?P<whole>\d+) [: hd°]+ (?: (?P<minutes>\d+) [: m'′]+ )? )?
    (?P<last>\d+(?:\.\d*)?|\.\d+) (?P<unit>[hd°m'′s"″]?)"""
)
_UNITS_BY_FIELD = ("hd°", "m'′", 's"″')


def compute_separation_deg(
    ra1_deg: ArrayLike, dec1_deg: ArrayLike, ra2_deg: ArrayLike, dec2_deg: ArrayLike
) -> np.ndarray:
    """The great-circle angle between positions. Broadcasts; NaN for a NaN or None coordinate."""
    difference = to_unit_vectors(ra1_deg, dec1_deg) - to_unit_vectors(ra2_deg, dec2_deg)
    half_chord = np.linalg.norm(difference, axis=-1) / 2
    return np.degrees(2 * np.arcsin(np.minimum(half_chord, 1)))


def to_unit_vectors(ra_deg: ArrayLike, dec_deg: ArrayLike) -> np.ndarray:
    """Cartesian unit vectors, along a new last axis of length 3."""
    ra, dec = np.radians(np.broadcast_arrays(np.asarray(ra_deg, float), np.asarray(dec_deg, float)))
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], axis=-1)


def parse_angle_deg(text: str, *, hours: bool = False) -> float:
    """Degrees from decimal degrees or sexagesimal text. Raises ValueError for other text.

    With `hours`, sexagesimal text that has no unit letter is in hours. `10:30.5` is 10° 30.5′;
    `10:75:00` and `10.5:30` are errors.
    """
    value, field_count = parse_sexagesimal(text)
    is_hours = "h" in text or (hours and field_count > 1 and not set(text) & set("d°"))
    return value * DEGREES_PER_HOUR if is_hours else value


def parse_sexagesimal(text: str) -> tuple[float, int]:
    """The value in the unit of the first field, and the number of fields, from 1 to 3."""
    # A position copied from a paper has a Unicode minus sign.
    if match := _ANGLE.fullmatch(text.strip(" ,").replace("−", "-")):
        fields = [float(field) for field in match.group("whole", "minutes", "last") if field]
        value = _sum_fields(*fields)
        if match["unit"] in _UNITS_BY_FIELD[len(fields) - 1] and not math.isnan(value):
            return (-value if match["sign"] == "-" else value), len(fields)
    raise ValueError(f"{text!r} is not an angle: use decimal degrees or a form such as 01:18:06")


def _sum_fields(whole: float, minutes: float = 0, seconds: float = 0) -> float:
    """NaN if minutes or seconds exceed 60. Exactly 60 is valid: some writers round up to it."""
    return whole + minutes / 60 + seconds / 3600 if max(minutes, seconds) <= 60 else math.nan


def parse_header_angle(text: str) -> float | None:
    """A header's '-00:30:00' as -0.5. None for other text, such as a decimal of unknown unit."""
    try:
        value, field_count = parse_sexagesimal(text)
    except ValueError:
        return None
    return value if field_count > 1 else None


def format_sexagesimal(value: float, decimals: int = 4) -> str:
    """-0.5 as '-00:30:00.0000', with the seconds rounded to `decimals` places."""
    scale = 10**decimals
    minutes, ticks = divmod(round(abs(value) * 3600 * scale), 60 * scale)
    seconds = f"{ticks / scale:0{3 + decimals if decimals else 2}.{decimals}f}"
    return f"{'-' * (value < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds}"


def parse_sigproc_angle(number: float) -> float:
    """SIGPROC's ddmmss.s: -3000.0 as -0.5. NaN if the minutes or seconds exceed 60."""
    whole, rest = divmod(round(abs(number), 6), 10_000)
    return math.copysign(_sum_fields(whole, *divmod(rest, 100)), number)


def format_sigproc_angle(value: float) -> float:
    return float(format_sexagesimal(value).replace(":", ""))


def validate_position(
    ra_hours: float | None, dec_deg: float | None
) -> tuple[float | None, float | None]:
    """(ra_deg, dec_deg); None for both if either is out of range, or both were left at zero."""
    if ra_hours is None or dec_deg is None or ra_hours == dec_deg == 0:
        return None, None
    if not (0 <= ra_hours <= 24 and abs(dec_deg) <= 90):
        return None, None
    return ra_hours * DEGREES_PER_HOUR % 360, dec_deg
