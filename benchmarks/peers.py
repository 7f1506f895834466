"""What the pipeline is compared with: TransientX, if it is on PATH, and plain NumPy."""

import math
import os
import re
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from reprocess.core.dispersion import compute_delay_s, compute_smearing_s
from reprocess.core.header import Header
from reprocess.formats.observation import Block, Observation
from reprocess.formats.samples import intensity
from reprocess.formats.sigproc import write_sigproc
from reprocess.simulate.burst import compute_dm_for_sweep

TRANSIENTX = shutil.which("transientx_fil")
# Those of its README, on one thread.
OPTIONS = (
    "-t 1 --zapthre 3.0 --fd 1 --overlap 0.1 --thre 7 --maxw 0.1 --snrloss 0.1 -l 2.0 --drop "
    "-z kadaneF 8 4 zdot"
)
DM_MAX = 5000.0
WIDTH_MAX_S = 0.1
NUMPY_BASELINE = (
    "NumPy: float32 shift-and-add and power-of-two boxcars over the same trial DMs as TransientX,\n"
    "with no cleaning, grouping or classifier; timed on one block and scaled to the whole file."
)


class Step(NamedTuple):
    downsample: int
    dm_low: float
    dm_step: float
    n_trials: int


def dm_plan(header: Header) -> list[Step]:
    """Trials two samples of sweep apart; halve the resolution where smearing reaches three.

    For a survey beam that is about as many trials as PRESTO's DDplan gives.
    """
    smear_per_dm_s = compute_smearing_s(1.0, header.freqs_mhz.mean(), header.channel_width_mhz)
    steps, dm, downsample = [], 0.0, 1
    while dm < DM_MAX:
        tsamp_s = downsample * header.tsamp_s
        dm_step = compute_dm_for_sweep(header, 2 * tsamp_s)
        n_trials = math.ceil((min(3 * tsamp_s / smear_per_dm_s, DM_MAX) - dm) / dm_step)
        steps.append(Step(downsample, dm, dm_step, n_trials))
        dm, downsample = dm + n_trials * dm_step, 2 * downsample
    return steps


@dataclass(frozen=True)
class PeerResult:
    candidates: pd.DataFrame
    cpu_s: float
    peak_gb: float


@dataclass(frozen=True)
class _Gapless:
    """SIGPROC has no way to mark a dropped row, so it is left as zeros."""

    observation: Observation

    @property
    def header(self) -> Header:
        return self.observation.header

    def read(self, start: int, count: int) -> Block:
        return replace(self.observation.read(start, count), present=np.ones(count, bool))


def peak_gb(pid: int) -> float:
    """A running process's peak memory. Unlike ru_maxrss, it does not inherit its parent's."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e9 if found else 0.0


def run_transientx(observation: Observation, scratch: Path) -> PeerResult:
    """Search a SIGPROC copy. Its time includes the picture that it draws of each candidate."""
    header = observation.header
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        directory = Path(name)
        write_sigproc(directory / "beam.fil", _Gapless(observation))
        lines = (f"{s[0]} 1 {s[1]} {s[2]} {s[3]} 0.1 {WIDTH_MAX_S}\n" for s in dm_plan(header))
        (directory / "plan").write_text("".join(lines))
        command = [str(TRANSIENTX), "-o", "out", "--ddplan", "plan", *OPTIONS.split()]
        with (directory / "log").open("w") as log:
            child = subprocess.Popen(
                [*command, "-f", "beam.fil"], cwd=directory, stdout=log, stderr=log
            )
            peak = 0.0
            while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
                peak = max(peak, peak_gb(child.pid))
                time.sleep(0.1)
        _, status, usage = ended
        if code := os.waitstatus_to_exitcode(status):
            tail = (directory / "log").read_text(errors="replace")[-500:]
            raise SystemExit(f"transientx_fil ended with status {code}:\n{tail}")
        texts = (path.read_text() for path in directory.glob("*.cands"))
        rows = [line.split("\t")[2:6] for text in texts for line in text.splitlines()]
    found = pd.DataFrame(rows, columns=["mjd", "dm", "width_ms", "snr"]).astype(float)
    found["time_s"] = (found.pop("mjd") - header.start_day) * 86400 - header.start_s
    return PeerResult(found, usage.ru_utime + usage.ru_stime, peak)


def numpy_cpu_s(observation: Observation, n_trials: int = 16) -> float:
    """See NUMPY_BASELINE. A trial costs the same for each sample at any DM and resolution."""
    header, plan = observation.header, dm_plan(observation.header)
    block = observation.read(0, min(header.n_samples, 1 << 15))
    start = time.process_time()
    data = np.ascontiguousarray(intensity(block, header).T)
    data -= data.mean(axis=1, keepdims=True)
    unpack_s = (time.process_time() - start) / data.shape[1]

    length = data.shape[1] - 2 * n_trials
    start = time.process_time()
    for dm in plan[0].dm_step * np.arange(n_trials):
        delays = compute_delay_s(dm, header.freqs_mhz, header.ref_freq_mhz) / header.tsamp_s
        series = np.zeros(length, np.float32)
        for channel, shift in zip(data, np.rint(delays).astype(int), strict=True):
            series += channel[shift : shift + length]
        series /= series.std()
        for width in 2 ** np.arange(int(math.log2(WIDTH_MAX_S / header.tsamp_s))):
            np.flatnonzero(series > 7 * math.sqrt(width))
            series = series[:-width] + series[width:]
    trial_s = (time.process_time() - start) / n_trials / length
    trials = sum(step.n_trials / step.downsample for step in plan)
    return header.n_samples * (unpack_s + trials * trial_s)
