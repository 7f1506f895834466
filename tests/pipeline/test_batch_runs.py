"""Whole runs through a stand-in `sbatch`, with real workers that join over TLS.

Without reprocess.pipeline.cluster.tls the driver fails at random, so the run is repeated.
"""

import os
import signal
from contextlib import suppress

import pytest

import reprocess
from tests.pipeline import sample_collection

pytestmark = pytest.mark.long

RUN_COUNT = 20
PROFILE = "kind: slurm\nhost: 127.0.0.1\nworkers:\n- cores: 2\n"
# A job is a process group, and its ID is that of the group.
COMMANDS = {
    "sbatch": 'cat > "$JOBS/script$$"; setsid bash "$JOBS/script$$" > "$JOBS/log$$" 2>&1 &\n'
    'echo $! >> "$JOBS/ids"; echo Submitted batch job $!',
    "squeue": 'for id in $(cat "$JOBS/ids"); do if kill -0 $id; then echo $id; fi; done',
    "scancel": "for id; do kill -KILL -- -$id; done",
}


@pytest.fixture
def stand_in_slurm(tmp_path, monkeypatch):
    for name, script in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o700)
    (tmp_path / "ids").touch()
    monkeypatch.setenv("JOBS", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    yield
    for job_id in (tmp_path / "ids").read_text().split():
        with suppress(ProcessLookupError):
            os.killpg(int(job_id), signal.SIGKILL)


@pytest.mark.parametrize("run_index", range(RUN_COUNT))
def test_a_run_through_sbatch_finds_the_burst(stand_in_slurm, tmp_path, run_index):
    beam, profile, catalog = tmp_path / "a.sf", tmp_path / "p.yaml", tmp_path / 'it\'s "out"'
    sample_collection.write_beam(beam, 0, 1, [sample_collection.FRB])
    profile.write_text(PROFILE)
    result = sample_collection.run_command(
        beam, "--catalog", catalog, "--cluster", profile, "--inject-fraction", 0
    )
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    accepted = reprocess.query(catalog, "FROM candidates WHERE accepted")
    assert accepted.dm.tolist() == [pytest.approx(sample_collection.FRB.dm, abs=5)]
    (log,) = tmp_path.glob("log*")  # a second job would mean that the first failed
    assert "Registered to:" in log.read_text()
    assert "tls://127.0.0.1" in log.read_text()
