"""An observation is identified by its content, and no attempt destroys its results."""

import gzip
import os
import shutil
from dataclasses import replace
from functools import partial

import pytest

import reprocess
from reprocess.catalog.storage.rewrite import update_files
from reprocess.formats.files import open_observation
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.formats.zarr_store.store import convert_to_store
from tests.catalog.factories import set_label
from tests.pipeline import sample_collection
from tests.pipeline.inline import run_inline

PSRCAT = "PSRJ J0400-4000\nRAJ 04:00:00\nDECJ -40:00:00\nDM 300\n@-----\n"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "a.sf"
    sample_collection.write_beam(path, 0, 1, [sample_collection.FRB])
    return path


@pytest.fixture
def original(template, tmp_path):
    (tmp_path / "data").mkdir()
    return shutil.copyfile(template, tmp_path / "data" / "a.sf")


@pytest.fixture
def run(tmp_path):
    return partial(run_inline, catalog=tmp_path / "catalog")


@pytest.fixture
def query(tmp_path):
    return partial(reprocess.query, tmp_path / "catalog")


def get_accepted_ids(query):
    return query("FROM candidates WHERE accepted ORDER BY candidate_id").candidate_id.tolist()


def get_done_paths(query):
    return query("FROM files WHERE status = 'done' ORDER BY path").path.tolist()


def write_modified_copy(source, target, modify):
    observation = open_observation(source)
    packed = observation.read(0, observation.header.n_samples).packed.copy()
    modify(packed)
    write_psrfits(target, InMemoryObservation(observation.header, packed))


def invert_one_late_byte(packed):
    packed[-100, 0] ^= 255


def test_copies_count_once_within_a_run_and_across_collections(original, tmp_path, run, query):
    data, other = original.parent, tmp_path / "other"
    other.mkdir()
    (data / "0 link.sf").symlink_to(original)
    (data / "0.sf.gz").write_bytes(gzip.compress(original.read_bytes()))
    convert_to_store(original, data / "0.zarr")
    shutil.copyfile(original, other / "copy.sf")
    summary = run(data, other)
    assert (summary.n_done, summary.n_duplicates, summary.ok) == (1, 4, True)
    assert len(get_accepted_ids(query)) == 1
    copies = query("FROM files WHERE status <> 'done'")
    assert copies.duplicate_of.tolist() == ["data/a.sf"] * 4
    assert copies.message.str.contains("duplicate of data/a.sf").all()
    assert run(data, other).n_earlier == 5

    original.unlink()
    assert run(other).n_done == 0
    assert get_done_paths(query) == [str(other / "copy.sf")]


def test_two_formats_of_a_real_observation_count_once(real_data, run, query):
    summary = run(real_data / "askap")
    assert (summary.n_done, summary.n_duplicates) == (2, 1)
    assert query("FROM candidates WHERE accepted AND is_primary").dm.tolist() == pytest.approx(
        [475], abs=3
    )


@pytest.mark.parametrize("move", [shutil.move, shutil.copyfile])
@pytest.mark.parametrize("target", ["data/renamed.sf", "moved/data/a.sf"])
def test_a_moved_file_keeps_its_ids_and_labels(original, tmp_path, run, query, move, target):
    run(original.parent, scratch_limit="0")
    (candidate_id,) = get_accepted_ids(query)
    set_label(tmp_path / "catalog", candidate_id, "burst")
    target = tmp_path / target
    target.parent.mkdir(parents=True, exist_ok=True)
    move(original, target)
    original.unlink(missing_ok=True)
    summary = run(target.parent)
    assert (summary.n_done, summary.n_duplicates) == (0, 1)
    assert query("FROM candidates JOIN labels USING (candidate_id)").label.tolist() == ["burst"]
    assert get_done_paths(query) == [str(target)]
    assert run(target.parent).n_earlier == 1


def test_a_moved_archive_updates_its_rows(original, tmp_path, run, query):
    run("data", archive=tmp_path)
    moved = shutil.copytree(original.parent, tmp_path / "new/data", copy_function=shutil.copyfile)
    original.unlink()
    assert run("data", archive=moved.parent).n_earlier == 1
    assert query("SELECT location, path FROM files").values.tolist() == [
        [str(moved), str(moved / "a.sf")]
    ]


def test_a_new_file_may_take_a_renamed_files_name(original, run, query):
    run(original.parent)
    ids = get_accepted_ids(query)
    renamed = original.rename(original.with_name("b.sf"))
    sample_collection.write_beam(original, 5, 1)
    assert run(original.parent).n_done == 1
    assert get_accepted_ids(query) == ids
    assert get_done_paths(query) == [str(original), str(renamed)]
    assert run(original.parent).n_earlier == 2


def test_different_files_of_one_name_are_both_kept(original, tmp_path, run, query):
    (tmp_path / "mirror/data").mkdir(parents=True)
    sample_collection.write_beam(tmp_path / "mirror/data/a.sf", 5, 1, [sample_collection.LATE])
    archives = [tmp_path, tmp_path / "mirror"] * 2
    assert [run("data", archive=archive).n_done for archive in archives] == [1, 1, 0, 0]
    assert len(get_accepted_ids(query)) == 2


def test_a_copy_that_differs_in_one_byte_is_searched(original, run, query):
    write_modified_copy(original, original.with_name("cleaned.sf"), invert_one_late_byte)
    assert run(original.parent).n_done == 2
    files = query("FROM files")
    assert (files.fingerprint.nunique(), files.content_hash.nunique()) == (1, 2)


def test_a_copy_is_searched_once_its_original_is_overwritten(original, run, query):
    shutil.copyfile(original, original.with_name("b.sf"))
    run(original)
    run(original.with_name("b.sf"))
    sample_collection.write_beam(original, 5, 1)
    run(original)
    assert get_accepted_ids(query) == []
    assert run(original.parent).n_done == 1
    assert len(get_accepted_ids(query)) == 1


def unmount(path):
    path.unlink()
    path.symlink_to("unmounted")


DAMAGE = {
    "emptied": lambda path: os.truncate(path, 0),
    "truncated in the header": lambda path: os.truncate(path, 3000),
    "truncated in the samples": lambda path: os.truncate(path, path.stat().st_size // 3),
    "zeroed": lambda path: write_modified_copy(path, path, lambda packed: packed.fill(0)),
    "unmounted": unmount,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_fails_and_keeps_its_results(original, run, query, damage, caplog):
    run(original.parent)
    before = query("FROM candidates")
    DAMAGE[damage](original)
    summary = run(original.parent)
    assert (summary.n_failed, summary.ok) == (1, False)
    assert "earlier results are kept" in caplog.text
    assert len(before)
    assert query("FROM candidates").equals(before)
    assert query("SELECT status FROM files").status.tolist() == ["done"]


def test_outdated_results_are_kept_until_a_rerun(original, tmp_path, run, query, monkeypatch):
    (tmp_path / "psrcat.db").write_text(PSRCAT)
    run(original, psrcat=tmp_path / "psrcat.db")
    ids = get_accepted_ids(query)
    update_files(tmp_path / "catalog", "data", {"a.sf": {"algorithm_version": 1}})
    summary = run(original)
    assert (summary.n_done, summary.n_outdated) == (0, 1)
    assert "--rerun-outdated" in str(summary)
    assert run(original, rerun_outdated=True, dry_run=True).collections[0]["to_search"] == 1

    # The rerun reads the file under its new name, and times the burst 2 ms later.
    renamed = original.rename(original.with_name("b.sf"))
    monkeypatch.setattr(
        "reprocess.pipeline.pointing.shift_times",
        lambda table, _: table.assign(time_s=table.time_s + 0.002) if len(table) else table,
    )
    assert run(renamed, rerun_outdated=True).n_done == 1
    assert get_accepted_ids(query) == ids
    assert query("FROM candidates WHERE accepted").known_source.tolist() == ["J0400-4000"]
    summary = run(renamed, rerun_outdated=True)
    assert (summary.n_done, summary.n_outdated) == (0, 0)


def test_a_late_beam_does_not_drop_an_events_pulsar_name(original, tmp_path, run, query):
    (tmp_path / "psrcat.db").write_text(PSRCAT)
    run(original, psrcat=tmp_path / "psrcat.db")
    sample_collection.write_beam(
        original.with_name("b.sf"), 0, 2, [replace(sample_collection.FRB, snr=45)]
    )
    assert run(original.parent).n_done == 1
    assert query("FROM candidates WHERE accepted").known_source.tolist() == ["J0400-4000"] * 2


@pytest.mark.parametrize("is_moved_first", [False, True])
def test_format_1_rows_are_not_searched_again(original, tmp_path, run, query, is_moved_first):
    run(original)
    absent = dict.fromkeys(["fingerprint", "content_hash", "algorithm_version"])
    update_files(tmp_path / "catalog", "data", {"a.sf": absent})
    if not is_moved_first:
        assert run(original).n_outdated == 1
        assert query("FROM files").fingerprint.notna().all()
    moved = shutil.copyfile(original, original.with_name("b.sf"))
    original.unlink()
    assert run(moved).n_done == 0
    assert get_done_paths(query) == [str(moved)]


def test_a_rerun_removes_the_duplicates_of_format_1(original, tmp_path, run, query):
    run(original)
    update_files(tmp_path / "catalog", "data", {"a.sf": {"fingerprint": "hides the copy"}})
    run(shutil.copyfile(original, original.with_name("b.sf")))
    absent = dict.fromkeys(["fingerprint", "content_hash", "algorithm_version"])
    update_files(tmp_path / "catalog", "data", {"a.sf": absent, "b.sf": absent})
    assert len(get_accepted_ids(query)) == 2
    summary = run(original.parent, rerun_outdated=True)
    assert (summary.n_done, summary.n_duplicates) == (1, 1)
    assert len(get_accepted_ids(query)) == 1


def test_a_noise_diode_scan_is_skipped(original, run, query):
    content = original.read_bytes()
    original.write_bytes(content.replace(b"CAL_MODE= 'OFF ", b"CAL_MODE= 'SYNC"))
    summary = run(original)
    assert (summary.n_done, summary.n_skipped, summary.ok) == (0, 1, True)
    assert "noise diode" in query("FROM files").message[0]


def test_a_moved_catalogue_resumes_and_finds_its_stores(original, tmp_path, run):
    run(original)
    catalog = (tmp_path / "catalog").rename(tmp_path / "moved")
    assert run(original, catalog=catalog).n_earlier == 1
    (store,) = reprocess.query(catalog, "FROM files").store
    assert store.startswith(str(catalog))
    assert open_observation(store).header.beam == 1


@pytest.mark.parametrize("scratch", ["data", "data/..", "scratch"])
def test_scratch_inside_the_archive_hides_no_raw_data(original, tmp_path, run, query, scratch):
    options = {"archive": tmp_path, "scratch": tmp_path / scratch}
    run("all", **options)
    sample_collection.write_beam(original.with_name("b.sf"), 5, 1)
    summary = run("all", **options)
    assert (summary.collections, summary.n_done, summary.n_earlier) == (["data"], 1, 1)
    assert sorted(query("FROM files").file) == ["a.sf", "b.sf"]
