import errno
import json
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

from reprocess.errors import BadFile, ReprocessError
from reprocess.formats.files import open_observation
from reprocess.formats.settings import FormatSettings
from reprocess.formats.zarr_store import store
from reprocess.formats.zarr_store.store import convert_to_store, open_store
from reprocess.formats.zarr_store.store_reader import DamagedStore
from tests.formats.literal import build_psrfits, build_sigproc, make_noise_rows
from tests.formats.reading import read_intensity

ROWS = make_noise_rows(9, 2400)
SCALE = np.random.default_rng(0).uniform(1, 2, (9, 24)).astype(np.float32)
SLOTS = np.array([0, 1, 2, 3, 5, 6, 7, 8, 9])
SCALED = build_psrfits(
    ROWS, 12, 2, 2, subint={"ZERO_OFF": 1.5}, DAT_SCL=SCALE, OFFS_SUB=(SLOTS + 0.5) * 0.4
)


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    """So that small files have several chunks and shards."""
    monkeypatch.setattr(store, "READ_BYTES", 4096)
    monkeypatch.setattr(store, "_ROW_CHUNK_BYTES", 256)
    monkeypatch.setattr(store, "_SHARD_CHUNKS", 3)


@pytest.fixture
def target(tmp_path):
    return tmp_path / "stores" / "beam.zarr"


@pytest.mark.parametrize(
    "file",
    [
        SCALED,
        build_psrfits(ROWS, 96, 1),
        build_sigproc(b"".join(ROWS), nchans=5, nbits=4, az_start=np.nan),
    ],
    ids=["scaled", "one bit", "sigproc"],
)
def test_store_matches_its_source(save_file, target, file):
    convert_to_store(source := save_file(file), target)
    original, copy = open_observation(source), open_observation(target)
    np.testing.assert_equal(vars(copy.header), vars(original.header))
    assert copy.original == original.original
    rng = np.random.default_rng(0)
    n = original.header.n_samples
    for start, end in [(0, n), (n, n), *np.sort(rng.integers(n, size=(30, 2))).tolist()]:
        found, expected = copy.read(start, end - start), original.read(start, end - start)
        np.testing.assert_array_equal(found.packed, expected.packed)
        np.testing.assert_array_equal(found.present, expected.present)
        np.testing.assert_equal(
            found.scaling and vars(found.scaling), expected.scaling and vars(expected.scaling)
        )
    assert [path.name for path in target.parent.iterdir()] == ["beam.zarr"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_xarray_reads_samples_scales_and_attributes(save_file, target):
    convert_to_store(save_file(SCALED), target)
    data = xr.open_zarr(target, chunks=None)
    assert data.samples.values[data.present.values.repeat(400)].tobytes() == b"".join(ROWS)
    np.testing.assert_array_equal(data.scale[SLOTS], SCALE.reshape(9, 2, 12))
    azimuth = data.logged[SLOTS, data.attrs["rows"]["logged"].index("TEL_AZ")]
    assert azimuth.values.tolist() == list(range(180, 189))
    assert data.coords["frequency_mhz"][0] == 1516.5
    assert data.attrs["rows"]["zero_offset"] == 1.5
    assert "BACKEND = 'FB_1BIT '" in data.attrs["original"]["cards"][0]


def test_store_is_reused_until_source_or_bit_order_changes(save_file, target):
    convert_to_store(source := save_file(build_psrfits(ROWS, 96, 1)), target)
    created_ns = (target / "zarr.json").stat().st_mtime_ns
    convert_to_store(source, target)
    assert (target / "zarr.json").stat().st_mtime_ns == created_ns
    assert open_store(target, FormatSettings("lsb")).header.bit_order == "lsb"
    convert_to_store(source, target, FormatSettings("lsb"))
    assert open_store(target).header.bit_order == "lsb"
    convert_to_store(save_file(build_psrfits(ROWS[::-1], 96, 1)), target, FormatSettings("lsb"))
    assert open_store(target).read(0, 200).packed.tobytes() == ROWS[-1]


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[20] ^= 4
    path.write_bytes(data)


DAMAGE = {
    "flipped": flip_bit,
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
    "removed": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "part", ["samples/c.1.0", "scale/c.0.0.0", "frequency_mhz/c.0", "zarr.json"]
)
def test_corruption_is_detected_and_repaired_by_conversion(save_file, target, part, damage):
    convert_to_store(source := save_file(SCALED), target)
    DAMAGE[damage](target / part)
    with pytest.raises(DamagedStore):
        read_intensity(open_store(target))
    convert_to_store(source, target)
    np.testing.assert_array_equal(
        read_intensity(open_store(target)), read_intensity(open_observation(source))
    )


def test_modified_attribute_fails_the_checksum(save_file, target):
    convert_to_store(save_file(SCALED), target)
    text = (target / "zarr.json").read_text()
    (target / "zarr.json").write_text(text.replace('"tsamp_s": 0.001', '"tsamp_s": 0.003'))
    with pytest.raises(DamagedStore):
        open_store(target)


def test_deleted_store_raises_on_read(save_file, target):
    convert_to_store(save_file(SCALED), target)
    observation = open_store(target)
    shutil.rmtree(target)
    with pytest.raises(DamagedStore):
        observation.read(0, 10)


def test_newer_format_is_rejected_and_preserved(save_file, target):
    convert_to_store(source := save_file(SCALED), target)
    metadata = json.loads((target / "zarr.json").read_text())
    metadata["attributes"]["reprocess_format"] = 3
    (target / "zarr.json").write_text(json.dumps(metadata))
    for use in (lambda: open_store(target), lambda: convert_to_store(source, target)):
        with pytest.raises(BadFile, match="format version 3"):
            use()


@pytest.mark.parametrize("name", ["thesis.tex", "samples/thesis.tex", "samples/c.txt"])
def test_conversion_never_replaces_other_files(save_file, target, name):
    (target / name).parent.mkdir(parents=True)
    (target / name).write_text("mine")
    source = save_file(SCALED)
    for path in (target, source):
        with pytest.raises(ReprocessError, match="left as it is"):
            convert_to_store(source, path)
    assert ((target / name).read_text(), source.read_bytes()) == ("mine", SCALED)


def test_failed_conversion_keeps_the_old_store_and_no_temporary_files(
    save_file, target, monkeypatch
):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (store.get_staging_directory(target) / "killed attempt").mkdir(parents=True)
    convert_to_store(save_file(SCALED), target)
    monkeypatch.setattr(store, "_write_rows", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        convert_to_store(save_file(build_psrfits(ROWS)), target)
    assert open_store(target).header.nchan == 12
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.filterwarnings("ignore:Object at")
def test_concurrent_conversions_succeed(save_file, target):
    source = save_file(SCALED)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: convert_to_store(source, target), range(4)))
    np.testing.assert_array_equal(
        read_intensity(open_store(target)), read_intensity(open_observation(source))
    )


def test_memory_does_not_grow_with_the_file(save_file, target, monkeypatch):
    monkeypatch.setattr(store, "READ_BYTES", 2**17)
    monkeypatch.setattr(store, "_ROW_CHUNK_BYTES", 2**14)
    peaks = []
    for row_count in (64, 256):
        source = save_file(build_psrfits(make_noise_rows(row_count, 49152), 96, 1))
        tracemalloc.start()
        convert_to_store(source, target)
        open_store(target).verify_checksums()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1e6  # the file grew by 9.7 MB
