"""A simulated observation with a known burst, and the comparison of both devices on it."""

import numpy as np

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.errors import ReprocessError
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.samples import pack
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.dedisperse import triggers as on_cpu
from reprocess.search.dedisperse.cuda import triggers as on_gpu
from reprocess.search.dedisperse.cuda.jit import SIMULATED
from reprocess.search.dedisperse.triggers import Triggers
from reprocess.search.dm_plan import build_dm_plan
from reprocess.search.settings import SearchSettings

# The simulator takes microseconds for each sum, so it gets a far smaller block.
NCHAN, N_SAMPLES, DM_MAX = (4, 1500, 4) if SIMULATED else (96, 20_000, 300)


def run_self_test() -> None:
    """Raise unless the GPU finds a burst in RFI, and the same triggers as the CPU."""
    header = Header(np.linspace(1516.5, 1231.5, NCHAN), 3.0, 250e-6, N_SAMPLES, 8)
    settings = SearchSettings(dm_max=DM_MAX, width_max_ms=1 if SIMULATED else 50)
    time_s, dm = 0.4 * header.duration_s, 0.8 * settings.dm_max
    pyramid, plan = (
        Pyramid(_simulate_observation(header, time_s, dm)),
        build_dm_plan(header, settings),
    )
    triggers = on_gpu.find_triggers(pyramid, plan, settings)
    check_equal(triggers, on_cpu.find_triggers(pyramid, plan, settings))
    is_near = np.abs(triggers.table["time_s"] - time_s) < 4 * header.tsamp_s
    if not (is_near & (np.abs(triggers.table["dm"] - dm) < 4 * plan.levels[0].dm_step)).any():
        raise ReprocessError("the GPU failed its self-test: it missed a bright burst")


def check_equal(gpu: Triggers, cpu: Triggers) -> None:
    if not (np.array_equal(gpu.table, cpu.table) and np.array_equal(gpu.used, cpu.used)):
        raise ReprocessError(
            f"the GPU's results differ from the CPU's ({len(gpu.table)} and {len(cpu.table)} "
            "triggers), so they are not reliable: use --device cpu"
        )


def _simulate_observation(header: Header, time_s: float, dm: float) -> InMemoryObservation:
    n, nchan = header.n_samples, header.nchan
    data = np.random.default_rng(0).standard_normal((n, nchan))
    arrival = (time_s + compute_delay_s(dm, header.freqs_mhz, header.ref_freq_mhz)) / header.tsamp_s
    data[np.rint(arrival).astype(int), np.arange(nchan)] += 3 + 8 / nchan**0.5
    data[n // 10] += 5  # an impulse
    data[n // 5 : n // 4, 1] += 6  # narrowband RFI
    data[n // 2 :] += 4 / nchan**0.5 * np.sin(np.arange(n - n // 2) / 6)[:, None]  # hum
    levels = np.clip(128 + 12 * data, 1, 255).astype(np.uint8)
    levels[3 * n // 4 :][: n // 20] = 0  # padding
    levels[n // 8 :][: n // 50, : nchan // 2] = 0  # fill
    return InMemoryObservation(header, pack(levels, header))
