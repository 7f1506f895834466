"""Files built byte by byte from the formats' definitions, with none of our code."""

import struct

import numpy as np


def build_fits_header(cards):
    """A value of None leaves its card out."""

    def format_value(value):
        if isinstance(value, str):
            return f"'{value:<8}'"
        return f"{'T' if value is True else str(value).upper():>20}"

    lines = [
        f"{key:<8}= {format_value(value)}" for key, value in cards.items() if value is not None
    ]
    text = "".join(line.ljust(80) for line in [*lines, "END"]).encode("latin-1")
    return text + b" " * (-len(text) % 2880)


def build_fits_table(name, columns, cards):
    """`columns` maps a name to its TFORM and the bytes of each row."""
    rows = [b"".join(cells) for cells in zip(*(c for _, c in columns.values()), strict=True)]
    head = {"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2, "NAXIS1": len(rows[0])}
    head |= {"NAXIS2": len(rows), "PCOUNT": 0, "GCOUNT": 1, "TFIELDS": len(columns)}
    for number, (column, (form, _)) in enumerate(columns.items(), 1):
        head |= {f"TTYPE{number}": column, f"TFORM{number}": form}
    data = b"".join(rows)
    return build_fits_header(head | {"EXTNAME": name} | cards) + data + bytes(-len(data) % 2880)


def build_psrfits(rows, nchan=8, nbits=8, npol=1, form=None, primary=(), subint=(), **columns):
    """`rows` holds each row's DATA. Other columns are given as (row, number) lists, or None."""
    n, nsblk = len(rows), len(rows[0]) * 8 // (nchan * npol * nbits)
    numbers = {
        "TSUBINT": np.zeros((n, 1)),
        "OFFS_SUB": (np.arange(n)[:, None] + 0.5) * nsblk * 0.001,
        "TEL_AZ": np.arange(n)[:, None] + 180.0,
        "DAT_FREQ": np.tile(1516.5 - 3 * np.arange(nchan), (n, 1)),
        "DAT_WTS": np.ones((n, nchan)),
        "DAT_OFFS": np.zeros((n, nchan * npol)),
        "DAT_SCL": np.ones((n, nchan * npol)),
    }
    table = {}
    for name, values in (numbers | columns).items():
        if values is not None:
            code, dtype = ("D", ">f8") if name.endswith(("SUB", "SUBINT")) else ("E", ">f4")
            values = np.array(values, dtype).reshape(n, -1)
            table[name] = (f"{values.shape[1]}{code}", [row.tobytes() for row in values])
    form = form or (f"{len(rows[0]) * 8}X" if nbits == 1 else f"{len(rows[0])}B")
    table["DATA"] = (form, rows)
    table["AFTER"] = ("1J", [struct.pack(">i", 7)] * n)
    first = {"SIMPLE": True, "BITPIX": 8, "NAXIS": 0, "FITSTYPE": "PSRFITS", "OBS_MODE": "SEARCH"}
    first |= {"TELESCOP": "PARKES", "BACKEND": "FB_1BIT", "OBSBW": 288.0, "IBEAM": "*"}
    first |= {"RA": "18:52:05.0", "DEC": "-00:29:35.0", "DATE-OBS": "2001-06-21T12:58:01"}
    first |= {"STT_IMJD": 52081, "STT_SMJD": 46652, "STT_OFFS": 0.25}
    cards = {"NPOL": npol, "POL_TYPE": "AA+BB", "TBIN": 0.001, "NBIN": 1, "NBITS": nbits}
    cards |= {"ZERO_OFF": "*", "NSUBOFFS": "*", "NCHAN": nchan, "CHAN_BW": -3.0, "NSBLK": nsblk}
    cards[f"TDIM{len(table) - 1}"] = f"({nchan},{npol},{nsblk})"
    return (
        build_fits_header(first | dict(primary))
        + build_fits_table("HISTORY", {"DATE_PRO": ("24A", [b"x" * 24] * 130)}, {})
        + build_fits_table("SUBINT", table, cards | dict(subint))
    )


def encode_string(text):
    return struct.pack("<i", len(text)) + text.encode()


def build_sigproc(data, extra=b"", **keys):
    """A value of None leaves its key out."""
    defaults = {"telescope_id": 4, "source_name": "G5", "nchans": 8, "nbits": 8, "nifs": 1}
    defaults |= {"tsamp": 0.001, "tstart": 52081.5, "fch1": 1516.5, "foff": -3.0}
    head = encode_string("HEADER_START")
    for key, value in (defaults | keys).items():
        if isinstance(value, str):
            head += encode_string(key) + encode_string(value)
        elif value is not None:
            code = "b" if key == "signed" else "<i" if isinstance(value, int) else "<d"
            head += encode_string(key) + struct.pack(code, value)
    return head + extra + encode_string("HEADER_END") + data


def make_noise_rows(row_count, row_bytes, seed=0):
    """With no zero byte, which could be read as padding."""
    rng = np.random.default_rng(seed)
    return [rng.integers(1, 256, row_bytes, np.uint8).tobytes() for _ in range(row_count)]
