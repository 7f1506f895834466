"""Parse `--zap-mhz`. An entry with two possible meanings is an error that names the entry."""

import itertools
import re
import reprlib
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NoReturn

from reprocess.core.settings_parser import read_setting_list
from reprocess.errors import ReprocessError

type FrequencyRange = tuple[float, float]

# An entry with no unit must be plausible in MHz: a lower value is in GHz or a width, a higher one
# is in kHz or Hz, and a wider range than any receiver's band has a digit too many or too few.
MIN_MHZ, MAX_MHZ = 10, 100_000
MAX_RANGE_RATIO = 8
MAX_UNORDERED_RATIO = 2  # for `1503-1500` and `1500 1503`; `1420 20` is a centre and a width
UNIT_EXPONENTS = {"hz": -6, "khz": -3, "mhz": 0, "ghz": 3}

_NUMBER = r"((?:0|[1-9]\d{0,11})(?:\.\d*)?(?:e\+?\d\d?)?)(?: ?([kmg]?hz))?"
_ENTRY = re.compile(rf"{_NUMBER}(?:( ?(?:[-‐‑–—−:]|to) ?| ){_NUMBER})?")


def parse_zap_list(value: Any) -> tuple[FrequencyRange, ...]:
    """Sorted (low, high) in MHz, from text, @FILE, numbers, pairs, or a list of those."""
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(sorted({entry for item in items for entry in _parse_item(item)}))


def format_zap_list(ranges: tuple[FrequencyRange, ...]) -> str:
    return ", ".join("-".join(f"{mhz:.12g}" for mhz in sorted({*ends})) for ends in ranges)


def _parse_item(item: Any) -> Iterator[FrequencyRange]:
    if isinstance(item, list | tuple):
        yield _parse_entry("-".join(map(str, item)))
    elif (text := str(item)).startswith("@"):
        for line in read_setting_list("zap_mhz", text):
            if re.fullmatch(r"[\d.]+\s*[,;]\s*[\d.]+[\s,;]*", line):
                _reject(line, "could be a range; write LOW-HIGH, or one frequency a line")
            yield from (_parse_entry(entry, has_columns=True) for entry in _split_entries(line))
    else:
        yield from map(_parse_entry, _split_entries(text))


def _split_entries(text: str) -> list[str]:
    for left, right in itertools.pairwise(text.split(",")):
        integer, fraction = re.search(r"(?<![\d.])\d+$", left), re.match(r"\d++(?!\.)", right)
        are_ranges = "-" in left and "-" in right
        if integer and fraction and len(fraction[0]) < len(integer[0]) and not are_ranges:
            advice = "write a decimal point, or a space after the comma between two entries"
            _reject(f"{left},{right}", f"could have a decimal comma; {advice}")
    return [entry for entry in re.split("[,;\n]", text) if entry.strip()]


def _parse_entry(entry: str, has_columns: bool = False) -> FrequencyRange:
    """`has_columns` allows `LOW HIGH`, in a file, where each line is one entry."""
    entry = " ".join(entry.split())
    if not (match := _ENTRY.fullmatch(entry.lower())):
        _reject(entry, "is no frequency or range in MHz, such as 1420.4 or 1500-1503")
    first, first_unit, separator, last, last_unit = match.groups()
    first_mhz = _convert_to_mhz(first, first_unit or last_unit)
    last_mhz = _convert_to_mhz(last or first, last_unit or first_unit)
    low, high = sorted((first_mhz, last_mhz))
    is_ordered = separator != " " and first_mhz <= last_mhz
    if separator == " " and not has_columns:
        _reject(entry, "could be a range or two frequencies; write a hyphen or a comma")
    if not is_ordered and high > MAX_UNORDERED_RATIO * low:
        _reject(entry, "is ambiguous; write both ends of the range in full, such as 1500-1503")
    if not (first_unit or last_unit):
        if low < MIN_MHZ or high > MAX_MHZ:
            _reject(entry, f"is not within {MIN_MHZ}-{MAX_MHZ} MHz; add its unit, as in 1.42GHz")
        if high > MAX_RANGE_RATIO * low:
            _reject(entry, "is wider than any receiver's band; add the unit MHz to confirm it")
    return low, high


def _convert_to_mhz(number: str, unit: str | None) -> float:
    return float(Decimal(number).scaleb(UNIT_EXPONENTS[unit or "mhz"]))  # 1.4204 GHz is 1420.4


def _reject(entry: str, reason: str) -> NoReturn:
    raise ReprocessError(f"zap_mhz: {reprlib.Repr(maxstring=80).repr(entry)} {reason}")
