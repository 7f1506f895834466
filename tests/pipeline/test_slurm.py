"""A profile against a real single-node Slurm on loopback: `make test-cluster`.

It needs root, and Debian's slurmd, slurmctld, slurm-client and munge. No service need be running.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.pipeline import sample_collection

pytestmark = pytest.mark.long

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={root}/munge.socket
StateSaveLocation={root}
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=main Nodes=localhost Default=YES State=UP
"""
PROFILE = """
kind: slurm
host: 127.0.0.1
workers:
  - jobs: 1
    cores: 2
    memory: 4GB
    walltime: 00:20:00
    queue: main
"""


def run_command(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def slurm(monkeypatch):
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
        pytest.skip("needs root, Slurm and munge")
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("Slurm listens at the address of this host's name, which is not loopback")
    with ExitStack() as stack:

        def start_daemon(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)

        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, for sockets
        root.chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        text = CONFIGURATION.format(
            root=root, host=host, ports=(find_free_port(), find_free_port())
        )
        (root / "slurm.conf").write_text(text)
        monkeypatch.setenv("SLURM_CONF", str(root / "slurm.conf"))
        subprocess.run(["mungekey", "--keyfile", root / "munge.key-file"], check=True)
        files = ("socket", "key-file", "pid-file", "seed-file", "log-file")
        start_daemon("munged", "--foreground", *(f"--{name}={root}/munge.{name}" for name in files))
        sample_collection.wait_until((root / "munge.socket").exists, 30)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D", "-N", "localhost")
        sample_collection.wait_until(lambda: run_command("sinfo", "-h", "-o", "%T") == ["idle"], 60)
        stack.callback(run_command, "scancel", "--partition", "main")
        yield


def test_the_driver_as_a_job_replaces_a_cancelled_job(slurm, reference_run, tmp_path, monkeypatch):
    def list_worker_jobs():
        return run_command("squeue", "-h", "--name", "reprocess", "-o", "%i")

    catalog = tmp_path / "my catalogue"
    (tmp_path / "slurm.yaml").write_text(PROFILE)
    monkeypatch.setenv("REPROCESS", str(Path(sys.executable).with_name("reprocess")))
    script = Path(__file__).parents[2] / "cluster" / "driver.sbatch"
    arguments = [reference_run.directory, "--catalog", catalog, "--cluster", "slurm.yaml"]
    driver = subprocess.Popen(["sbatch", "--wait", script, *arguments], cwd=tmp_path)
    sample_collection.wait_until(
        lambda: driver.poll() is not None or list(catalog.glob("zarr/*/*.zarr")), 200
    )
    assert driver.poll() is None, next(tmp_path.glob("*.log")).read_text()
    assert [key.stat().st_mode & 0o077 for key in catalog.glob(".staging/*/tls/*")] == [0] * 3
    run_command("scancel", *list_worker_jobs())

    assert driver.wait(600) == 0, next(tmp_path.glob("*.log")).read_text()
    sample_collection.assert_catalogs_equal(catalog, reference_run.catalog)
    logs = [log.read_text() for log in catalog.glob("logs/*.log")]
    assert len(logs) == 2
    assert all("tls://127.0.0.1" in log for log in logs)
    assert not list(catalog.glob(".staging/*/tls"))
    sample_collection.wait_until(lambda: not list_worker_jobs(), 60)
