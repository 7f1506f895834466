"""format1.zip holds simulated files, and the stores that the format 1 release made of them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from reprocess.errors import NotSearchData
from reprocess.formats.files import open_observation
from reprocess.formats.fingerprint import compute_digest
from reprocess.formats.zarr_store.store import convert_to_store, open_store
from tests.formats.reading import read_intensity

UNCHANGED = ["simulated.sf", "dropped-rows.sf", "unsigned.fil"]
REINTERPRETED = ["signed.fil", "stokes.fil", "refdm.fil", "scan.sf", "negative-zero.sf"]


@pytest.fixture
def directory(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format1.zip"), tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", UNCHANGED + REINTERPRETED)
def test_store_reads_as_its_source_and_is_converted_again_if_outdated(directory, name):
    source, path = open_observation(directory / name), directory / f"{name}.zarr"
    store = open_store(path)
    np.testing.assert_equal(vars(store.header), vars(source.header))
    np.testing.assert_array_equal(read_intensity(store), read_intensity(source))
    assert store.header.is_simulated == (name == "simulated.sf")
    assert compute_digest(store) == compute_digest(source)
    convert_to_store(directory / name, path, stamp="unchanged")
    version = json.loads((path / "zarr.json").read_text())["attributes"]["reprocess_format"]
    assert version == (1 if name in UNCHANGED else 2)
    assert compute_digest(open_store(path)) == compute_digest(source)


def test_store_of_a_noise_diode_scan_is_skipped(directory):
    with pytest.raises(NotSearchData, match="CAL_MODE is SYNC"):
        open_store(directory / "diode.sf.zarr")
