"""The two tasks that Dask runs, and the initialisation of a worker.

The driver imports this too, so NumPy, Numba and TensorFlow are imported only inside the functions.
"""

import ctypes
import functools
import gc
import os
import platform
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import reprocess
from reprocess.archive.collection import hash_names
from reprocess.core import kernel_cache
from reprocess.errors import ReprocessError
from reprocess.pipeline.cluster.tls import patch_ssl_sockets
from reprocess.pipeline.settings import Settings
from reprocess.pipeline.work import InputFile, PointingOutcome, StoredBeam, build_failure_row
from reprocess.search import device

if TYPE_CHECKING:
    from reprocess.catalog.storage.commit import CatalogWriter
    from reprocess.crossmatch.psrcat import Psrcat
    from reprocess.pipeline.beam import BeamResult

MAX_CRASHES = 3  # of workers on one task; fewer could be pre-emptions or time limits
# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD of malloc.h: enough to reuse a block's arrays.
MALLOC_OPTIONS_BYTES = {-1: 256 * 2**20, -2: 64 * 2**20, -3: 32 * 2**20}
_initialization_lock = threading.Lock()


@dataclass(frozen=True)
class TaskContext:
    """What all tasks of a run share."""

    settings: Settings
    writer: CatalogWriter
    weights_digest: str
    run_directory: Path  # private to the run, inside the catalogue
    shared_paths: tuple[Path, ...] = ()
    version: str = reprocess.__version__


class IncompatibleWorkerError(ReprocessError):
    """A worker failed its checks. The arguments are the reason and the worker's address."""

    def __str__(self) -> str:
        return str(self.args[0])


def run_beam_task(inputs: list[InputFile], job: TaskContext) -> BeamResult:
    device_name = _initialize_worker(job)
    from reprocess.pipeline.beam import BeamResult, process_beam

    with _count_crashes(job, inputs[0].row["location"], inputs[0].row["file"]) as crash_error:
        if crash_error:
            return BeamResult([build_failure_row(each.row, crash_error) for each in inputs])
        return process_beam(inputs, job.settings, device_name)


def run_pointing_task(
    collection: str,
    name: str,
    beams: list[BeamResult | StoredBeam],
    job: TaskContext,
    psrcat: Psrcat | None,
) -> PointingOutcome:
    _initialize_worker(job)
    from reprocess.inference.model import load_model
    from reprocess.pipeline.pointing import finish_pointing

    with _count_crashes(job, collection, name) as crash_error:
        if crash_error:
            raise crash_error
        model = load_model(job.settings.classify.model)
        return finish_pointing(collection, name, beams, model, job.writer, job.settings, psrcat)


class WorkerCrashError(ReprocessError):
    """A task has crashed its worker MAX_CRASHES times."""


@contextmanager
def _count_crashes(job: TaskContext, *task_key: str) -> Iterator[WorkerCrashError | None]:
    """Count the workers that crashed in this task, as one byte each in a file.

    Dask's own count also includes tasks that were only queued on those workers.
    """
    counter_file = job.run_directory / hash_names(*task_key)
    with counter_file.open("ab") as file:
        crash_count = file.tell()
        file.write(b".")
    try:
        message = f"{crash_count} workers died while searching it, perhaps for lack of memory"
        yield WorkerCrashError(message) if crash_count >= MAX_CRASHES else None
    finally:
        if crash_count < MAX_CRASHES:
            counter_file.unlink(missing_ok=True)


def _initialize_worker(job: TaskContext) -> str:
    """Check this worker and load its libraries. Returns its device."""
    from distributed import get_worker

    try:
        with _initialization_lock:
            if job.version != reprocess.__version__:
                raise ReprocessError(f"it has reprocess {reprocess.__version__}, not {job.version}")
            _check_paths(job.run_directory, *job.shared_paths)
            load_libraries(job.settings.run.catalog)
            _check_model(job.settings.classify.model, job.weights_digest)
            return _choose_and_test_device(job.settings.run.device)
    except (ReprocessError, OSError, ImportError) as error:
        reason = f"the worker on {socket.gethostname()} cannot run tasks: {error}"
        raise IncompatibleWorkerError(reason, get_worker().address) from error


@functools.cache
def _check_paths(run_directory: Path, *shared_paths: Path) -> None:
    for path in (run_directory, *shared_paths):
        if not path.exists():
            raise ReprocessError(f"it does not see {path}, which must be on a shared file system")
    if not os.access(run_directory, os.W_OK):
        raise ReprocessError(f"it has no write permission for {run_directory}")


def _check_model(path: Path | None, weights: str) -> None:
    from reprocess.inference.model import get_weights_digest

    if get_weights_digest(path) != weights:
        raise ReprocessError("its model's weights differ from the driver's")


@functools.cache
def _choose_and_test_device(name: str) -> str:
    chosen = device.choose_device(name)
    if chosen == "gpu":
        device.run_self_test()
    return chosen


@functools.cache
def load_libraries(catalog: Path) -> None:
    """The slow part of a worker's start-up, which needs no scheduler."""
    patch_ssl_sockets()
    _configure_malloc()
    kernel_cache.share_compiler_lock(kernel_cache.choose_cache_directory(catalog / ".kernels"))
    gc.disable()  # imports create long-lived objects, which each collection would scan in vain
    try:
        from threadpoolctl import threadpool_limits

        import reprocess.pipeline.pointing  # noqa: F401
        from reprocess.inference.runtime import import_keras

        import_keras()
    finally:
        gc.freeze()
        gc.enable()
    # More BLAS threads would oversubscribe the cores and change the order of summation.
    threadpool_limits(1, "blas")


def _configure_malloc() -> None:
    """Dask has malloc return memory at once, and every large temporary array then page-faults."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in MALLOC_OPTIONS_BYTES.items():
            ctypes.CDLL(None).mallopt(parameter, size)
