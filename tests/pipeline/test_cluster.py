"""A scheduler and workers started by their own commands, and the faults of a run."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import reprocess
from reprocess.archive.scratch import Scratch
from reprocess.errors import ReprocessError
from reprocess.pipeline.execution import session
from tests.pipeline import sample_collection

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class ExternalCluster:
    def __init__(self, directory):
        self.processes = []
        file = directory / "scheduler.json"
        self.start("scheduler", "--port", "0", "--scheduler-file", file)
        text = sample_collection.wait_until(lambda: file.exists() and file.read_text())
        self.address = json.loads(text)["address"]

    def start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "4"}  # which must not change any result
        self.processes.append(
            subprocess.Popen(
                command, env=environment, stderr=subprocess.DEVNULL, start_new_session=True
            )
        )
        return self.processes[-1]

    def add_worker(self, threads=1, nanny="--no-nanny"):
        """A nanny cannot be trusted to replace a worker: it gives up on one that dies at once."""
        preload = Path(__file__).with_name("fault_injection.py")
        options = ["--nthreads", str(threads), "--memory-limit", "0", "--preload", preload]
        return self.start("worker", self.address, nanny, *options)

    def wait_for_exit(self, process):
        status = process.wait(300)
        self.processes.remove(process)
        return status

    def kill(self, process):
        os.killpg(process.pid, signal.SIGKILL)
        self.wait_for_exit(process)

    def run(self, source, catalog, **options):
        return reprocess.run(source, catalog=catalog, cluster=self.address, **options)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = ExternalCluster(tmp_path_factory.mktemp("cluster"))
    cluster.add_worker()
    yield cluster
    while cluster.processes:
        cluster.kill(cluster.processes[-1])


@pytest.fixture
def catalog_path(tmp_path):
    return tmp_path / "catalog_path"


def read_files_table(catalog):
    return reprocess.query(catalog, "FROM files").set_index("file")


def test_a_file_that_kills_workers_fails_alone(cluster, collection_directory, catalog_path):
    sample_collection.write_beam(collection_directory / "poison.sf", 9, 3)
    sample_collection.write_beam(collection_directory / "valid.sf", 9, 4)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(
            cluster.run, collection_directory, catalog_path, include="poison.sf,valid.sf"
        )
        for _ in range(3):
            sample_collection.wait_until(lambda: running.done() or cluster.processes[-1].poll())
            assert not running.done(), running.result()
            status = cluster.wait_for_exit(cluster.processes[-1])
            cluster.add_worker()
            assert status == -signal.SIGKILL
        summary = running.result(600)
    assert (summary.n_done, summary.n_failed) == (1, 1)
    assert "3 workers died" in read_files_table(catalog_path).message["poison.sf"]


def test_a_late_beam_is_joined_with_stored_results(
    cluster, reference_run, collection_directory, catalog_path
):
    cluster.run(collection_directory, catalog_path, exclude="a1.sf,b second.sf")
    assert reprocess.query(catalog_path, "FROM candidates WHERE accepted").is_primary.tolist() == [
        True
    ]
    assert cluster.run(collection_directory / "a1.sf", catalog_path).n_done == 1
    assert cluster.run(collection_directory, catalog_path).n_done == 2
    sample_collection.assert_catalogs_equal(catalog_path, reference_run.catalog, is_redrawn=True)


def test_a_changed_file_replaces_its_rows(
    cluster, reference_run, collection_directory, catalog_path
):
    sample_collection.write_beam(collection_directory / "quiet2.sf", 2, 1, [sample_collection.LATE])
    assert cluster.run(collection_directory, catalog_path).n_accepted == 4
    sample_collection.write_beam(collection_directory / "quiet2.sf", 2, 1)
    assert cluster.run(collection_directory, catalog_path).n_done == 1
    sample_collection.assert_catalogs_equal(catalog_path, reference_run.catalog)


def test_a_file_that_vanishes_fails_and_is_retried(
    cluster, reference_run, collection_directory, catalog_path
):
    (collection_directory / ".vanish").touch()
    summary = cluster.run(collection_directory, catalog_path)
    assert (summary.n_done, summary.n_failed, summary.ok) == (5, 1, False)
    assert "No such file" in read_files_table(catalog_path).message["a2.sf"]
    (collection_directory / ".vanish").unlink()
    (collection_directory / ".a2.sf").rename(collection_directory / "a2.sf")
    assert cluster.run(collection_directory, catalog_path).ok
    sample_collection.assert_catalogs_equal(catalog_path, reference_run.catalog, is_redrawn=True)


def test_a_full_disk_stops_the_run_and_fails_no_file(
    cluster, reference_run, collection_directory, catalog_path
):
    (collection_directory / ".full").touch()
    with pytest.raises(ReprocessError, match="No space left"):
        cluster.run(collection_directory, catalog_path)
    assert "failed" not in set(read_files_table(catalog_path).status)
    (collection_directory / ".full").unlink()
    cluster.run(collection_directory, catalog_path)
    sample_collection.assert_catalogs_equal(catalog_path, reference_run.catalog)


def test_a_corrupt_store_is_rebuilt(
    cluster, reference_run, collection_directory, catalog_path, tmp_path
):
    cluster.run(collection_directory / "a1.sf", tmp_path / "first", scratch=tmp_path / "scratch")
    (shard,) = tmp_path.glob("scratch/*/a1*.zarr/samples/c*")
    with shard.open("r+b") as file:
        file.seek(1000)
        file.write(b"\xff" * 50_000)
    cluster.run(collection_directory, catalog_path, scratch=tmp_path / "scratch")
    sample_collection.assert_catalogs_equal(catalog_path, reference_run.catalog)


def test_stores_stay_within_the_scratch_limit(
    cluster, reference_run, collection_directory, catalog_path
):
    cluster.run(collection_directory, catalog_path, scratch_limit="1MB")
    sizes = [path.stat().st_size for path in catalog_path.glob("zarr/**/*") if path.is_file()]
    assert 0 < sum(sizes) <= 10**6
    sample_collection.assert_catalogs_equal(catalog_path, reference_run.catalog)


def test_two_runs_at_once_duplicate_nothing(
    cluster, reference_run, collection_directory, catalog_path
):
    command = sample_collection.build_command(
        collection_directory, "--catalog", catalog_path, "--cluster", cluster.address
    )
    drivers = [subprocess.Popen(command) for _ in range(2)]
    assert [driver.wait(600) for driver in drivers] == [0, 0]
    sample_collection.assert_catalogs_equal(catalog_path, reference_run.catalog)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": "0.0.1"}, "not 0.0.1"),
        ({"shared_paths": (Path("/no/such/archive"),)}, "does not see /no/such/archive"),
        ({"weights_digest": "other"}, "its model"),
    ],
)
def test_an_incompatible_worker_stops_the_run(
    cluster, collection_directory, catalog_path, monkeypatch, change, cause
):
    job = session.TaskContext
    monkeypatch.setattr(
        session, "TaskContext", lambda *given: dataclasses.replace(job(*given), **change)
    )
    with pytest.raises(ReprocessError, match=cause):
        cluster.run(collection_directory / "a1.sf", catalog_path)
    assert read_files_table(catalog_path).empty


def test_a_worker_of_another_version_is_found_at_the_start(
    cluster, collection_directory, catalog_path, monkeypatch
):
    monkeypatch.setattr(reprocess, "__version__", "9.9")
    with pytest.raises(ReprocessError, match=r"install 9\.9 there"):
        cluster.run(collection_directory / "a1.sf", catalog_path)


@pytest.mark.long
def test_workers_killed_added_and_retired(
    cluster, reference_run, collection_directory, catalog_path, monkeypatch, caplog
):
    monkeypatch.setattr("reprocess.pipeline.execution.progress.WORKER_WAIT_WARNING_S", 0)
    released = []
    monkeypatch.setattr(Scratch, "release", lambda *pointing: released.append(pointing))
    (collection_directory / ".hold").touch()
    cluster.kill(cluster.processes[-1])
    cluster.add_worker(threads=2)  # one to block and one to commit, in either order
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(cluster.run, collection_directory, catalog_path)
        try:
            sample_collection.wait_until(
                lambda: released and (collection_directory / ".held").exists()
            )
            cluster.kill(cluster.processes[-1])
            sample_collection.wait_until(lambda: "Waiting for workers" in caplog.text)
            with monkeypatch.context() as outdated:
                outdated.setenv("FAKE_VERSION", "0.0.1")
                cluster.wait_for_exit(cluster.add_worker(nanny="--nanny"))
        finally:
            (collection_directory / ".hold").unlink()
            cluster.add_worker(threads=4)
        assert running.result(600).ok
    assert "It is sent away" in caplog.text
    sample_collection.assert_catalogs_equal(catalog_path, reference_run.catalog)

    # The new worker has threads, as a GPU's does. Give them all of the beams at once.
    cluster.run(collection_directory, catalog_path.with_name("threaded"))
    sample_collection.assert_catalogs_equal(
        catalog_path.with_name("threaded"), reference_run.catalog
    )
