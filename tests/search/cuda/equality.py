"""The GPU's triggers against the CPU's.

`make test-gpu` runs this file on a GPU. test_simulator.py runs it in the CUDA simulator, which has
to be enabled before Numba is imported, and which takes only the tiny cases.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from reprocess.core.header import Header
from reprocess.errors import BadFile, ReprocessError
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.observation import Block, Scaling
from reprocess.formats.samples import get_sample_dtype, pack
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.rfi import cleaner
from reprocess.search import device
from reprocess.search.beam_search import search_beam
from reprocess.search.dedisperse import triggers as on_cpu
from reprocess.search.dedisperse.cuda import levels, memory
from reprocess.search.dedisperse.cuda import triggers as on_gpu
from reprocess.search.dedisperse.cuda.jit import SIMULATED, cuda
from reprocess.search.dedisperse.triggers import ZERO_DM
from reprocess.search.dm_plan import build_dm_plan
from reprocess.search.settings import SearchSettings
from reprocess.simulate import backends, burst, interference, noise
from tests.search.reference import delays_s

CHUNK = 160
TINY = SearchSettings(dm_max=2.5, width_max_ms=2, snr_min=6)
needs_gpu = pytest.mark.skipif(SIMULATED, reason="hours in the simulator")


@pytest.fixture(scope="module", autouse=True)
def select_gpu():
    assert device.choose_device("gpu") == "gpu"
    if SIMULATED:
        from numba.cuda.simulator.kernel import BlockThread

        # The simulator polls its threads in a busy loop. Yielding there triples its speed.
        BlockThread.is_alive = lambda self: time.sleep(0) or threading.Thread.is_alive(self)


@pytest.fixture(autouse=True)
def uninitialized_memory(monkeypatch):
    """A GPU does not initialize the memory that it allocates."""
    rng = np.random.default_rng(0)

    def device_array(shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return cuda.to_device(
            np.resize(rng.integers(0, 256, 4099, "u1"), size).view(dtype).reshape(shape)
        )

    monkeypatch.setattr(cuda, "device_array", device_array)
    monkeypatch.setattr(on_gpu, "_idle_contexts", [])


@pytest.fixture
def small_chunks(monkeypatch):
    """Chunks, blocks and batches so small that a few hundred samples cross all their edges."""
    for module in cleaner, levels, memory:
        monkeypatch.setattr(module, "get_block_samples", lambda level: 16 if level else 32)
    monkeypatch.setattr(memory, "BATCH_PIXELS", 1)


class ScaledObservation(InMemoryObservation):
    """Rows of 50 samples with scales of their own, a dropped row, and a channel of no weight."""

    def read(self, start, count):
        header, samples = self.header, np.arange(start, start + count)
        rows = np.unique(samples // 50)
        edges = np.append(np.maximum(rows * 50 - start, 0), count)
        variation = np.sin(rows[:, None, None] + np.arange(header.nchan) + np.c_[: header.npol])
        weight = np.ones((len(rows), header.nchan), np.float32)
        weight[rows == 1, 2] = 0
        scaling = Scaling(
            edges, (0.7 + variation / 900).astype("f4"), (variation / 7).astype("f4"), weight
        )
        return Block(self.packed[start : start + count], samples // 50 != 4, scaling)


def simulate_observation(
    n_samples, nchan, nbits, seed=0, observation_type=InMemoryObservation, rising=False, **fields
):
    """Bursts across the edges of chunks and of the file, with every kind of RFI."""
    freqs = np.linspace(1516.5, 1231.5, nchan)[:: -1 if rising else 1]
    header = Header(freqs, 285 / (nchan - 1), 250e-6, n_samples, nbits, **fields)
    data = np.random.default_rng(seed).standard_normal((n_samples, header.npol, nchan))
    sweep = np.rint(delays_s(header, 2.2) / header.tsamp_s).astype(int)
    for start in (-1, 2 * CHUNK - 4, 2 * CHUNK + 60, n_samples - 7):
        for t in np.arange(2)[:, None] + start + sweep:
            inside = (t >= 0) & (t < n_samples)
            data[t[inside], :, np.flatnonzero(inside)] += 5
    data[30] += 6  # impulses of both signs
    data[CHUNK + 20 : CHUNK + 22] -= 6
    data[64:96, :, 1] += 8  # narrowband RFI
    hum = np.arange(min(3 * CHUNK, n_samples), min(4 * CHUNK, n_samples))
    data[hum] += 1.2 * np.sin(hum / 3)[:, None, None]

    if nbits == 32:
        values = (1e3 + 3.3 * data).astype(np.float32)
        values[40, :, 0], values[41, :, 3] = np.nan, np.inf
    else:
        sigma = {1: 1, 2: 1, 4: 1.5, 8: 10, 16: 700}[nbits]
        values = np.floor(data * sigma + 2 ** (nbits - 1)).clip(0, 2**nbits - 1)
        values = (values - header.signed * 2 ** (nbits - 1)).astype(get_sample_dtype(header))
    values[CHUNK - 3 : CHUNK + 6] = 0  # padding, in two runs too short for it within a chunk
    values[2 * CHUNK - 20 : 2 * CHUNK + 65, :, 2:4] = 0  # fill, in two channels
    return observation_type(header, pack(values, header))


def compare_devices(observation, settings=TINY, chunk_samples=CHUNK):
    pyramid, plan = (
        Pyramid(observation, settings.zap_mhz),
        build_dm_plan(observation.header, settings),
    )
    pyramid.chunk_samples = chunk_samples or pyramid.chunk_samples
    gpu, cpu = (each.find_triggers(pyramid, plan, settings) for each in (on_gpu, on_cpu))
    assert gpu.table.tolist() == cpu.table.tolist()
    assert gpu.used.tolist() == cpu.used.tolist()
    return gpu


def test_bursts_and_interference_across_chunks_batches_and_levels(small_chunks):
    triggers = compare_devices(
        simulate_observation(5 * CHUNK + 9, 8, 8), replace(TINY, width_max_ms=4)
    ).table
    assert set(triggers["level"]) == {0, 1, 2}
    assert {ZERO_DM, 0} < set(triggers["band"])
    crossing = triggers[
        (np.abs(triggers["time_s"] / 250e-6 - (2 * CHUNK - 4)) < 2) & (triggers["band"] == 0)
    ]
    assert crossing[crossing["snr"].argmax()]["dm"] == pytest.approx(2.2, abs=0.6)


@pytest.mark.parametrize(
    "layout",
    [
        {"nchan": 37, "nbits": 1},
        {"nchan": 17, "nbits": 2, "msb_first": False, "rising": True},
        {
            "nchan": 5,
            "nbits": 4,
            "npol": 4,
            "intensity_pols": (0, 1),
            "observation_type": ScaledObservation,
        },
        {"nchan": 6, "nbits": 16, "signed": True, "observation_type": ScaledObservation},
        {"nchan": 4, "nbits": 32, "npol": 2, "intensity_pols": (0, 1)},
    ],
    ids=lambda layout: f"{layout['nbits']} bits",
)
def test_every_depth_with_scales_gaps_and_polarisations(small_chunks, layout):
    settings = replace(TINY, width_max_ms=1, subbands=layout["nbits"] > 2)
    assert len(compare_devices(simulate_observation(2 * CHUNK + 70, **layout), settings).table) > 1


def test_a_quarter_without_data_and_a_chunk_without_any(small_chunks):
    observation = simulate_observation(3 * CHUNK, 8, 8)
    observation.packed[CHUNK : 2 * CHUNK] = 0
    triggers = compare_devices(observation, replace(TINY, width_max_ms=1, zap_mhz=((1200, 1280),)))
    assert len(triggers.table) > 1
    assert triggers.used[0] > 0 == triggers.used[-1]


def test_no_peak_is_lost_when_there_are_more_than_expected(small_chunks, monkeypatch):
    monkeypatch.setattr(memory, "INITIAL_PEAKS", 1)
    assert (
        len(compare_devices(simulate_observation(CHUNK, 4, 8), replace(TINY, width_max_ms=1)).table)
        > 1
    )


def test_a_shorter_file_reuses_the_gpu_memory(small_chunks):
    settings = replace(TINY, width_max_ms=2, subbands=False)
    compare_devices(simulate_observation(2 * CHUNK + 20, 4, 16), settings)
    before = on_gpu._idle_contexts[0]._arrays
    assert len(compare_devices(simulate_observation(CHUNK - 30, 4, 8), settings).table) > 1
    assert on_gpu._idle_contexts[0]._arrays is before


def test_threads_share_the_gpu_after_a_failed_read(small_chunks):
    class FailingObservation(InMemoryObservation):
        def read(self, start, count):
            if start == 2 * CHUNK:
                raise BadFile("a bad checksum")
            return super().read(start, count)

    settings = replace(TINY, width_max_ms=1, subbands=False)
    with pytest.raises(BadFile, match="checksum"):
        compare_devices(
            simulate_observation(3 * CHUNK, 4, 8, observation_type=FailingObservation), settings
        )
    observations = [
        simulate_observation(100 + seed, 4, 8, seed) for seed in range(memory.MAX_CONTEXTS + 2)
    ]
    with ThreadPoolExecutor(len(observations)) as pool:
        triggers = list(pool.map(lambda each: compare_devices(each, settings), observations))
    assert all(len(each.table) for each in triggers)
    assert len(on_gpu._idle_contexts) <= memory.MAX_CONTEXTS


def test_the_self_test_passes_and_detects_a_difference_in_the_last_bit(monkeypatch):
    device.run_self_test()

    def perturb_triggers(*arguments):
        triggers = on_cpu.find_triggers(*arguments)
        triggers.table["snr"][0] = np.nextafter(triggers.table["snr"][0], 0)
        return triggers

    monkeypatch.setattr(on_gpu, "find_triggers", perturb_triggers)
    with pytest.raises(ReprocessError, match="differ from the CPU's"):
        device.run_self_test()


@needs_gpu
@pytest.mark.parametrize(
    ("backend", "duration_s"), [("survey", 30), ("htru", 1), ("askap", 20), ("wideband", 1)]
)
def test_real_layouts_in_heavy_interference(backend, duration_s, monkeypatch):
    monkeypatch.setattr(memory, "BATCH_PIXELS", 1 << 22)
    header = getattr(backends, backend)(duration_s)
    bursts = [burst.Burst(0.3 * duration_s, 60, 2, 30)]
    observation = noise.simulate(header, 1, interference.HEAVY.scaled(3), bursts)
    assert len(compare_devices(observation, SearchSettings(), chunk_samples=None).table) > 10


@needs_gpu
def test_the_whole_search_gives_the_same_events():
    observation = simulate_observation(20_000, 96, 8)
    gpu, cpu = (search_beam(observation, device=name).events for name in ("gpu", "cpu"))
    assert len(cpu) > 1
    assert gpu.tobytes() == cpu.tobytes()
