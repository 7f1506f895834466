"""The metadata of one beam's recording."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

MJD_ZERO = datetime(1858, 11, 17)
SECONDS_PER_DAY = 86400
SIMULATED_SOURCE = "SIMULATED"  # the source name of wholly simulated data


@dataclass(frozen=True, eq=False)
class Header:
    """Format-independent metadata. Each `_from` field is "format", "data" or "user"."""

    freqs_mhz: np.ndarray  # channel centres, float64, in stored order
    channel_width_mhz: float  # positive
    tsamp_s: float
    n_samples: int  # dropped rows count, so that sample i starts at i * tsamp_s
    nbits: int  # 1, 2, 4, 8 or 16 for integers; 32 for floats
    npol: int = 1
    intensity_pols: tuple[int, ...] = (0,)  # the polarisations whose sum is total intensity
    signed: bool = False
    msb_first: bool = True  # whether a byte's first channel is in its highest bits
    start_day: int = 0  # MJD, UTC; separate from start_s, to keep microsecond precision
    start_s: float = 0.0
    beam: int | None = None
    ra_deg: float | None = None  # J2000; in a scan, the position at the start
    dec_deg: float | None = None
    telescope: str = ""
    backend: str = ""
    receiver: str = ""
    source: str = ""
    is_simulated: bool = False  # simulated, or a copy with injected bursts
    notes: tuple[str, ...] = ()  # warnings for the user, such as "truncated"
    bit_order_from: str = "format"  # what decided `msb_first`
    signed_from: str = "format"  # what decided `signed`
    polarisations_from: str = "format"  # what decided `intensity_pols`
    # The DM removed coherently within each channel (CHAN_DM); None if the header has none.
    channel_dm: float | None = None
    # The DM at which the file's channels were aligned (refdm). Reading restores the delays.
    reference_dm: float = 0.0
    # Rows of (seconds after 0h on start_day, ra_deg, dec_deg); empty unless the beam moves.
    scan_positions: tuple[tuple[float, float, float], ...] = ()
    fingerprint: str = ""  # of the file that was read; see formats/fingerprint.py

    @property
    def nchan(self) -> int:
        return len(self.freqs_mhz)

    @property
    def ref_freq_mhz(self) -> float:
        return float(self.freqs_mhz.max())

    @property
    def duration_s(self) -> float:
        return self.n_samples * self.tsamp_s

    @property
    def start_mjd(self) -> float:
        return self.start_day + self.start_s / SECONDS_PER_DAY

    @property
    def start_utc(self) -> datetime:
        return MJD_ZERO + timedelta(self.start_day, self.start_s)

    @property
    def bit_order(self) -> str:
        """`msb` or `lsb`; empty if nbits is 8 or more."""
        return "" if self.nbits >= 8 else "msb" if self.msb_first else "lsb"

    @property
    def polarisations(self) -> str:
        """`aabb` if two products are summed, `iquv` if the first is used; empty if npol is 1."""
        return "" if self.npol == 1 else "aabb" if len(self.intensity_pols) == 2 else "iquv"

    @property
    def sample_bits(self) -> int:
        return self.nchan * self.npol * self.nbits

    @property
    def sample_bytes(self) -> int:
        """Bytes per time sample in a `Block`."""
        return -(-self.sample_bits // 8)

    def get_position(self, time_s: float) -> tuple[float | None, float | None]:
        """The beam's J2000 (ra_deg, dec_deg) at `time_s` after the start."""
        if not self.scan_positions:
            return self.ra_deg, self.dec_deg
        times_s, ra_deg, dec_deg = np.array(self.scan_positions).T
        time_s += self.start_s
        return (
            float(np.interp(time_s, times_s, np.unwrap(ra_deg, period=360)) % 360),
            float(np.interp(time_s, times_s, dec_deg)),
        )

    def seconds_after(self, other: "Header") -> float:
        """This recording's start time minus that of `other`."""
        return (self.start_day - other.start_day) * SECONDS_PER_DAY + self.start_s - other.start_s

    def check_range(self, start: int, count: int) -> None:
        """Raise IndexError unless samples `start` to `start + count` exist."""
        if not 0 <= start <= start + count <= self.n_samples:
            raise IndexError(f"samples {start} to {start + count} of {self.n_samples}")
