"""Ctrl-C and SIGTERM, at the moments when an exception would do most harm."""

import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from reprocess.pipeline.cluster import interrupts
from reprocess.pipeline.cluster.interrupts import DeferredSignals
from tests.pipeline import sample_collection

pytestmark = pytest.mark.usefixtures("ctrl_c")

# Signals itself as the named function begins, from a destructor, which drops any exception.
SIGNAL_INJECTOR = """
import pkgutil, signal, sys
from reprocess.cli.main import main
from reprocess.pipeline.cluster import interrupts

interrupts.GRACE_PERIOD_S = 600  # however busy the machine is

class Signal:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

owner, name = pkgutil.resolve_name(sys.argv[1]), sys.argv[2]
function = getattr(owner, name)
setattr(owner, name, lambda *args, **kwargs: bool(Signal()) and function(*args, **kwargs))
sys.exit(main(sys.argv[3:]))
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_everything_and_says_how_to_resume(collection_directory, tmp_path, stop):
    command = sample_collection.build_command(
        collection_directory, "--catalog", tmp_path / "out", "--workers", 1
    )
    driver = psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    sample_collection.wait_until(
        lambda: any(c.status == psutil.CONN_ESTABLISHED for c in driver.net_connections())
    )
    workers = driver.children()
    listening = [c.laddr.ip for c in driver.net_connections() if c.status == psutil.CONN_LISTEN]
    os.killpg(driver.pid, stop)
    _, err = driver.communicate(timeout=120)
    assert set(listening) == {"127.0.0.1"}
    assert driver.returncode == 128 + stop
    assert "the same command resumes" in err
    assert "Traceback" not in err
    assert workers
    assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize(
    "moment",
    [
        ("reprocess.pipeline.job", "find_collections"),
        ("distributed:Client", "start"),
        ("reprocess.pipeline.cluster.worker_pool:WorkerPool", "stop"),
    ],
    ids=["before the cluster", "while Dask starts", "while cleaning up"],
)
def test_a_signal_is_never_lost_and_leaves_no_staging_files(collection_directory, tmp_path, moment):
    out = tmp_path / "out"
    arguments = ["run", collection_directory / "quiet2.sf", "--catalog", out, "--no-dashboard"]
    command = [sys.executable, "-c", SIGNAL_INJECTOR, *moment, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 128 + signal.SIGINT
    assert result.stderr.endswith("the same command resumes.\n")
    assert "Traceback" not in result.stderr
    assert not list(out.glob(".staging/*"))


def test_a_signal_waits_for_a_safe_point_and_for_clean_up():
    steps = []
    with pytest.raises(KeyboardInterrupt), DeferredSignals() as deferred:
        try:
            deferred.raise_if_pending()
            signal.raise_signal(signal.SIGINT)
            steps.append("finished")
            deferred.raise_if_pending()
            steps.append("continued")
        finally:
            signal.raise_signal(signal.SIGINT)
            steps.append("cleaned up")
    assert steps == ["finished", "cleaned up"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_step_that_hangs_is_interrupted(monkeypatch):
    monkeypatch.setattr(interrupts, "GRACE_PERIOD_S", 0.05)
    ended = []
    with pytest.raises(KeyboardInterrupt), DeferredSignals():
        signal.raise_signal(signal.SIGINT)
        ended.append(threading.Event().wait(60))
    assert not ended


def test_an_ignored_signal_stays_ignored():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with DeferredSignals():
        assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN


def test_importing_batch_support_keeps_the_signal_handler():
    code = (
        "import signal, reprocess.pipeline.cluster.batch;"
        "assert signal.getsignal(signal.SIGINT) is signal.default_int_handler"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
