import itertools
import os
from pathlib import Path

import pytest

from reprocess.archive.scratch import record_ownership
from reprocess.archive.settings import ArchiveSettings
from reprocess.archive.sources import resolve_sources
from reprocess.errors import ReprocessError, Unavailable


@pytest.fixture(autouse=True)
def create_tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [
        "mirror/P268-2001MAY/raw/A 1.SF",
        "mirror/P268-2001MAY/b.sf",
        "mirror/P268-2001MAY/._b.sf",
        "mirror/P268-2002JAN/b.sf",
        "mirror/P269-2001MAY/c[1].fil",
        "a/data/x.fil",
        "a/data/y.fil",
        "b/data/x.fil",
        "b/data/s.zarr/zarr.json",
        "b/data/s.zarr/data/0",
    ]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("abc")


def list_files(*sources, locations=None, ignore=(), **settings):
    settings = ArchiveSettings(portal_url="http://unused.invalid", **settings)
    collections = resolve_sources(sources, settings, locations, ignore)
    return {c.name: [entry.name for entry in c.list_entries()] for c in collections}


def test_names_patterns_and_all():
    assert list_files("P268-2001MAY", archive="mirror") == {"P268-2001MAY": ["b.sf", "raw/A 1.SF"]}
    assert list(list_files("P268-*", archive="mirror")) == ["P268-2001MAY", "P268-2002JAN"]
    assert len(list_files("all", "P268-*", "mirror/P269-2001MAY", archive="mirror")) == 3
    assert len(list_files("all", archive=Path("mirror").resolve().as_uri())) == 3


def test_a_name_as_the_shell_completes_it():
    assert list(list_files("P268-2001MAY/", archive="mirror")) == ["P268-2001MAY"]


def test_a_wrong_name_is_refused_before_any_work():
    with pytest.raises(ReprocessError, match=r"no collection P268-2001MAI .*: P268-2001MAY"):
        resolve_sources(["P268-2002JAN", "P268-2001MAI"], ArchiveSettings(archive="mirror"))
    with pytest.raises(ReprocessError, match="the archive miror is not a directory"):
        list_files("P268-2001MAY", archive="miror")
    with pytest.raises(ReprocessError, match=r"no such file.*x\.fil"):
        list_files("a/data/x.fill")


def test_loose_files_of_a_directory_are_one_collection():
    assert list_files("a/data/x.fil") == {"data": ["x.fil"]}
    both = {"data": ["x.fil", "y.fil"]}
    assert list_files("a/data/y.fil", "./a/../a/data/x.fil", "a/data/y.fil") == both
    assert list_files("a/data/x.fil", "a/data/") == list_files("a/data/*.fil") == both
    assert list_files("mirror/P269-2001MAY/c[1].fil") == {"P269-2001MAY": ["c[1].fil"]}


def test_find_entries_ignores_the_selection():
    (collection,) = resolve_sources(["a/data/x.fil"], ArchiveSettings())
    assert [entry.name for entry in collection.find_entries(["y.fil", "gone.fil"])] == ["y.fil"]


def test_nothing_is_listed_twice():
    Path("a/loop").symlink_to(Path("a").resolve())
    Path("a/again").symlink_to(Path("a/data").resolve())
    assert list_files("a/data/x.fil", "a", "a/data") == {"a": ["data/x.fil", "data/y.fil"]}


def test_two_directories_of_one_name_stay_apart_across_runs():
    assert list(list_files("a/data", "b/data")) == ["data", "b/data"]
    locations = {"data": str(Path("a/data").resolve())}
    assert list(list_files("b/data/x.fil", locations=locations)) == ["b/data"]
    locations["b/data"] = str(Path("b/data").resolve())
    assert list(list_files("b/data", "a/data", locations=locations)) == ["b/data", "data"]


def run_in_sequence(*runs, **settings):
    """The (collection, file) of a catalogue's rows, after a run on each of these."""
    locations, rows = {}, {}
    for run in runs:
        run_settings = ArchiveSettings(portal_url="http://unused.invalid", **settings)
        for collection in resolve_sources(run.split(), run_settings, locations, (), rows.get):
            for entry in collection.list_entries():
                locations[collection.name] = collection.location
                rows.setdefault(collection.name, set()).add(entry.name)
    return sorted(f"{name}:{file}" for name, files in rows.items() for file in files)


def test_a_part_of_a_searched_directory_keeps_its_collection():
    rows = ["a:data/x.fil", "a:data/y.fil"]
    assert run_in_sequence("a", "a/data") == run_in_sequence("a", "a/data/y.fil") == rows
    rows = ["P268-2001MAY:b.sf", "P268-2001MAY:raw/A 1.SF"]
    assert run_in_sequence("P268-2001MAY", "mirror/P268-2001MAY/raw", archive="mirror") == rows


def test_a_searched_subfolder_keeps_its_collection():
    assert run_in_sequence("a/data/x.fil", "a") == ["data:x.fil", "data:y.fil"]


def test_a_loose_file_does_not_claim_the_directories_beside_it():
    Path("a/z.fil").write_text("abc")
    assert run_in_sequence("a/z.fil", "a/data") == ["a:z.fil", "data:x.fil", "data:y.fil"]


def test_no_order_of_runs_doubles_or_misses_a_file():
    for name in ("a/z.fil", "a/data/deep/w.fil"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("abc")
    runs = ["a", "a/z.fil", "a/data", "a/data/x.fil", "a/data/deep", "a/data/deep/w.fil a/data"]
    for order in itertools.permutations(runs, 3):
        rows = run_in_sequence(*order, "a")
        assert sorted(row[-5:] for row in rows) == ["w.fil", "x.fil", "y.fil", "z.fil"], order


def test_a_store_is_one_file():
    assert list_files("b/data") == {"data": ["s.zarr", "x.fil"]}
    (collection,) = resolve_sources(["b/data/s.zarr/"], ArchiveSettings())
    (entry,) = collection.list_entries()
    assert (entry.name, entry.size, entry.is_store) == ("s.zarr", 6, True)


def test_scratch_stores_are_listed_only_when_alone():
    record_ownership(Path("b/data/s.zarr"))
    assert list_files("b", ignore=[Path("mirror")]) == {"b": ["data/x.fil"]}
    Path("b/data/x.fil").unlink()
    assert list_files("all", archive=".", ignore=[Path("mirror")]).keys() == {"a"}
    assert list_files("b") == {"b": ["data/s.zarr"]}


def test_what_is_named_is_searched_even_inside_the_catalogue():
    assert list(list_files("a", "a/data", ignore=[Path("a/data")])) == ["a", "data"]


def test_special_files_in_a_directory():
    os.mkfifo("a/data/pipe.fil")
    Path("a/data/dangling.fil").symlink_to("nowhere")
    Path(os.fsdecode(b"a/data/caf\xe9.fil")).write_text("abc")
    (collection,) = resolve_sources(["a/data"], ArchiveSettings())
    latin, dangling, *rest = collection.list_entries()
    assert (latin.name, len(rest)) == ("caf\\xe9.fil", 2)
    assert collection.get_local_path(latin).read_text() == "abc"
    with pytest.raises(Unavailable, match="No such file"):
        collection.read_header(dangling)
    with pytest.raises(ReprocessError, match="neither a regular file"):
        list_files("a/data/pipe.fil")


def test_a_file_changed_at_the_same_size_has_a_new_stamp():
    (collection,) = resolve_sources(["a/data/x.fil"], ArchiveSettings())
    before = collection.list_entries()
    assert collection.list_entries() == before
    os.utime("a/data/x.fil", (5, 5))
    assert collection.list_entries() != before


def test_filters():
    assert list_files("mirror", include="a*.sf, c[1].fil")["mirror"] == [
        "P268-2001MAY/raw/A 1.SF",
        "P269-2001MAY/c[1].fil",
    ]
    assert list_files("mirror/P268-2001MAY", exclude="raw/*") == {"P268-2001MAY": ["b.sf"]}


def test_a_list_as_notepad_saves_it():
    Path("a/list.txt").write_bytes(
        b"\xef\xbb\xbfP268-2001MAY \r\n\r\n# a remark\r\n  P269-*  # another\r\ndata/x.fil"
    )
    assert list(list_files("@a/list.txt", archive="mirror")) == [
        "P268-2001MAY",
        "P269-2001MAY",
        "data",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# nothing\n", "names nothing"),
        (b"@list.txt", "includes itself"),
        (b"@other.txt", "cannot read the list other.txt"),
        ("a".encode("utf-16"), "UTF-8"),
        ("a".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_bad_lists(content, cause):
    Path("list.txt").write_bytes(content)
    with pytest.raises(ReprocessError, match=cause):
        list_files("@list.txt")


def test_the_example_lists_resolve(portal):
    for semester in ("1997AUGT", "2001MAYT"):
        portal.add(f"P268-{semester}", {})
    lists = list((Path(__file__).parents[2] / "catalogs").glob("*.txt"))
    settings = ArchiveSettings(portal_url=portal.url)
    assert lists
    assert all(list(resolve_sources([f"@{path}"], settings)) for path in lists)
