"""Write search-mode PSRFITS with the layout of the Parkes archive, including bit columns."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from reprocess.core import coordinates
from reprocess.core.header import SECONDS_PER_DAY, Header
from reprocess.errors import ReprocessError
from reprocess.formats.memory import build_unit_scaling
from reprocess.formats.observation import Observation
from reprocess.formats.psrfits.fits import BLOCK_BYTES, NUMBER_TYPES, read_hdus
from reprocess.formats.psrfits.header import POSITION_COLUMNS, SIMULATED_KEYWORD
from reprocess.formats.reading.rawfile import LocalFile
from reprocess.formats.samples import repack, to_stream


def write_psrfits(
    path: Path | str,
    observation: Observation,
    row_samples: int = 4096,
    msb_first: bool = True,
    origin: str = "",
) -> None:
    """Write a row at a time. Rows with no sample present are left out, as a backend drops them.

    Scales may change only between rows. `msb_first=False` breaks the standard, as some files do.
    """
    header = observation.header
    row_samples = min(row_samples, header.n_samples + -header.n_samples % 8)
    file_header = replace(header, msb_first=msb_first)
    forms = _build_tforms(header, row_samples)
    fields = [
        (name, NUMBER_TYPES[form[-1]], (int(form[:-1]),))
        for name, form in forms.items()
        if name != "DATA"
    ]
    data_bytes = -(-row_samples * header.sample_bits // 8)
    row = np.zeros((), [*fields, ("DATA", "u1", (data_bytes,))])
    row["TSUBINT"], row["DAT_FREQ"] = row_samples * header.tsamp_s, header.freqs_mhz
    primary = _encode_cards(_build_primary_cards(header) | ({"ORIGIN": origin} if origin else {}))
    subint = _build_subint_cards(header, forms, row_samples, row.nbytes)
    with Path(path).open("wb") as file:
        file.write(primary + _encode_cards(subint))
        for start in range(0, header.n_samples, row_samples):
            block = observation.read(start, min(row_samples, header.n_samples - start))
            if not block.present.any():
                continue
            scaling = block.scaling or build_unit_scaling(header, row_samples)
            scales = (scaling.weight, scaling.offset, scaling.scale)
            for name, values in zip(("DAT_WTS", "DAT_OFFS", "DAT_SCL"), scales, strict=True):
                if (values != values[0]).any():
                    raise ReprocessError(f"{name} changes within a row of {row_samples} samples")
                row[name] = values[0].ravel()
            stream = to_stream(repack(block.packed, header, msb_first), file_header)
            if header.nbits > 8:
                stream = stream.view(f"u{header.nbits // 8}").byteswap().view(np.uint8)
            row["OFFS_SUB"] = centre_s = (start + row_samples / 2) * header.tsamp_s
            if header.scan_positions:
                row["RA_SUB"], row["DEC_SUB"] = header.get_position(centre_s)
            row["DATA"][: len(stream)], row["DATA"][len(stream) :] = stream, 0
            file.write(row.tobytes())
            subint["NAXIS2"] += 1
        file.write(bytes(-file.tell() % BLOCK_BYTES))
        file.seek(len(primary))
        file.write(_encode_cards(subint))


def copy_as_simulated(source: Path, target: Path) -> None:
    """Copy a PSRFITS file, adding only the primary header card that marks it as simulated.

    The header can grow by one block, so take byte offsets from `target`.
    """
    with source.open("rb") as original, target.open("wb") as copy:
        primary = next(read_hdus(LocalFile(original).read_at))
        cards = [card for card in primary.cards if card[:8] != SIMULATED_KEYWORD]
        cards += [fits.Card(SIMULATED_KEYWORD, True, "holds simulated bursts").image, "END"]
        text = "".join(card.ljust(fits.Card.length) for card in cards)
        copy.write(text.encode() + b" " * (-len(text) % BLOCK_BYTES))
        original.seek(primary.data_offset)
        shutil.copyfileobj(original, copy)


def _build_tforms(header: Header, row_samples: int) -> dict[str, str]:
    values = header.nchan * header.npol
    code = {1: "X", 16: "I", 32: "E"}.get(header.nbits, "B")
    repeat = -(-row_samples * header.sample_bits // 8) if code == "B" else row_samples * values
    return {
        "TSUBINT": "1D",
        "OFFS_SUB": "1D",
        **dict.fromkeys(POSITION_COLUMNS if header.scan_positions else (), "1D"),
        "DAT_FREQ": f"{header.nchan}D",
        "DAT_WTS": f"{header.nchan}E",
        "DAT_OFFS": f"{values}E",
        "DAT_SCL": f"{values}E",
        "DATA": f"{repeat}{code}",
    }


def _build_primary_cards(header: Header) -> dict[str, Any]:
    ra_deg, dec_deg = header.get_position(0)
    days, seconds = divmod(header.start_s, SECONDS_PER_DAY)
    return {
        "SIMPLE": True,
        "BITPIX": 8,
        "NAXIS": 0,
        "EXTEND": True,
        "HDRVER": "6.1",
        "FITSTYPE": "PSRFITS",
        "OBSERVER": "",
        "PROJID": "",
        "TELESCOP": header.telescope,
        "FRONTEND": header.receiver,
        "IBEAM": "*" if header.beam is None else header.beam,
        "FD_POLN": "LIN",
        "BACKEND": header.backend,
        "OBS_MODE": "SEARCH",
        "DATE-OBS": header.start_utc.isoformat(timespec="seconds"),
        "OBSFREQ": float(header.freqs_mhz.mean()),
        "OBSBW": header.nchan * header.channel_width_mhz,  # positive whichever way the band runs
        "OBSNCHAN": header.nchan,
        **({} if header.channel_dm is None else {"CHAN_DM": header.channel_dm}),
        **({SIMULATED_KEYWORD: True} if header.is_simulated else {}),
        "SRC_NAME": header.source,
        "COORD_MD": "J2000",
        "EQUINOX": 2000.0,
        # Zero means unknown: other readers fail on the placeholder '*'.
        "RA": coordinates.format_sexagesimal((ra_deg or 0) / coordinates.DEGREES_PER_HOUR),
        "DEC": coordinates.format_sexagesimal(dec_deg or 0),
        **dict.fromkeys(("BMAJ", "BMIN", "BPA"), 0.0),
        "TRK_MODE": "SCANGC" if header.scan_positions else "TRACK",
        "CAL_MODE": "OFF",
        "STT_IMJD": header.start_day + int(days),
        "STT_SMJD": int(seconds),
        "STT_OFFS": float(seconds % 1),
    }


def _build_subint_cards(
    header: Header, forms: dict[str, str], row_samples: int, row_bytes: int
) -> dict[str, Any]:
    cards: dict[str, Any] = {"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2}
    cards |= {"NAXIS1": row_bytes, "NAXIS2": 0, "PCOUNT": 0, "GCOUNT": 1}
    cards["TFIELDS"] = len(forms)
    for number, (name, form) in enumerate(forms.items(), 1):
        cards |= {f"TTYPE{number}": name, f"TFORM{number}": form}
    # Samples of 2 or 4 bits are in a byte column, whose TDIM shortens the time axis.
    per_element = 8 // header.nbits if header.nbits in (2, 4) else 1
    if row_samples % per_element == 0:
        cards[f"TDIM{len(forms)}"] = f"({header.nchan},{header.npol},{row_samples // per_element})"
    products = "AABBCRCI" if len(header.intensity_pols) == 2 else "IQUV"
    is_descending = header.freqs_mhz[0] > header.freqs_mhz[-1]
    return cards | {
        "EXTNAME": "SUBINT",
        "INT_TYPE": "TIME",
        "INT_UNIT": "SEC",
        "NPOL": header.npol,
        "POL_TYPE": "AA+BB" if header.npol == 1 else products[: len(products) * header.npol // 4],
        "TBIN": header.tsamp_s,
        "NBIN": 1,
        "NBITS": header.nbits,
        "ZERO_OFF": 0.0,
        "SIGNINT": int(header.signed),
        "NSUBOFFS": 0,
        "NCHAN": header.nchan,
        "CHAN_BW": -header.channel_width_mhz if is_descending else header.channel_width_mhz,
        "NCHNOFFS": 0,
        "NSBLK": row_samples,
        "NSTOT": header.n_samples,
    }


def _encode_cards(cards: dict[str, Any]) -> bytes:
    return fits.Header(cards).tostring().encode()
