"""The settings of the search."""

from dataclasses import dataclass

from reprocess.core.settings import check_range, declare_option
from reprocess.search.zap_list import parse_zap_list


@dataclass(frozen=True)
class SearchSettings:
    dm_max: float = declare_option(5000.0, "highest DM searched, in pc/cm³")
    width_max_ms: float = declare_option(250.0, "widest pulse searched")
    snr_min: float = declare_option(7.0, "lowest S/N that gets a row; 6 or more")
    subbands: bool = declare_option(True, "also search halves and quarters of the band")
    zap_mhz: tuple[tuple[float, float], ...] = declare_option(
        (),
        "frequencies to leave out, such as 1500-1503,1420.4, or @FILE with one a line",
        parse=parse_zap_list,
    )

    def __post_init__(self) -> None:
        check_range(self, dm_max=(1, 20_000), width_max_ms=(0.01, 2000), snr_min=(6, 1000))
