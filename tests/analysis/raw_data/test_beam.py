"""`open_beam` gives the samples that were searched, from any place that still has them."""

import gzip
import os
import shutil

import numpy as np
import pytest

from reprocess.analysis.raw_data.beam import open_beam
from reprocess.archive.directory import build_entry
from reprocess.catalog.storage.encoding.schema import get_header_columns
from reprocess.errors import Unavailable
from reprocess.formats.files import open_observation
from reprocess.formats.fingerprint import compute_digest
from reprocess.formats.memory import InMemoryObservation, ObservationSlice
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.formats.sigproc import write_sigproc
from reprocess.formats.zarr_store.store import convert_to_store
from reprocess.simulate import backends
from tests.archive.conftest import portal  # noqa: F401
from tests.catalog.factories import make_pointing, open_writer

COLLECTION = "P268-2001MAY"


def make_observation(duration_s=4.096, seed=0):
    header = backends.multibeam(backends.survey(duration_s, start_day=52000, ra_deg=1, dec_deg=1))[
        0
    ]
    shape = header.n_samples, header.sample_bytes
    return InMemoryObservation(header, np.random.default_rng(seed).integers(0, 256, shape, "u1"))


def record_files(catalog, paths, **columns):
    """Commit `paths` as one searched pointing, and return their rows."""
    rows = []
    for path in paths:
        recording, entry = open_observation(path), build_entry(path)
        rows.append(
            get_header_columns(recording.header)
            | {"collection": COLLECTION, "pointing": "p", "file": path.name, "status": "done"}
            | {"path": str(path), "size_bytes": entry.size, "stamp": entry.stamp}
            | {"fingerprint": recording.header.fingerprint}
            | {"content_hash": compute_digest(recording), "location": str(path.parent)}
            | columns
        )
    _, _, candidates, injections, _ = make_pointing(0)
    open_writer(catalog).commit(COLLECTION, "p", rows, candidates[:0], injections[:0], {})
    return rows


def assert_samples_equal(beam, expected, start=5000, count=4000):
    actual, header = beam.observation.read(start, count), beam.observation.header
    assert header.n_samples == expected.header.n_samples
    np.testing.assert_array_equal(
        np.unpackbits(actual.packed, bitorder="big" if header.msb_first else "little"),
        np.unpackbits(expected.read(start, count).packed),
    )


def test_split_beam_is_joined_and_a_span_opens_only_its_files(tmp_path):
    whole, paths = make_observation(), [tmp_path / "b.sf", tmp_path / "a.sf"]
    for index, path in enumerate(paths):
        write_psrfits(path, ObservationSlice(whole, 8192 * index, 8192))
    first, second = record_files(tmp_path / "catalog", paths)
    beam = open_beam(tmp_path / "catalog", second)
    assert_samples_equal(beam, whole)
    assert (beam.get_start_s(first), beam.get_start_s(second)) == (0, 2.048)
    paths[0].unlink()
    assert open_beam(tmp_path / "catalog", second, (0.5, 1)).get_start_s(second) == 0
    with pytest.raises(Unavailable, match=r"b\.sf is missing"):
        open_beam(tmp_path / "catalog", second, (-0.5, 1))


def test_store_then_file_then_archive(tmp_path):
    whole, path, store = make_observation(), tmp_path / COLLECTION / "a.sf", tmp_path / "a.zarr"
    path.parent.mkdir()
    write_psrfits(path, whole)
    convert_to_store(path, store)
    (row,) = record_files(catalog := tmp_path / "catalog", [path], store=str(store))
    shutil.copytree(path.parent, tmp_path / "mirror" / COLLECTION, copy_function=shutil.copy)
    path.rename(tmp_path / "away")
    assert_samples_equal(open_beam(catalog, row), whole)
    shutil.rmtree(store)
    assert_samples_equal(open_beam(catalog, row, archive=str(tmp_path / "mirror")), whole)
    (tmp_path / "away").rename(path)
    assert_samples_equal(open_beam(catalog, row), whole)


@pytest.mark.parametrize("changed_sample", [0, 16000])
def test_changed_file_and_store_are_refused(tmp_path, changed_sample):
    whole, path, store = make_observation(), tmp_path / "a.sf", tmp_path / "a.zarr"
    write_psrfits(path, whole)
    (row,) = record_files(tmp_path / "catalog", [path], store=str(store))
    whole.packed[changed_sample] ^= 1
    write_psrfits(path, whole)
    os.utime(path, (1, 1))
    convert_to_store(path, store)
    with pytest.raises(Unavailable, match=r"a\.zarr has changed .* .*a\.sf has changed"):
        open_beam(tmp_path / "catalog", row)


@pytest.mark.parametrize("name", ["a.sf", "a.fil", "a.sf.gz"])
def test_portal_is_read_by_range_unless_gzipped(tmp_path, portal, name):  # noqa: F811
    whole, path = make_observation(512), tmp_path / name
    (write_sigproc if name == "a.fil" else write_psrfits)(path, whole)
    if is_gzipped := name.endswith(".gz"):
        path.write_bytes(gzip.compress(path.read_bytes(), 0))
    location = f"{portal.url}/collections/{portal.add(COLLECTION, {name: path.read_bytes()})}"
    (row,) = record_files(tmp_path / "catalog", [path], path=None, location=location, stamp="")
    assert_samples_equal(open_beam(tmp_path / "catalog", row), whole, start=1_000_000)
    assert (portal.bytes_sent < 0.15 * row["size_bytes"]) != is_gzipped
    assert len(portal.requests) < 70


def test_mirror_is_read_again(tmp_path):
    import fsspec

    whole, path = make_observation(), tmp_path / "a.sf"
    write_psrfits(path, whole)
    location = f"memory://{tmp_path.name}/{COLLECTION}"
    fsspec.filesystem("memory").pipe(f"{location}/a.sf", path.read_bytes())
    (row,) = record_files(tmp_path / "catalog", [path], path=None, location=location, stamp="")
    assert_samples_equal(open_beam(tmp_path / "catalog", row), whole)
