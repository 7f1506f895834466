import random
import shutil
from pathlib import Path

import pytest

from reprocess.archive.collection import Entry
from reprocess.archive.directory import DirectoryCollection
from reprocess.archive.scratch import Scratch, measure_size_bytes
from reprocess.archive.settings import ArchiveSettings
from reprocess.errors import ReprocessError

SETTINGS = ArchiveSettings(scratch_limit="1kB")
COLLECTION = DirectoryCollection("P1", Path("/data/P1"), SETTINGS)


def write_store(store, size):
    store.mkdir(parents=True, exist_ok=True)
    (store / "zarr.json").write_bytes(bytes(size))
    return store


def search_file(scratch, name, size, existing=()):
    store = scratch.get_store_path(COLLECTION, Entry(name, size))
    assert scratch.reserve({store: size}, existing)
    write_store(store, size)
    scratch.release([store, *existing])
    return store


def test_the_least_recently_used_store_is_evicted_first(tmp_path):
    scratch = Scratch(SETTINGS, tmp_path)
    stores = [search_file(scratch, name, 400) for name in "abac"]
    assert [store.exists() for store in stores] == [True, False, True, True]


def test_the_stores_of_a_pointings_other_beams_are_pinned(tmp_path):
    scratch = Scratch(SETTINGS, tmp_path)
    oldest, newer = (search_file(scratch, name, 400) for name in "ab")
    search_file(scratch, "c", 400, existing=[oldest])
    assert (oldest.exists(), newer.exists()) == (True, False)


def test_the_limit_holds_and_reserved_stores_stay(tmp_path):
    rng = random.Random(4)
    for _ in range(3):  # each run takes over what the last left, finished or not
        scratch, reserved = Scratch(SETTINGS, tmp_path), []
        for _ in range(50):
            size = rng.randint(1, 600)
            store = scratch.get_store_path(COLLECTION, Entry(f"{rng.random()}.sf", size))
            while not scratch.reserve({store: size}):
                scratch.release([reserved.pop(rng.randrange(len(reserved)))])
            reserved.append(write_store(store, size))
            assert measure_size_bytes(tmp_path) <= 1000
            assert all(path.exists() for path in reserved)


def test_eviction_deletes_only_recorded_paths(tmp_path):
    names = ["precious.zarr", "night-202401011200.zarr", "x-0123456789ab.download"]
    user_stores = [write_store(tmp_path / "P1" / name, 2000) for name in names]
    scratch = Scratch(ArchiveSettings(scratch=str(tmp_path), scratch_limit="1kB"), Path())
    search_file(scratch, "huge.sf", 5000, existing=user_stores)
    assert sorted((tmp_path / "P1").iterdir()) == sorted(user_stores)


def test_stores_given_as_sources_are_not_evicted(tmp_path):
    stores = [search_file(Scratch(SETTINGS, tmp_path), name, 300) for name in "abc"]
    scratch = Scratch(ArchiveSettings(scratch_limit="0B"), tmp_path)
    scratch.protect(stores)
    search_file(scratch, "d", 1, existing=stores)
    assert all(store.exists() for store in stores)


def test_every_file_has_its_own_path_inside_scratch(tmp_path):
    scratch = Scratch(SETTINGS, tmp_path)
    collections = [COLLECTION, DirectoryCollection("P1", Path("/else/P1"), SETTINGS)]
    collections.append(DirectoryCollection("..", Path("/data"), SETTINGS))
    names = ["a/x.sf", "b/x.sf", "../../x.sf", "/x.sf", "x.SF", "x sf", ".."]
    paths = {scratch.get_store_path(c, Entry(n, 1)).resolve() for c in collections for n in names}
    assert len(paths) == 21
    assert {path.parents[1] for path in paths} == {scratch.directory}


@pytest.mark.parametrize(("free", "limit"), [(10**9, 5 * 10**8), (10**12, 10**11)])
def test_the_default_limit(tmp_path, monkeypatch, free, limit):
    usage = shutil.disk_usage(tmp_path)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert Scratch(ArchiveSettings(), tmp_path / "new").limit_bytes == limit


def test_sizes():
    sizes = {"500GB": 5 * 10**11, "1.5 t": 15 * 10**11, "2MiB": 2**21, "7B": 7, "0": 0}
    assert {s: ArchiveSettings(scratch_limit=s).parse_scratch_limit() for s in sizes} == sizes
    for text in ("100", "-1GB", "lots"):
        with pytest.raises(ReprocessError, match="size with a unit"):
            ArchiveSettings(scratch_limit=text)
