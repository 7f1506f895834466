import struct

import pytest

from reprocess.errors import BadFile, NotSearchData
from tests.formats.literal import build_sigproc, encode_string
from tests.formats.reading import parse_header, read_intensity


@pytest.mark.parametrize(
    ("keys", "data", "expected"),
    [
        ({"nbits": 1}, b"\x83", [1, 1, 0, 0, 0, 0, 0, 1]),
        ({"nbits": 2}, b"\x1b", [3, 2, 1, 0]),
        ({"nbits": 4}, b"\x1f\x80", [15, 1, 0, 8]),
        ({"nbits": 8}, b"\x00\x7f\x80\xff", [0, 127, 128, 255]),
        ({"nbits": 8, "signed": -1}, b"\x00\x7f\x80\xff", [0, 127, -128, -1]),
        ({"nbits": 16}, b"\1\0\0\1\xff\xff\0\x80", [1, 256, 65535, 32768]),
        ({"nbits": 32}, struct.pack("<4f", 1.5, -2, 0, 3e9), [1.5, -2, 0, 3e9]),
        ({"nbits": 8, "nifs": 2}, bytes([1, 2, 3, 4, 10, 20, 30, 40]), [11, 22, 33, 44]),
    ],
)
def test_literal_samples(open_bytes, keys, data, expected):
    assert read_intensity(
        open_bytes(build_sigproc(data, nchans=len(expected), **keys))
    ).tolist() == [expected]


@pytest.mark.parametrize(
    ("telescope_id", "machine_id", "expected"),
    [
        (4, 10, ("Parkes", "BPSR")),
        (11, 10, ("LOFAR", "ARTEMIS")),
        (6, 7, ("GBT", "SPIGOT")),
        (7, 7, ("GMRT", "GMRTFB")),
        (21, 0, ("FAST", "")),
        (9, 99, ("telescope 9", "machine 99")),
    ],
)
def test_telescope_and_machine_codes(telescope_id, machine_id, expected):
    header = parse_header(
        build_sigproc(bytes(80), telescope_id=telescope_id, machine_id=machine_id)
    )
    assert (header.telescope, header.backend) == expected


def test_header():
    header = parse_header(
        build_sigproc(bytes(80), foff=0.5, src_raj=185205.0, src_dej=-2935.0, ibeam=10)
    )
    assert header.freqs_mhz[[0, -1]].tolist() == [1516.5, 1520]
    assert (header.n_samples, header.start_day, header.start_s) == (10, 52081, 43200)
    assert (header.ra_deg, header.dec_deg) == pytest.approx((283.020833, -0.493056), abs=1e-6)
    assert (header.telescope, header.source, header.beam) == ("Parkes", "G5", 10)


def test_frequency_table():
    freqs = [1400, 1401, 1402, 1410]
    table = b"".join(encode_string("fchannel") + struct.pack("<d", freq) for freq in freqs)
    table = encode_string("FREQUENCY_START") + table + encode_string("FREQUENCY_END")
    header = parse_header(build_sigproc(bytes(8), table, nchans=4, fch1=None, foff=None))
    assert (header.freqs_mhz.tolist(), header.channel_width_mhz) == (freqs, 1)


@pytest.mark.parametrize(
    "file", [build_sigproc(bytes(83)), build_sigproc(bytes(80), nsamples=50)], ids="ab"
)
def test_truncation_is_noted(file):
    header = parse_header(file)
    assert header.n_samples == 10
    assert header.notes[0].startswith("truncated")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"data": b""}, NotSearchData, "no samples"),
        ({"data_type": 2, "nchans": 1}, NotSearchData, "not a filterbank"),
        ({"nchans": 2**31 - 1}, BadFile, "4 to 8192"),
        ({"tsamp": None}, BadFile, "no tsamp"),
        ({"tsamp": float("nan")}, BadFile, "sample time"),
        ({"tstart": float("inf")}, BadFile, "impossible start"),
        ({"foff": 0.0}, BadFile, "not strictly monotonic"),
        ({"foff": -500.0}, BadFile, "frequencies"),
        ({"colour": 1}, BadFile, "unknown key, 'colour'"),
        ({"extra": b"\xff\xff\xff\x7f"}, BadFile, "damaged"),
    ],
)
def test_invalid_header_error_names_the_cause(changes, error, message):
    with pytest.raises(error, match=message):
        parse_header(build_sigproc(**{"data": bytes(80)} | changes))
