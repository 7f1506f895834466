"""Dask workers as Slurm or PBS jobs, whose scripts dask-jobqueue writes.

Its cluster classes do not fit: each has one kind of job, so CPU and GPU jobs cannot mix, and none
polls the queue, so a job that exits before it connects is never replaced or reported.
"""

import getpass
import logging
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

from distributed import Security

from reprocess.errors import ReprocessError
from reprocess.pipeline.cluster import tls
from reprocess.pipeline.cluster.profiles import JobSpec, Profile

# On import, dask-jobqueue 0.9 makes SIGINT exit with status 0, and fails outside the main thread.
with mock.patch("signal.signal"):
    from dask_jobqueue.pbs import PBSJob, pbs_format_bytes_ceil
    from dask_jobqueue.slurm import SLURMJob

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 30  # the queue's server is shared with all of the site's users
COMMAND_TIMEOUT_S = 120  # a busy server can take a minute to reply
JOB_CLASSES: dict[str, Any] = {"slurm": SLURMJob, "pbs": PBSJob}
LIST_COMMANDS = {"slurm": ["squeue", "--all", "-h", "-o", "%i", "-u"], "pbs": ["qselect", "-u"]}


def write_tls_files(security: Security, directory: Path) -> dict[str, Path]:
    """Save the workers' keys for this user alone. Returns the file for each worker option."""
    directory.mkdir(mode=0o700)
    contents, files = security.get_tls_config_for_role("worker"), {}
    for name in ("ca_file", "cert", "key"):
        path = files[f"--tls-{name.replace('_', '-')}"] = directory / f"{name}.pem"
        path.touch(mode=0o600)
        path.write_text(contents[name])
    return files


class BatchLauncher:
    def __init__(
        self, profile: Profile, spec: JobSpec, address: str, tls_files: dict[str, Path], logs: Path
    ) -> None:
        self.max_count, self.thread_count, self.log_location = spec.jobs, spec.cores, str(logs)
        self._profile, self._spec = profile, spec
        self._address, self._tls_files = address, tls_files
        self._job_class = JOB_CLASSES[profile.kind]
        self._job_ids: dict[str, str] = {}
        self._poll_time = time.monotonic()

    def build_script(self, name: str) -> str:
        spec = self._spec
        arguments = ["--protocol", "tls", "--memory-limit", "0", "--preload", tls.__name__]
        arguments += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        arguments += [f"{option}={path}" for option, path in self._tls_files.items()]
        if spec.gpus:  # dask-cuda starts a worker for each GPU, and has no --preload-nanny
            arguments += ["--nthreads", str(spec.cores // spec.gpus)]
            variable = f"DASK_DISTRIBUTED__NANNY__PRELOAD={[tls.__name__]}"
        else:
            arguments += ["--preload-nanny", tls.__name__]
            variable = "CUDA_VISIBLE_DEVICES="
        job = self._job_class(
            self._address,
            name=name,
            python=shlex.quote(sys.executable),
            job_name="reprocess",
            cores=spec.cores,
            processes=1 if spec.gpus else spec.cores,
            memory=spec.memory_bytes,
            walltime=spec.walltime,
            queue=spec.queue or None,
            account=spec.account or None,
            interface=self._profile.interface or None,
            worker_command="dask_cuda.cli" if spec.gpus else "distributed.cli.dask_worker",
            worker_extra_args=[shlex.join(arguments)],
            job_script_prologue=[shlex.join(["export", variable]), *spec.prologue],
            **self._build_resource_options(),
        )
        return str(job.job_script())

    def _build_resource_options(self) -> dict[str, Any]:
        spec = self._spec
        if self._profile.kind == "slurm":
            lines = ["--nodes=1", *([f"--gres=gpu:{spec.gpus}"] if spec.gpus else [])]
            return {"job_extra_directives": [*lines, *spec.directives]}
        select = f"select=1:ncpus={spec.cores}:mem={pbs_format_bytes_ceil(spec.memory_bytes)}"
        return {
            "resource_spec": select + (f":ngpus={spec.gpus}" if spec.gpus else ""),
            "job_extra_directives": ["-j oe", *spec.directives],
        }

    def _build_log_arguments(self) -> list[str]:
        """Arguments and not directives, in which a path's quotes and newlines would be syntax."""
        if any(line.startswith(("-o", "--output")) for line in self._spec.directives):
            return []
        if self._profile.kind == "pbs":
            return ["-o", f"{self.log_location}/"]
        if "\\" in self.log_location:
            raise ReprocessError(f"Slurm cannot log to {self.log_location}, which has a backslash")
        return ["--output", f"{self.log_location.replace('%', '%%')}/%j.log"]

    def start(self, name: str) -> None:
        Path(self.log_location).mkdir(exist_ok=True)
        command = [self._job_class.submit_command, *self._build_log_arguments()]
        reply = _run_command(command, self.build_script(name))
        if not (job_ids := _parse_job_ids(reply)):
            raise ReprocessError(f"{command[0]} printed no job ID, but {reply!r}")
        self._job_ids[name] = job_ids[-1]

    def list_active(self) -> set[str]:
        if time.monotonic() - self._poll_time > POLL_INTERVAL_S:
            self._poll_time = time.monotonic()
            try:
                reply = _run_command([*LIST_COMMANDS[self._profile.kind], getpass.getuser()])
                active = set(_parse_job_ids(reply))
                self._job_ids = {name: job for name, job in self._job_ids.items() if job in active}
            except ReprocessError as error:
                log.warning("%s; retrying in %d s", error, POLL_INTERVAL_S)
        return set(self._job_ids)

    def stop(self) -> None:
        if self._job_ids:
            try:
                _run_command([self._job_class.cancel_command, *self._job_ids.values()])
            except ReprocessError as error:  # also if a job has just exited
                log.warning("%s", error)


def _parse_job_ids(reply: str) -> list[str]:
    """Slurm prints `Submitted batch job 12` or `12`, and PBS prints `12.server`."""
    return re.findall(r"^(?:Submitted batch job )?(\d+)", reply, re.MULTILINE)


def _run_command(command: list[str], stdin: str = "") -> str:
    try:
        result = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            errors="surrogateescape",
            timeout=COMMAND_TIMEOUT_S,
        )
    except FileNotFoundError:
        raise ReprocessError(f"{command[0]} is not on PATH: run this on a login node") from None
    except subprocess.TimeoutExpired:
        raise ReprocessError(f"{command[0]} timed out after {COMMAND_TIMEOUT_S} s") from None
    if result.returncode:
        raise ReprocessError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout
