import gzip
import os
from dataclasses import replace

import numpy as np
import pytest

from reprocess.errors import BadFile, NotSearchData
from reprocess.formats.files import is_continuation, open_observation
from reprocess.formats.memory import JoinedObservation, ObservationSlice
from reprocess.formats.settings import FormatSettings
from tests.formats.literal import build_psrfits, build_sigproc, make_noise_rows
from tests.formats.reading import parse_header, read_intensity, read_values

ROWS = make_noise_rows(40, 4000)
FILES = {"psrfits": build_psrfits(ROWS), "sigproc": build_sigproc(b"".join(ROWS))}


def make_one_bit_noise(correlation, seed=0, n_samples=32768):
    """96 channels whose neighbours correlate by about this much after digitising."""
    noise = np.random.default_rng(seed).standard_normal((n_samples, 97), np.float32)
    return (noise[:, 1:] + 1.6 * correlation * noise[:, :-1] > 0).astype(np.uint8)


def encode_psrfits(bits, order):
    rows = np.packbits(bits, bitorder=order).reshape(8, -1)
    return build_psrfits([row.tobytes() for row in rows], 96, 1)


@pytest.mark.parametrize("order", ["big", "little"])
def test_bit_order_is_inferred_from_samples(open_bytes, order):
    bits = make_one_bit_noise(0.05)
    bits[:, 7:24] = 0  # dead channels
    bits[1000:1400] = 1  # broad interference
    sigproc_file = build_sigproc(np.packbits(bits, bitorder=order).tobytes(), nchans=96, nbits=1)
    for file in (encode_psrfits(bits, order), sigproc_file):
        observation = open_bytes(file)
        assert observation.header.bit_order_from == "data"
        np.testing.assert_array_equal(read_values(observation)[:, 0], bits)


@pytest.mark.parametrize("seed", range(5))
def test_uncorrelated_channels_keep_the_default_bit_order(open_bytes, seed):
    bits = make_one_bit_noise(0, seed, 8192)
    bits[:, 15] = bits[:, 0]  # interference in just the pair that the wrong order makes neighbours
    header = open_bytes(encode_psrfits(bits, "big")).header
    assert (header.bit_order, header.bit_order_from) == ("msb", "format")


def test_bit_order_override_applies_only_to_one_bit_data(save_file):
    settings = FormatSettings(bit_order="lsb")
    header = open_observation(
        save_file(encode_psrfits(make_one_bit_noise(0.1), "big")), settings
    ).header
    assert (header.bit_order, header.bit_order_from) == ("lsb", "user")
    assert (
        open_observation(save_file(build_psrfits(ROWS, nbits=2)), settings).header.bit_order
        == "msb"
    )


@pytest.mark.parametrize("kind", FILES)
def test_gzipped_file_reads_identically(open_bytes, kind):
    plain, compressed = open_bytes(FILES[kind]), gzip.compress(FILES[kind])
    np.testing.assert_array_equal(
        read_intensity(open_bytes(compressed, "my file.SF.GZ")), read_intensity(plain)
    )
    assert parse_header(compressed).n_samples == plain.header.n_samples


@pytest.mark.parametrize("kind", FILES)
def test_truncated_or_corrupt_gzip(open_bytes, kind):
    whole, compressed = (
        read_intensity(open_bytes(FILES[kind])),
        bytearray(gzip.compress(FILES[kind])),
    )
    for kept in range(20_000, 20_012):  # the trailer's length is then arbitrary
        assert parse_header(compressed[:kept]).n_samples < 60_000
    half = open_bytes(compressed[: len(compressed) // 2], "half.gz")
    assert half.header.notes[0].startswith("truncated")
    assert 9000 <= half.header.n_samples <= 10_000
    np.testing.assert_array_equal(read_intensity(half), whole[: half.header.n_samples])
    compressed[len(compressed) // 2] ^= 1
    with pytest.raises(BadFile, match="damaged gzip"):
        open_bytes(compressed, "flipped.gz")


@pytest.mark.parametrize(
    ("data", "name", "error"),
    [
        (b"", "a.sf", NotSearchData),
        (b"observing log", "a.log", NotSearchData),
        (gzip.compress(b"observing log", mtime=0), "a.log.gz", NotSearchData),
        (b"<html>404</html>", "a.SF", BadFile),
    ],
)
def test_unknown_content_fails_only_with_a_data_suffix(open_bytes, data, name, error):
    with pytest.raises(error):
        open_bytes(data, name)


def test_pipe_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe.sf")
    with pytest.raises(NotSearchData, match="regular"):
        open_observation(tmp_path / "pipe.sf")


def test_modified_file_raises_on_read(save_file):
    observation = open_observation(save_file(FILES["psrfits"]))
    save_file(FILES["psrfits"] + bytes(2880))
    with pytest.raises(BadFile, match="changed"):
        observation.read(0, 10)


def test_split_observation_is_joined(open_bytes):
    scale = np.random.default_rng(0).uniform(1, 2, (40, 8))
    scale[:25] = 1
    first = open_bytes(build_psrfits(ROWS[:25]), "a.sf")
    second = open_bytes(
        build_psrfits(ROWS[25:], subint={"NSUBOFFS": 25}, DAT_SCL=scale[25:]), "b.sf"
    )
    assert is_continuation(first.header, second.header)
    assert not is_continuation(second.header, first.header)
    for other in ({"beam": 2}, {"dec_deg": 0.0}, {"start_s": second.header.start_s + 0.002}):
        assert not is_continuation(first.header, replace(second.header, **other))
    joined, whole = (
        JoinedObservation([first, second]),
        open_bytes(build_psrfits(ROWS, DAT_SCL=scale)),
    )
    np.testing.assert_array_equal(read_intensity(joined, 12_345), read_intensity(whole, 12_345))
    part, time_s = joined.locate_parts(np.array([-0.001, 12.4, 12.5, 19.0]))
    assert (part.tolist(), time_s.tolist()) == ([0, 0, 1, 1], [-0.001, 12.4, 0, 6.5])


def test_gap_between_parts_is_marked_missing(open_bytes):
    whole = open_bytes(FILES["psrfits"])
    joined = JoinedObservation([ObservationSlice(whole, 0, 100), ObservationSlice(whole, 130, 70)])
    assert joined.read(95, 40).present.tolist() == [True] * 5 + [False] * 30 + [True] * 5
    np.testing.assert_array_equal(read_intensity(joined, 130), read_intensity(whole, 130, 70))
    with pytest.raises(IndexError):
        joined.read(150, 51)


def test_parts_may_differ_in_bit_order(open_bytes):
    bits = make_one_bit_noise(0.1)
    joined = JoinedObservation(
        [open_bytes(encode_psrfits(bits, order), order) for order in ("big", "little")]
    )
    np.testing.assert_array_equal(read_values(joined)[:, 0], np.concatenate([bits, bits]))
