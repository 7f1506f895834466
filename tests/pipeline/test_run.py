"""`reprocess run` on this machine."""

import os
import subprocess
import sys

import pytest

import reprocess
from reprocess.cli.main import main
from tests.pipeline import sample_collection


def run_in_process(capsys, *arguments):
    status = main(["run", *map(str, arguments)])
    return status, *capsys.readouterr()


@pytest.fixture
def no_cluster(monkeypatch):
    monkeypatch.setattr("reprocess.pipeline.execution.session.open_cluster", None)


def test_a_burst_in_two_beams_is_two_rows_of_one_event(reference_run):
    rows = reprocess.query(
        reference_run.catalog, "FROM candidates WHERE accepted AND file LIKE 'a%'"
    )
    assert sorted(rows.file) == ["a1.sf", "a2.sf"]
    assert list(rows.dm) == pytest.approx([sample_collection.FRB.dm] * 2, abs=5)
    assert list(rows.time_s) == pytest.approx([sample_collection.FRB.time_s] * 2, abs=0.005)
    assert rows.event_id.nunique() == 1
    assert list(rows[rows.is_primary].beam) == [1]


def test_times_count_from_the_file_that_holds_the_burst(reference_run):
    (row,) = reprocess.query(
        reference_run.catalog, "FROM candidates WHERE file LIKE 'b%'"
    ).itertuples()
    assert row.file == "b second.sf"
    assert row.time_s == pytest.approx(
        sample_collection.LATE.time_s - sample_collection.SPLIT_S, abs=0.003
    )
    files = reprocess.query(reference_run.catalog, "FROM files WHERE file LIKE 'b%' ORDER BY file")
    assert (row.mjd - files.start_mjd[0]) * 86400 == pytest.approx(
        sample_collection.LATE.time_s, abs=0.003
    )
    assert list(files.seconds_searched) == pytest.approx([sample_collection.SPLIT_S] * 2)


def test_injected_bursts_reach_only_their_own_table(reference_run):
    tables = sample_collection.read_tables(reference_run.catalog)
    assert tables["injections"].recovered.sum() >= 5
    assert tables["candidates"].accepted.sum() == 3


def test_results_go_to_stdout_and_stderr_has_only_expected_lines(reference_run):
    assert "6 searched" in reference_run.result.stdout
    assert "1 skipped" in reference_run.result.stdout
    assert "a1.sf" in reference_run.result.stdout
    expected = (
        "Searching on",
        "GPU",
        "Dashboard: http://127.0.0.1:",
        "Pulsar",
        "%|",
        "Waiting",
        "Compil",
    )
    lines = reference_run.result.stderr.splitlines()
    assert [line for line in lines if not any(text in line for text in expected)] == []


def test_a_finished_run_opens_no_file_and_starts_no_cluster(
    reference_run, no_cluster, monkeypatch, capsys
):
    monkeypatch.setattr("reprocess.archive.directory.DirectoryCollection.open", None)
    status, out, _ = run_in_process(capsys, *reference_run.arguments)
    assert status == 0
    assert "7 finished earlier" in out
    assert "a1.sf" in out
    assert len(reprocess.query(reference_run.catalog, "FROM runs")) == 1
    assert len(list(reference_run.catalog.glob("parts/*/*"))) == 1


@pytest.mark.parametrize("option", [("--dm-max", "900"), ("--search", "both")])
def test_other_settings_are_refused_by_name(reference_run, option, capsys):
    status, _, err = run_in_process(capsys, *reference_run.arguments, *option)
    assert status == 1
    assert f"{option[0][2:].replace('-', '_')} was" in err


def test_an_unknown_collection_lists_near_matches(reference_run, tmp_path, capsys):
    arguments = ("--archive", reference_run.directory.parent, "--catalog", tmp_path / "new")
    status, _, err = run_in_process(capsys, "P000-TSET", *arguments)
    assert status == 1
    assert "P000-TEST" in err
    assert not (tmp_path / "new").exists()


def test_unreadable_files_alone_need_no_cluster(collection_directory, tmp_path, no_cluster, capsys):
    cut = collection_directory / "cut.sf"
    cut.write_bytes((collection_directory / "a1.sf").read_bytes()[:3000])
    for _ in range(2):  # a failure is tried again
        status, out, err = run_in_process(capsys, cut, "--catalog", tmp_path / "out")
        assert status == 1
        assert "1 failed" in out
    (row,) = reprocess.query(tmp_path / "out", "FROM files").itertuples()
    assert row.status == "failed"
    assert row.message in err


def test_a_dry_run_counts_and_writes_nothing(collection_directory, tmp_path, no_cluster, capsys):
    status, out, _ = run_in_process(
        capsys, collection_directory, "--catalog", tmp_path / "out", "--dry-run"
    )
    assert status == 0
    assert "To search: 7 files" in out
    assert str(sum(path.stat().st_size for path in collection_directory.iterdir())) in out
    assert not (tmp_path / "out").exists()


def test_a_missing_gpu_stops_the_run_immediately(collection_directory, tmp_path):
    command = sample_collection.build_command(
        collection_directory, "--catalog", tmp_path / "out", "--device", "gpu"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "gpu" in result.stderr.lower()
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_script_needs_no_main_guard(collection_directory, tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('a module of the working directory')")
    script = collection_directory / "mine.py"
    script.write_text(
        "import reprocess\n"
        "print('once')\n"
        "print(reprocess.run('P000-TEST/a1.sf', catalog='out', dashboard=False).best[0]['file'])\n"
    )
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.split() == ["once", "a1.sf"], result.stderr
