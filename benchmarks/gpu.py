"""Time the first pass on a GPU, from packed bytes in host memory to triggers, copies included.

    python -m benchmarks.gpu

It needs only NumPy, Numba and numba-cuda-mlir, and checks each result against the CPU's.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from reprocess.core.header import Header
from reprocess.errors import ReprocessError
from reprocess.formats.memory import InMemoryObservation
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search import device
from reprocess.search.dedisperse import triggers as on_cpu
from reprocess.search.dedisperse.cuda import triggers as on_gpu
from reprocess.search.dedisperse.cuda.memory import MAX_CONTEXTS
from reprocess.search.dedisperse.cuda.self_test import check_equal
from reprocess.search.dm_plan import build_dm_plan
from reprocess.search.settings import SearchSettings
from reprocess.simulate import backends

CASES = {"survey beam": (backends.survey(), 50), "HTRU piece": (backends.htru(), 200)}  # target ms


def measure_search(header: Header, settings: SearchSettings, repeats: int) -> str:
    packed = np.random.default_rng(0).integers(
        0, 256, (header.n_samples, header.sample_bytes), "u1"
    )
    observation, plan = InMemoryObservation(header, packed), build_dm_plan(header, settings)

    def time_search(find_triggers):
        start = time.perf_counter()
        triggers = find_triggers(Pyramid(observation), plan, settings)
        return time.perf_counter() - start, triggers

    with ThreadPoolExecutor(MAX_CONTEXTS) as pool:
        list(pool.map(time_search, [on_gpu.find_triggers] * MAX_CONTEXTS))  # warm-up
        start = time.perf_counter()
        concurrent = list(pool.map(time_search, [on_gpu.find_triggers] * MAX_CONTEXTS * repeats))
        concurrent_s = (time.perf_counter() - start) / len(concurrent)
    sequential = [time_search(on_gpu.find_triggers) for _ in range(repeats)]
    _, (cpu_s, expected) = (time_search(on_cpu.find_triggers) for _ in range(2))
    for _, triggers in sequential + concurrent:
        check_equal(triggers, expected)
    gpu_s = np.median([seconds for seconds, _ in sequential])
    return (
        f"{gpu_s * 1e3:.1f} ms ({header.duration_s / gpu_s:.0f}x real time), "
        f"{concurrent_s * 1e3:.1f} ms each from {MAX_CONTEXTS} threads, "
        f"{cpu_s * 1e3:.0f} ms on one core; the same {len(expected.table)} triggers"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=5, help="the median of these is shown")
    repeats = max(parser.parse_args().repeats, 1)
    try:
        device.choose_device("gpu")
        device.run_self_test()
        print(*device.find_gpus().values())
        for name, (header, target_ms) in CASES.items():
            summary = measure_search(header, SearchSettings(), repeats)
            print(f"{name} (target {target_ms} ms): {summary}")
    except ReprocessError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
