"""CPU time and memory to convert a survey beam and read it back: `python -m benchmarks.store`."""

import argparse
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reprocess.core.header import Header
from reprocess.formats.files import read_header
from reprocess.formats.observation import Block
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.formats.zarr_store.store import convert_to_store, open_store

READ_SAMPLES = 4096  # per read


@dataclass
class RandomBits:
    header: Header

    def read(self, start: int, count: int) -> Block:
        shape = (count, self.header.sample_bytes)
        packed = np.random.default_rng(start).integers(256, size=shape, dtype=np.uint8)
        return Block(packed, np.ones(count, bool))


def measure_cpu_s(step: Callable[[], object]) -> float:
    start = time.process_time()
    step()
    return time.process_time() - start


def read_blocks(store: Path, starts: list[int]) -> None:
    observation = open_store(store)
    for start in starts:
        observation.read(start, min(READ_SAMPLES, observation.header.n_samples - start))


def read_source_header(source: Path) -> None:
    with source.open("rb") as file:
        read_header(file, source.name, source.stat().st_size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2100, help="the beam's length")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    header = Header(1516.5 - 3 * np.arange(96), 3, 250e-6, round(args.seconds / 250e-6), nbits=1)
    sequential_starts = list(range(0, header.n_samples, READ_SAMPLES))
    random_starts = np.random.default_rng(0).choice(sequential_starts, 100).tolist()
    with tempfile.TemporaryDirectory() as directory:
        source, store = Path(directory, "beam.sf"), Path(directory, "beam.zarr")
        write_psrfits(source, RandomBits(header))
        steps = {
            "read the header": lambda: read_source_header(source),
            "convert": lambda: convert_to_store(source, store),
            "read it all, in order": lambda: read_blocks(store, sequential_starts),
            "read 100 random blocks": lambda: read_blocks(store, random_starts),
            "check a store for reuse": lambda: convert_to_store(source, store),
        }
        times = []
        for _ in range(args.repeats):
            shutil.rmtree(store, ignore_errors=True)
            times.append([measure_cpu_s(step) for step in steps.values()])
        sizes = [path.stat().st_size for path in store.rglob("*") if path.is_file()]
        print(f"{source.stat().st_size / 1e6:.0f} MB of PSRFITS; ", end="")
    print(f"a store of {sum(sizes) / 1e6:.0f} MB in {len(sizes)} files")
    print(f"{'CPU s':<28}{'median':>8}{'worst':>8}")
    for name, column in zip(steps, zip(*times, strict=True), strict=True):
        print(f"{name:<28}{statistics.median(column):8.3f}{max(column):8.3f}")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
