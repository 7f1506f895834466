"""Tables for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

_COLUMNS_BY_FORMAT = {
    ".1f": "snr best_snr snr_max snr_ideal snr_dm0 dm dm_galactic dm_saliency snr_saliency "
    "snr_saliency_map",
    ".2f": "width_ms dm_err dm_saliency_err separation_arcmin",
    ".3f": "probability hours ra_deg dec_deg gl_deg gb_deg",
    ".4f": "time_s",
    ".8f": "mjd start_mjd",
    ".11f": "toa_mjd toa_topocentric_mjd",
    ".2g": "toa_mjd_err toa_topocentric_mjd_err",
    ".3g": "pos_err_deg flux_jy fluence_jy_ms chance chance_anywhere expected_false_alarms "
    "rank_statistic false_events fluence_limit_jy_ms fluence_err_jy_ms fraction "
    "fraction_lower fraction_upper",
    ".4g": "rate rate_lower rate_upper beam_hours deg2_hours effective_deg2_hours",
}
_FORMATS = {name: spec for spec, names in _COLUMNS_BY_FORMAT.items() for name in names.split()}
_WIDTH_SAMPLE_ROWS = 10_000  # column widths come from these rows, so that the rest can stream


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that header text cannot send commands to the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_table_lines(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """A heading and a line per row, with numbers aligned on the right and null as `-`."""
    rows = iter(rows)
    head = list(islice(rows, _WIDTH_SAMPLE_ROWS))
    layout = []
    for column, name in enumerate(names):
        width = max([len(name), *(len(format_cell(name, row[column])) for row in head)])
        is_text = any(isinstance(row[column], str) for row in head)
        layout.append(f"{'<' if is_text else '>'}{width}")
    for row in chain([names], head, rows):
        cells = (
            format(format_cell(*cell), spec) for *cell, spec in zip(names, row, layout, strict=True)
        )
        yield "  ".join(cells).rstrip()


def print_table(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(*format_table_lines(names, rows), sep="\n")


def format_cell(name: str, value: Any) -> str:
    if isinstance(value, float):
        return format(value, _FORMATS.get(name, ".10g"))
    return "-" if value is None else escape_control_characters(str(value))
