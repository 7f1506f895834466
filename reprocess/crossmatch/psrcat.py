"""Find, download and read the ATNF Pulsar Catalogue (Manchester et al. 2005)."""

import logging
import math
import os
import re
import tarfile
import tempfile
import zlib
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path, PurePosixPath

import erfa
import numpy as np

from reprocess.core.atomic import write_atomically
from reprocess.core.coordinates import DEGREES_PER_HOUR, parse_sexagesimal
from reprocess.core.redaction import redact
from reprocess.core.settings_parser import expand_home
from reprocess.crossmatch.settings import SkySettings
from reprocess.errors import ReprocessError

log = logging.getLogger(__name__)

SIZE_LIMIT_BYTES = 200 * 10**6  # far above the size of any release
DOWNLOAD_TIMEOUT_S = 60
FLUX_REFERENCE_MHZ = 1400
SPECTRAL_INDEX = -1.6  # the mean of the pulsar population
ORBITAL_DOPPLER = 1e-3  # v/c of a fast binary

# Unknown optional values are 0.
PULSAR = np.dtype(
    [
        ("name", "U20"),
        *((key, "f8") for key in ("ra_deg", "dec_deg", "pos_err_deg", "dm", "dm_err")),
        ("fluence_jy_ms", "f8"),  # of the mean pulse, at FLUX_REFERENCE_MHZ
        *((key, "f8") for key in ("width_ms", "period_s", "period_derivative", "epoch_mjd")),
        ("period_fractional_err", "f8"),  # including the Doppler shift of its orbit
    ]
)

type Record = dict[str, list[str]]  # key: its value, then an optional uncertainty and reference


@dataclass(frozen=True, eq=False)
class Psrcat:
    version: str
    pulsars: np.ndarray  # of PULSAR
    n_without_dm: int  # detected only at other wavelengths
    n_invalid: int


def find_psrcat(settings: SkySettings) -> Psrcat | None:
    """Load the catalogue that `settings` selects, if any. Logs one line, so call it once a run."""
    cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "reprocess/psrcat.db")
    name = settings.psrcat or os.environ.get("PSRCAT_FILE", "")
    if name == "download" and not cached.exists():
        _download_psrcat(settings.psrcat_url, cached)
    if not name and not cached.exists():
        log.info("Pulsars are not being named: give --psrcat FILE or --psrcat download")
        return None
    psrcat = read_psrcat(cached if name in ("", "download") else expand_home(Path(name)))
    log.info(
        "ATNF Pulsar Catalogue %s: %d pulsars; skipped %d with no DM and %d invalid records",
        *(psrcat.version, len(psrcat.pulsars), psrcat.n_without_dm, psrcat.n_invalid),
    )
    return psrcat


def read_psrcat(path: Path) -> Psrcat:
    try:
        with path.open("rb") as file:
            return _parse_psrcat(file.read(SIZE_LIMIT_BYTES), str(path))
    except OSError as error:
        raise ReprocessError(f"cannot read the pulsar catalogue {path}: {error.strerror}") from None


def _parse_psrcat(content: bytes, origin: str) -> Psrcat:
    text = content.decode("utf-8-sig", errors="replace")  # some references are in Latin-1
    pulsars, n_without_dm, n_invalid = [], 0, 0
    for block in re.split(r"(?m)^[ \t]*@.*$", text):
        lines = (line.split() for line in block.splitlines())
        record = {tokens[0]: tokens[1:] for tokens in lines if tokens and tokens[0][0] != "#"}
        if "PSRJ" in record and "DM" not in record:
            n_without_dm += 1
        elif record:
            try:
                pulsars.append(_parse_pulsar(record))
            except LookupError, ValueError, ArithmeticError:
                n_invalid += 1
    if not pulsars:
        raise ReprocessError(f"{origin} is not a psrcat.db: no record has a PSRJ, position and DM")
    version = re.search(r"#[ \t]*CATALOGUE[ \t]+(\S+)", text)
    return Psrcat(
        version[1] if version else "unknown", np.array(pulsars, PULSAR), n_without_dm, n_invalid
    )


def _parse_pulsar(record: Record) -> tuple[str | float, ...]:
    def parse_optional(key: str) -> float:
        try:
            value = float(record[key][0])
        except LookupError, ValueError:
            return 0.0
        return value if math.isfinite(value) else 0.0

    dm = float(record["DM"][0])
    if not 0 <= dm < math.inf:
        raise ValueError(f"DM {dm} is out of range")
    period_derivative = period_fractional_err = 0.0
    if (period_s := max(parse_optional("P0"), 0)) > 0:
        period_derivative = parse_optional("P1")
        period_fractional_err = _parse_uncertainty(record["P0"]) / period_s
    elif (spin_hz := parse_optional("F0")) > 0:
        period_s, period_derivative = 1 / spin_hz, -parse_optional("F1") / spin_hz**2
        period_fractional_err = _parse_uncertainty(record["F0"]) / spin_hz
    scaled_mjy = parse_optional("S400") * (FLUX_REFERENCE_MHZ / 400) ** SPECTRAL_INDEX
    return (
        (record.get("PSRJ") or record["PSRB"])[0],
        *_parse_position(record),
        *(dm, _parse_uncertainty(record["DM"])),
        max(parse_optional("S1400") or scaled_mjy, 0) * period_s,
        *(parse_optional("W50"), period_s, period_derivative, parse_optional("PEPOCH")),
        period_fractional_err + ORBITAL_DOPPLER * ("PB" in record or "BINARY" in record),
    )


def _parse_position(record: Record) -> tuple[float, float, float]:
    """J2000 right ascension and declination, and their combined uncertainty, in degrees."""
    is_equatorial = "RAJ" in record and "DECJ" in record
    keys, scale = (("RAJ", "DECJ"), DEGREES_PER_HOUR) if is_equatorial else (("ELONG", "ELAT"), 1)
    lon, lat = (parse_sexagesimal(record[key][0])[0] for key in keys)
    lon_err, lat_err = (_parse_uncertainty(record[key]) for key in keys)
    lon, lon_err = lon * scale, lon_err * scale
    if not (0 <= lon <= 360 and abs(lat) <= 90):
        raise ValueError(f"position ({lon}, {lat}) is out of range")
    err_deg = math.hypot(lon_err * math.cos(math.radians(lat)), lat_err)
    if not is_equatorial:
        lon, lat = np.degrees(erfa.eceq06(erfa.DJ00, 0, *np.radians([lon, lat])))
    return lon, lat, err_deg


def _parse_uncertainty(tokens: list[str]) -> float:
    """psrcat gives it in units of the value's last digit. The default is half of that digit."""
    fields = tokens[0].split(":")
    last_digit = 10.0 ** int(Decimal(fields[-1]).as_tuple().exponent) / 60 ** (len(fields) - 1)
    return last_digit * (float(tokens[1]) if len(tokens) > 1 and tokens[1].isdecimal() else 0.5)


def _download_psrcat(url: str, path: Path) -> None:
    import pooch  # slow to import, and needed once

    pooch.get_logger().setLevel(logging.WARNING)  # it would log the URL, with any password
    try:
        with tempfile.TemporaryDirectory() as directory:
            # The catalogue is updated at the same URL, so no hash can be pinned.
            downloader = pooch.HTTPDownloader(timeout=DOWNLOAD_TIMEOUT_S)
            archive = pooch.retrieve(url, None, "psrcat.tar.gz", directory, downloader=downloader)
            with tarfile.open(archive) as tar:
                members = (m for m in tar if PurePosixPath(m.name).name == path.name and m.isfile())
                file = next(map(tar.extractfile, members), None)
                content = file.read(SIZE_LIMIT_BYTES) if file else b""
    except (OSError, ValueError, tarfile.TarError, EOFError, zlib.error) as error:
        message = f"cannot download the pulsar catalogue from {url} ({error})"
        raise ReprocessError(redact(message)) from None
    _parse_psrcat(content, f"the file at {redact(url)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as staged:
        staged.write_bytes(content)
