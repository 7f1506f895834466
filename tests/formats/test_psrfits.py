import io
import struct

import numpy as np
import pytest

from reprocess.errors import BadFile, NotSearchData
from reprocess.formats.files import read_header
from tests.formats.literal import build_fits_header, build_psrfits, make_noise_rows
from tests.formats.reading import parse_header, read_intensity, read_values

ROWS = make_noise_rows(6, 80)  # ten samples each
VALUES = np.frombuffer(b"".join(ROWS), np.uint8).reshape(60, 8)


def compute_row_centres(*slots):
    return [(slot + 0.5) * 0.01 for slot in slots]


@pytest.mark.parametrize(
    ("nbits", "form", "cards", "data", "expected"),
    [
        (1, None, {}, b"\x83", [1, 0, 0, 0, 0, 0, 1, 1]),
        (2, None, {}, b"\x1b", [0, 1, 2, 3]),
        (2, None, {"SIGNINT": 1}, b"\x1b", [0, 1, -2, -1]),
        (4, None, {}, b"\x1f\x80", [1, 15, 8, 0]),
        (4, None, {"SIGNINT": 1}, b"\x1f\x87", [1, -1, -8, 7]),
        (8, None, {}, b"\x00\x7f\x80\xff", [0, 127, 128, 255]),
        (8, None, {"SIGNINT": 1}, b"\x00\x7f\x80\xff", [0, 127, -128, -1]),
        (8, None, {"TZERO8": -128}, b"\x00\x7f\x80\xff", [-128, -1, 0, 127]),
        (16, "4I", {}, b"\0\1\1\0\xff\xff\x80\0", [1, 256, -1, -32768]),
        (16, "4I", {"SIGNINT": 0}, b"\0\1\1\0\xff\xff\x80\0", [1, 256, 65535, 32768]),
        (
            16,
            "4I",
            {"TZERO8": 32768, "SIGNINT": 0},
            b"\0\1\0\0\xff\xff\x80\0",
            [32769, 32768, 32767, 0],
        ),
        (32, "4E", {}, struct.pack(">4f", 1.5, -2, 0, 3e9), [1.5, -2, 0, 3e9]),
        (32, "4J", {}, struct.pack(">4i", 1, -2, 0, 70000), [1, -2, 0, 70000]),
    ],
)
def test_literal_samples(open_bytes, nbits, form, cards, data, expected):
    file = build_psrfits([data], len(expected), nbits, form=form, subint=cards)
    assert read_intensity(open_bytes(file)).tolist() == [expected]


def test_samples_that_end_within_a_byte(open_bytes):
    observation = open_bytes(
        build_psrfits(
            [bytes([0b10000_010, 0b00_00100_0, 0b0010_0000, 0b1_11111_10, 0b101_01010])], 5, 1
        )
    )
    expected = ["10000", "01000", "00100", "00010", "00001", "11111", "10101", "01010"]
    for start in range(8):
        assert [
            "".join(f"{x:.0f}" for x in s) for s in read_intensity(observation, start)
        ] == expected[start:]


def test_analogue_filterbank_header():
    file = build_psrfits(
        make_noise_rows(2, 49152), 96, 1, subint={"TBIN": 0.000125}, OFFS_SUB=[0, 0]
    )
    assert b"'393216X " in file
    header = parse_header(file, "raw/PM0143_012D1.sf")
    assert (header.nchan, header.nbits, header.n_samples, header.beam) == (96, 1, 8192, 13)
    assert header.freqs_mhz[[0, -1]].tolist() == [1516.5, 1231.5]  # although OBSBW is positive
    assert (header.channel_width_mhz, header.duration_s) == (3, 1.024)  # although TSUBINT is 0
    assert (header.start_day, header.start_s) == (52081, 46652.25)
    assert (header.ra_deg, header.dec_deg) == pytest.approx((283.020833, -0.493056), abs=1e-6)
    assert header.notes == ()


@pytest.mark.parametrize(
    ("ibeam", "name", "beam"),
    [
        (7, "PM0143_012D1.sf", 7),
        ("07", "x.sf", 7),
        (None, "smc021_00861.SF", 6),
        ("", "bpsr111206_072835_beam10.sf", 10),
        ("*", "28.fits", None),
    ],
)
def test_beam_number(ibeam, name, beam):
    assert parse_header(build_psrfits(ROWS, nbits=1, primary={"IBEAM": ibeam}), name).beam == beam


def test_placeholders_and_non_ascii_bytes_in_cards():
    odd = {"OBS_MODE": "SRCH", "STT_OFFS": "*", "RA": "*", "SRC_NAME": "caf\xe9\x1b"}
    header = parse_header(build_psrfits(ROWS, primary=odd, subint={"NPOL": "*", "CHAN_BW": "*"}))
    assert (header.start_s, header.ra_deg, header.source) == (46652, None, "caf??")
    assert (header.npol, header.channel_width_mhz) == (1, 3)
    assert "no start time" in parse_header(build_psrfits(ROWS, primary={"STT_IMJD": "*"})).notes[0]


@pytest.mark.parametrize("zero_offset", [7.5, -7.5])
def test_scales_offsets_and_weights_change_with_the_row(open_bytes, zero_offset):
    rng = np.random.default_rng(1)
    scale, offset, weight = rng.uniform(1, 9, (3, 6, 8))
    file = build_psrfits(
        ROWS, subint={"ZERO_OFF": zero_offset}, DAT_SCL=scale, DAT_OFFS=offset, DAT_WTS=weight
    )
    scale, offset, weight = (each.repeat(10, axis=0) for each in (scale, offset, weight))
    expected = ((VALUES - 7.5) * scale + offset) * weight
    np.testing.assert_allclose(read_intensity(open_bytes(file), 13, 31), expected[13:44], atol=1e-2)


def test_absent_zero_or_nan_scales(open_bytes):
    absent = build_psrfits(ROWS, DAT_SCL=None, DAT_OFFS=None, DAT_WTS=None, OFFS_SUB=None)
    np.testing.assert_array_equal(read_intensity(open_bytes(absent)), VALUES)
    np.testing.assert_array_equal(
        read_intensity(open_bytes(build_psrfits(ROWS, DAT_SCL=np.zeros((6, 8))))), VALUES
    )
    scale, expected = np.ones((6, 8)), VALUES.copy()
    scale[1, 2], expected[10:20, 2] = np.nan, 0
    np.testing.assert_array_equal(
        read_intensity(open_bytes(build_psrfits(ROWS, DAT_SCL=scale))), expected
    )


@pytest.mark.parametrize(
    ("pol_type", "npol", "total"), [("AABB", 2, 3), ("AABBCRCI", 4, 3), ("IQUV", 4, 1)]
)
def test_total_intensity(open_bytes, pol_type, npol, total):
    sample = b"".join(bytes([2**pol] * 8) for pol in range(npol))
    file = build_psrfits([sample * 2], npol=npol, subint={"POL_TYPE": pol_type}, DAT_SCL=[[10] * 8])
    assert read_intensity(open_bytes(file)).tolist() == [[10 * total] * 8] * 2


@pytest.mark.parametrize("slots", [(0, 1, 4, 5, 6, 8), (2, 3, 4, 5, 7, 8)])
def test_dropped_rows_preserve_later_sample_times(open_bytes, slots):
    file = build_psrfits(ROWS, OFFS_SUB=compute_row_centres(*slots))
    observation = open_bytes(file)
    assert observation.header.n_samples == parse_header(file).n_samples == 90
    assert observation.header.notes == ("3 of 9 rows were dropped in recording",)
    assert observation.header.start_s == 46652.25
    present = np.isin(np.arange(90) // 10, slots)
    expected = np.zeros((90, 8))
    expected[present] = VALUES
    for start in range(0, 90, 5):
        for end in range(start, 91, 5):
            block = observation.read(start, end - start)
            np.testing.assert_array_equal(block.packed, expected[start:end])
            np.testing.assert_array_equal(block.present, present[start:end])


@pytest.mark.parametrize(
    ("offsets", "is_inconsistent"),
    [
        ([0] * 6, False),
        ([np.nan] * 6, False),
        ([0.01 * row for row in range(6)], False),  # starts
        ([0.01 * row for row in range(1, 7)], False),  # ends
        ([0.005] * 6, True),
        (compute_row_centres(0, 1, 90, 3, 4, 5), True),
        (compute_row_centres(0, 1, 2, 3, 4, 10**6), True),
        (compute_row_centres(0, 2, 4, 6, 8, 10), True),
    ],
)
def test_unset_or_inconsistent_offsets_give_consecutive_rows(open_bytes, offsets, is_inconsistent):
    observation = open_bytes(build_psrfits(ROWS, OFFS_SUB=offsets))
    np.testing.assert_array_equal(read_intensity(observation), VALUES)
    assert observation.header.start_s == 46652.25
    assert bool(observation.header.notes) == is_inconsistent


@pytest.mark.parametrize(("nsuboffs", "first"), [(6, 6), (6, 0), (0, 6)])
def test_start_time_includes_the_row_offset(nsuboffs, first):
    offsets = compute_row_centres(*range(first, first + 6))
    header = parse_header(build_psrfits(ROWS, subint={"NSUBOFFS": nsuboffs}, OFFS_SUB=offsets))
    assert (header.start_s, header.n_samples) == (pytest.approx(46652.31, abs=1e-9), 60)


@pytest.mark.parametrize("nstot", [53, 60, 1, 0, 600, "*", None])
def test_zero_padding_is_removed(open_bytes, nstot):
    rows = [*ROWS[:5], ROWS[5][:24] + bytes(56)]
    np.testing.assert_array_equal(
        read_intensity(open_bytes(build_psrfits(rows, subint={"NSTOT": nstot}))), VALUES[:53]
    )


def test_single_zero_sample_is_not_padding(open_bytes):
    assert read_values(open_bytes(build_psrfits([b"\xff\xff\x00"], nbits=1))).shape == (3, 1, 8)


def test_truncated_file_keeps_complete_rows(open_bytes):
    file = build_psrfits(ROWS)
    observation = open_bytes(file[: file.index(ROWS[4]) + 5])
    assert observation.header.notes == ("truncated: 4 of 6 rows are whole",)
    np.testing.assert_array_equal(read_intensity(observation), VALUES[:40])
    for end in (100, 2880, 7000, file.index(ROWS[0])):
        with pytest.raises(BadFile, match="truncated"):
            open_bytes(file[:end])


def test_duplicate_column_name_uses_the_first(open_bytes):
    file = build_psrfits(ROWS, subint={"TTYPE9": "TSUBINT"})
    np.testing.assert_array_equal(read_intensity(open_bytes(file)), VALUES)


def test_changing_frequencies_are_rejected(open_bytes):
    freqs = 1400 + np.arange(8) + 100 * (np.arange(6)[:, None] > 3)
    with pytest.raises(BadFile, match="frequencies change"):
        read_intensity(open_bytes(build_psrfits(ROWS, DAT_FREQ=freqs)))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"primary": {"OBS_MODE": "PSR"}}, NotSearchData, "fold-mode"),
        ({"primary": {"OBS_MODE": None}, "subint": {"NBIN": 1024}}, NotSearchData, "fold-mode"),
        ({"primary": {"OBS_MODE": "CAL"}}, NotSearchData, "calibration"),
        ({"primary": {"CAL_MODE": "SYNC"}}, NotSearchData, "noise diode.*CAL_MODE is SYNC"),
        ({"primary": {"CAL_MODE": "ext1"}}, NotSearchData, "noise diode.*CAL_MODE is EXT1"),
        ({"subint": {"NAXIS2": 0}}, NotSearchData, "no rows"),
        ({"subint": {"NAXIS2": 10**12}}, BadFile, "impossible size"),
        ({"subint": {"NAXIS2": -1}}, BadFile, "NAXIS2"),
        ({"subint": {"NAXIS1": 2**40}}, BadFile, "impossible size"),
        ({"subint": {"NAXIS1": 999}}, BadFile, "NAXIS1"),
        ({"subint": {"NCHAN": 2**31}}, BadFile, "4 to 8192"),
        ({"subint": {"NCHAN": 3}}, BadFile, "4 to 8192"),
        ({"subint": {"NSBLK": 0}}, BadFile, "NSBLK"),
        ({"subint": {"NBITS": 3}}, BadFile, "3 bits"),
        ({"subint": {"TBIN": "*"}}, BadFile, "TBIN"),
        ({"subint": {"TBIN": -1}}, BadFile, "sample time"),
        ({"subint": {"TFIELDS": 10**9}}, BadFile, "TFORM"),
        ({"DAT_FREQ": np.zeros((6, 8))}, BadFile, "frequencies"),
        ({"DAT_FREQ": None}, BadFile, "DAT_FREQ"),
    ],
)
def test_invalid_header_error_names_the_cause(open_bytes, changes, error, message):
    for read in (open_bytes, parse_header):
        with pytest.raises(error, match=message):
            read(build_psrfits(ROWS, **changes))


@pytest.mark.parametrize("mode", ["OFF", "off", "*", "", "N/A", "UNKNOWN"])
def test_noise_diode_placeholders_mean_sky(mode):
    assert parse_header(build_psrfits(ROWS, primary={"CAL_MODE": mode})).n_samples == 60


@pytest.mark.parametrize(("card", "expected"), [(56.7, 56.7), (0, 0), ("*", None), (None, None)])
def test_channel_dm(card, expected):
    assert parse_header(build_psrfits(ROWS, primary={"CHAN_DM": card})).channel_dm == expected


def test_beam_is_parsed_under_any_name_of_parkes():
    data = build_psrfits(ROWS, nbits=1, primary={"TELESCOP": "Murriyang"})
    assert parse_header(data, "PM0143_012D1.sf").beam == 13


def test_fits_image_is_skipped():
    image = build_fits_header({"SIMPLE": True, "BITPIX": 8, "NAXIS": 1, "NAXIS1": 2880}) + bytes(
        2880
    )
    with pytest.raises(NotSearchData, match="no SUBINT"):
        parse_header(image)


class CountingFile(io.BytesIO):
    bytes_read = 0

    def read(self, size):
        self.bytes_read += size
        return super().read(size)


def test_header_read_is_bounded():
    data = build_psrfits(make_noise_rows(100, 49152), 96, 1)
    assert read_header(file := CountingFile(data), "x.sf", len(data)).n_samples == 409_600
    assert file.bytes_read <= 3 * 32768
    with pytest.raises(BadFile, match="no END"):
        read_header(file := CountingFile(data[:80] + b" " * 10**7), "x.sf", 10**7)
    assert file.bytes_read < 10**6
