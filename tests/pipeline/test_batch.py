"""Job scripts and job replacement, against stand-ins for the queue's commands."""

import os
import shlex
from contextlib import ExitStack

import pytest
from distributed import Client, Security

from reprocess.errors import ReprocessError
from reprocess.pipeline.cluster import batch
from reprocess.pipeline.cluster.profiles import JobSpec, Profile
from reprocess.pipeline.cluster.startup import create_local_launchers, open_cluster
from reprocess.pipeline.cluster.worker_pool import WorkerPool
from reprocess.pipeline.settings import RunSettings


def create_launcher(kind, directory, **job):
    profile = Profile(kind=kind, workers=(JobSpec(**job),))
    tls_files = {"--tls-key": directory / "my key.pem"}
    return batch.BatchLauncher(
        profile, profile.workers[0], "tls://127.0.0.1:1", tls_files, directory / "l"
    )


@pytest.fixture(params=["slurm", "pbs"])
def queue(request, tmp_path, monkeypatch):
    """Its jobs are the files in a directory."""
    jobs, slurm = tmp_path / "jobs", request.param == "slurm"
    jobs.mkdir()
    reply = "Submitted batch job $$" if slurm else "$$.server"
    scripts = {
        "sbatch"
        if slurm
        else "qsub": f"[ -e ../closed ] && echo closed >&2 && exit 1; cat > $$; echo {reply};"
        ' printf %s "$2" > ../log_path',
        "squeue" if slurm else "qselect": "ls" if slurm else "ls | sed 's/$/.server/'",
        "scancel" if slurm else "qdel": 'rm "$@"',
    }
    for name, line in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd '{jobs}'\n{line}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(batch, "POLL_INTERVAL_S", -1)
    pool = WorkerPool()
    pool.launchers += [create_launcher(request.param, tmp_path, jobs=3, cores=4)]
    return pool, jobs


def test_jobs_follow_the_backlog_and_are_replaced(queue):
    pool, jobs = queue
    pool.scale_workers(backlog=5)
    assert len(list(jobs.iterdir())) == 2
    pool.scale_workers(backlog=1000)
    exited, *others = jobs.iterdir()
    exited.unlink()
    pool.scale_workers(backlog=1000)
    assert len(list(jobs.iterdir())) == 3
    assert set(others) < set(jobs.iterdir())
    pool.stop()
    assert not list(jobs.iterdir())


def test_jobs_that_never_connect_are_not_submitted_indefinitely(queue):
    pool, jobs = queue
    with pytest.raises(ReprocessError, match="exited before they connected"):
        for _ in range(5):
            pool.scale_workers(backlog=1000)
            for job in jobs.iterdir():
                job.unlink()


def test_jobs_that_worked_are_replaced_indefinitely(queue):
    pool, jobs = queue
    for serial in range(10):
        pool.scale_workers(backlog=1)
        pool.register_worker(f"reprocess{serial}-0")
        (job,) = jobs.iterdir()
        job.unlink()


def test_only_the_first_submit_failure_stops_the_run(queue):
    pool, jobs = queue
    (jobs.parent / "closed").touch()
    with pytest.raises(ReprocessError, match="failed: closed"):
        pool.scale_workers(backlog=1)
    (jobs.parent / "closed").unlink()
    pool.scale_workers(backlog=1)
    (jobs.parent / "closed").touch()
    pool.scale_workers(backlog=1000)
    assert len(list(jobs.iterdir())) == 1


@pytest.mark.parametrize(("kind", "request_"), [("slurm", "--gres=gpu:2"), ("pbs", ":ngpus=2")])
def test_a_gpu_job_shares_its_cores_among_dask_cuda_workers(tmp_path, kind, request_):
    script = create_launcher(kind, tmp_path, gpus=2, cores=16).build_script("name")
    arguments = shlex.split(script.strip().splitlines()[-1])
    options = dict(zip(arguments, arguments[1:], strict=False))  # noqa: RUF007 (the last repeat applies)
    assert request_ in script
    assert options["-m"] == "dask_cuda.cli"
    assert options["--nthreads"] == "8"
    assert f"--tls-key={tmp_path}/my key.pem" in arguments
    assert options["--preload"] == "reprocess.pipeline.cluster.tls"
    assert options["--dashboard-address"] == "127.0.0.1:0"


def test_a_scheduler_accepts_only_clients_with_its_keys(tmp_path):
    profile = tmp_path / "p.yaml"
    profile.write_text("kind: slurm\nhost: 127.0.0.1\nworkers:\n- cores: 1")
    settings = RunSettings(catalog=tmp_path, cluster=str(profile), dashboard=False)
    with ExitStack() as stack:
        client = open_cluster(settings, tmp_path, 1, stack).client
        assert client.run_on_scheduler(sum, [1, 2]) == 3
        # A client that trusts the scheduler, but has other keys.
        other_security = Security.temporary()
        other_security.tls_ca_file = (tmp_path / "tls" / "ca_file.pem").read_text()
        with pytest.raises(OSError):
            Client(
                client.scheduler.address, security=other_security, timeout=1, set_as_default=False
            )
    assert [path.stat().st_mode & 0o077 for path in tmp_path.glob("tls/*")] == [0] * 3


@pytest.mark.parametrize(
    ("cores", "gpus", "device", "expected"),
    [
        (4, "", "auto", [(4, 1)]),
        (20, "01", "auto", [(1, 8), (1, 8), (4, 1)]),
        (20, "01", "gpu", [(1, 8), (1, 8)]),
        (1, "01", "auto", [(1, 1)]),
    ],
)
def test_cores_are_distributed_and_never_oversubscribed(cores, gpus, device, expected):
    launchers = create_local_launchers(RunSettings(workers=cores, device=device), list(gpus))
    assert [(each.max_count, each.thread_count) for each in launchers] == expected


@pytest.mark.parametrize("name", ['a"b', "it's", "a\n#SBATCH --qos=x", "$(exit 1) 100%", "\udce9"])
def test_a_catalog_path_stays_text(queue, tmp_path, name):
    pool, jobs = queue
    kind = "slurm" if (tmp_path / "sbatch").exists() else "pbs"
    (directory := tmp_path / name).mkdir()
    pool.launchers = [create_launcher(kind, directory)]
    pool.scale_workers(backlog=1)
    (script,) = (os.fsdecode(job.read_bytes()) for job in jobs.iterdir())
    header, _, body = script.partition("export ")
    assert str(tmp_path) not in header
    assert f"--tls-key={directory}/my key.pem" in shlex.split(body)
    expected = (
        f"{directory}/l/".replace("%", "%%") + "%j.log" if kind == "slurm" else f"{directory}/l/"
    )
    assert os.fsdecode((tmp_path / "log_path").read_bytes()) == expected
