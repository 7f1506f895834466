"""Arrival times in the Tempo2 format, which PINT reads too."""

from collections.abc import Iterable, Mapping
from typing import Any

from reprocess.analysis.burst_fit.barycentre import EPHEMERIS, get_site
from reprocess.core.header import SECONDS_PER_DAY
from reprocess.errors import ReprocessError

BARYCENTRE_SITE = "@"
INFINITE_FREQUENCY_MHZ = 0.0


def format_tim(rows: Iterable[Mapping[str, Any]], is_topocentric: bool = False) -> str:
    """The text of a .tim file, for rows of `burst_fits`."""
    lines = ["FORMAT 1"]
    if not is_topocentric:
        lines.append(f"# TDB at the barycentre of {EPHEMERIS}, for the position in -ra and -dec")
    for row in rows:
        # The prefix keeps a reader from taking an ID for a comment or a command.
        name, site = f"burst-{row['candidate_id']}", get_site(row["telescope"])
        column = "toa_topocentric_mjd" if is_topocentric else "toa_mjd"
        if row[column] is None or not site:
            raise ReprocessError(f"{row['candidate_id']} has no {column} at a known telescope")
        time = f"{row[column]:.13f} {1e6 * SECONDS_PER_DAY * row[f'{column}_err']:.3f}"
        if is_topocentric:
            lines.append(f"{name} {row['toa_freq_mhz']:.6f} {time} {site.name}")
        else:
            position = f"-ra {row['toa_ra_deg']:.8f} -dec {row['toa_dec_deg']:+.8f}"
            lines.append(f"{name} {INFINITE_FREQUENCY_MHZ} {time} {BARYCENTRE_SITE} {position}")
    return "\n".join(lines) + "\n"
