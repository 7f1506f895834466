"""kill -9 at random moments. REPROCESS_KILLS sets the long test's count."""

import glob
import os
import random
import signal
import subprocess
import time
from functools import partial

import psutil
import pytest

import reprocess
from reprocess.catalog.storage import layout
from tests.pipeline import sample_collection


def kill_at_random(collection_directory, reference, root, targets, rng):
    """Runs to the end again and again, until `targets` is used up."""
    catalog_count = 0
    while targets:
        catalog_count += 1
        catalog = root / f"catalog{catalog_count}"
        command = sample_collection.build_command(
            collection_directory, "--catalog", catalog, "--workers", 1, "--no-dashboard"
        )
        while (status := _run_with_kills(command, catalog, targets, rng)) == -signal.SIGKILL:
            if layout.is_catalog(catalog):
                rows = reprocess.query(catalog, "FROM candidates")
                assert rows.candidate_id.is_unique
        if status:  # three kills in a row have hit one file, which then waits for the next run
            failed = reprocess.query(catalog, "FROM files WHERE status = 'failed'")
            assert len(failed)
            assert failed.message.str.contains("workers died").all()
            assert _run_with_kills(command, catalog, [], rng) == 0
        sample_collection.assert_catalogs_equal(catalog, reference)
        assert len(list(catalog.glob("parts/*/*"))) == 1


def _run_with_kills(command, catalog, targets, rng):
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
    while targets and _wait_for_random_moment(driver, catalog, rng):
        target = targets.pop()
        workers = driver.children()
        if target == "all":
            os.killpg(driver.pid, signal.SIGKILL)
        elif target == "driver":
            driver.kill()
            sample_collection.wait_until(
                lambda left=workers: not any(map(_is_alive, left))
            )  # no orphan stays
        elif workers:
            workers[0].kill()
        else:
            targets.append(target)
    return driver.wait(900)


def _wait_for_random_moment(driver, catalog, rng):
    """Soon after the run has changed something on disk, since start-up is most of its time."""
    if rng.random() < 0.15:
        time.sleep(rng.uniform(0, 3))
    else:
        pattern = rng.choice(["zarr/*/*", "parts/*/*", ".staging/*/*"])
        listing = partial(glob.glob, pattern, root_dir=catalog)  # Path.glob trips on a removal
        before = listing()
        sample_collection.wait_until(lambda: driver.poll() is not None or listing() != before)
        time.sleep(rng.expovariate(1 / 0.05))
    return driver.poll() is None


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_few_kills(reference_run, tmp_path):
    targets = ["all", "worker", "driver"]
    kill_at_random(
        reference_run.directory, reference_run.catalog, tmp_path, targets, random.Random(1)
    )


@pytest.mark.long
def test_many_kills(tmp_path):
    collection_directory = sample_collection.write_collection(tmp_path / "P000-TEST", n_quiet=10)
    assert (
        sample_collection.run_command(
            collection_directory, "--catalog", tmp_path / "reference_run", "--workers", 1
        ).returncode
        == 0
    )
    rng = random.Random(2)
    targets = rng.choices(["all", "worker", "driver"], k=int(os.getenv("REPROCESS_KILLS", "200")))
    kill_at_random(collection_directory, tmp_path / "reference_run", tmp_path, targets, rng)
