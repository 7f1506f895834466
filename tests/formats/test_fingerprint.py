import gzip
from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits

from reprocess.formats.files import open_observation
from reprocess.formats.fingerprint import compute_digest
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.psrfits_writer import copy_as_simulated, write_psrfits
from reprocess.formats.sigproc import write_sigproc
from reprocess.formats.zarr_store.store import convert_to_store
from tests.formats import literal
from tests.formats.reading import parse_header


def get_identity(path):
    recording = open_observation(path)
    return recording.header.fingerprint, compute_digest(recording)


@pytest.mark.parametrize(("nbits", "nchan"), [(1, 96), (1, 12), (2, 8), (4, 8), (8, 8), (16, 8)])
def test_every_format_of_an_observation_has_one_identity(save_file, tmp_path, nbits, nchan):
    data = literal.build_psrfits(literal.make_noise_rows(5, 64 * nchan * nbits), nchan, nbits)
    paths = [save_file(data), save_file(gzip.compress(data), "a.gz"), tmp_path / "a.fil"]
    write_sigproc(paths[2], open_observation(paths[0]))
    convert_to_store(paths[0], tmp_path / "a.zarr")
    (identity,) = {get_identity(path) for path in [*paths, tmp_path / "a.zarr"]}
    assert {parse_header(path.read_bytes()).fingerprint for path in paths} == {identity[0]}


def test_real_copies_match_and_beams_differ(real_data):
    paths = [real_data / "askap" / name for name in ("28.fil", "28.fits", "29.fil")]
    sigproc, psrfits, other_beam = map(get_identity, paths)
    assert sigproc == psrfits
    assert parse_header(paths[1].read_bytes()).fingerprint == sigproc[0] != other_beam[0]


@pytest.mark.parametrize("zero_rows", [3, 80])
def test_beams_that_start_with_zeros_differ(zero_rows):
    fingerprints = set()
    for beam in (1, 2):
        rows = [bytes(4096)] * zero_rows + literal.make_noise_rows(1, 4096, beam)
        fingerprints.add(
            parse_header(literal.build_psrfits(rows, primary={"IBEAM": beam})).fingerprint
        )
    assert len(fingerprints) == 2


def test_digest_detects_one_changed_bit_or_weight(save_file):
    rows = literal.make_noise_rows(4, 4096)
    weights = np.ones((4, 8))
    weights[3, 5] = 0
    copies = [
        literal.build_psrfits(rows),
        literal.build_psrfits([*rows[:3], bytes([rows[3][0] ^ 1]) + rows[3][1:]]),
        literal.build_psrfits(rows, DAT_WTS=weights),
        literal.build_psrfits(rows[:3]),
    ]
    fingerprints, digests = zip(*(get_identity(save_file(data)) for data in copies), strict=True)
    assert (len(set(fingerprints)), len(set(digests))) == (1, len(copies))


@pytest.mark.parametrize("write", [write_psrfits, write_sigproc])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, False), ({"is_simulated": True}, True), ({"source": "SIMULATED"}, True)],
)
def test_simulated_flag_survives_writing_and_conversion(
    open_bytes, tmp_path, write, fields, expected
):
    original = open_bytes(literal.build_sigproc(literal.make_noise_rows(1, 512)[0]))
    header = replace(original.header, **fields)
    write(tmp_path / "copy", InMemoryObservation(header, original.read(0, 64).packed))
    convert_to_store(tmp_path / "copy", tmp_path / "store")
    for name in ("copy", "store"):
        found = open_observation(tmp_path / name).header
        assert (found.is_simulated, found.source) == (expected, header.source)


@pytest.mark.parametrize("card_count", [0, 20, 21])  # 20 more fill the first header block
def test_marked_psrfits_copy_keeps_its_tables(save_file, tmp_path, card_count):
    cards = {f"KEY{index}": index for index in range(card_count)}
    source = save_file(literal.build_psrfits(literal.make_noise_rows(2, 64), primary=cards))
    copy_as_simulated(source, tmp_path / "copy.sf")
    assert open_observation(tmp_path / "copy.sf").header.is_simulated
    assert fits.getheader(tmp_path / "copy.sf")[:-1] == fits.getheader(source)
    data = source.read_bytes()
    assert (tmp_path / "copy.sf").read_bytes().endswith(data[data.index(b"XTENSION") :])
