"""Open the Dask cluster that a run asks for: this machine, a profile, or a scheduler's address.

Dask and pydantic are imported in functions: a run with no work left needs neither.
"""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprocess.errors import ReprocessError
from reprocess.pipeline.cluster import tls
from reprocess.pipeline.cluster.local import LocalLauncher
from reprocess.pipeline.cluster.worker_pool import WorkerPool
from reprocess.pipeline.settings import RunSettings
from reprocess.search.device import list_gpus

if TYPE_CHECKING:
    from distributed import Client

    from reprocess.pipeline.cluster.profiles import Profile

log = logging.getLogger(__name__)

WORKER_MEMORY_BYTES = 2 * 10**9  # for TensorFlow and one beam's search
MAX_THREADS_PER_GPU = 8  # they share one interpreter lock


@dataclass(frozen=True)
class Cluster:
    client: Client
    worker_pool: WorkerPool
    waiting_for: str  # completes "Waiting for ..." while there are no workers


def check_cluster(settings: RunSettings) -> None:
    """Reject an invalid profile or a missing GPU before any work is planned."""
    profile = _load_profile(settings)
    if profile and profile.workers:
        if settings.device == "gpu" and not all(spec.gpus for spec in profile.workers):
            raise ReprocessError(
                f"--device gpu, but {settings.cluster} has jobs with no gpus; auto mixes the two"
            )
    elif profile or (settings.device == "gpu" and not settings.cluster):
        list_gpus("gpu")


def open_cluster(settings: RunSettings, directory: Path, backlog: int, stack: ExitStack) -> Cluster:
    """`directory` is private to the run, `backlog` counts its beams, and `stack` stops it all."""
    pool = WorkerPool()
    if not settings.cluster:
        client = _start_local_cluster(settings, pool, backlog, stack)
        return Cluster(client, pool, "the workers to load their libraries")

    from reprocess.pipeline.cluster.scheduler import connect_to_scheduler, start_scheduler

    profile = _load_profile(settings)
    if not profile:
        client = connect_to_scheduler(settings.cluster, stack)
        return Cluster(client, pool, f"workers to join {settings.cluster}")
    if profile.kind == "gpu-node":
        client = start_scheduler(pool, stack, settings.dashboard, **_build_cuda_options())
        return Cluster(client, pool, "dask-cuda to start its workers")
    from reprocess.pipeline.cluster.batch import BatchLauncher, write_tls_files

    host = None if profile.interface else profile.host or "0.0.0.0"
    client = start_scheduler(
        pool, stack, settings.dashboard, host=host, interface=profile.interface or None
    )
    tls_files = write_tls_files(client.security, directory / "tls")
    logs = settings.catalog / "logs"
    for spec in profile.workers:
        pool.launchers += [BatchLauncher(profile, spec, client.scheduler.address, tls_files, logs)]
    return Cluster(client, pool, f"{profile.kind.upper()} to start the jobs; they log to {logs}")


def create_local_launchers(settings: RunSettings, gpus: list[str]) -> list[LocalLauncher]:
    """A multi-threaded worker for each GPU, and a CPU worker for each remaining core."""
    core_count = settings.workers or _count_usable_cores()
    gpus = gpus[:core_count]
    thread_count = min(MAX_THREADS_PER_GPU, core_count // len(gpus)) if gpus else 0
    launchers = [LocalLauncher(settings.catalog, 1, thread_count, gpu) for gpu in gpus]
    if (spare_count := core_count - thread_count * len(gpus)) and settings.device != "gpu":
        launchers.append(LocalLauncher(settings.catalog, spare_count))
    return launchers


def count_planned_cores(settings: RunSettings) -> int | None:
    """The number of cores that a run would use, or None if only its scheduler knows."""
    profile = _load_profile(settings)
    if settings.cluster and not profile:
        return None
    batch_cores = sum(spec.jobs * spec.cores for spec in profile.workers) if profile else 0
    return batch_cores or settings.workers or _count_usable_cores()


def _start_local_cluster(
    settings: RunSettings, pool: WorkerPool, backlog: int, stack: ExitStack
) -> Client:
    gpus = list_gpus(settings.device)
    launchers = create_local_launchers(settings, gpus)
    core_count = sum(launcher.max_count * launcher.thread_count for launcher in launchers)
    log.info("Searching on the %s, with up to %d core(s)", "GPU" if gpus else "CPU", core_count)
    pool.launchers += launchers
    stack.callback(pool.stop)
    pool.scale_workers(backlog)  # first, so that workers and scheduler import in parallel
    from reprocess.pipeline.cluster.scheduler import start_scheduler

    client = start_scheduler(pool, stack, settings.dashboard)
    for launcher in launchers:
        launcher.connect(client.scheduler.address, client.security)
    return client


def _build_cuda_options() -> dict[str, Any]:
    try:
        from dask_cuda import LocalCUDACluster
    except ImportError:
        raise ReprocessError("a gpu-node needs dask-cuda: install reprocess[gpu]") from None
    return {
        "cluster_class": LocalCUDACluster,
        "n_workers": None,
        "threads_per_worker": max(1, _count_usable_cores() // len(list_gpus("gpu"))),
        "memory_limit": 0,
        "preload": [tls.__name__],
    }


def _load_profile(settings: RunSettings) -> Profile | None:
    """None if `settings.cluster` is unset or a scheduler's address."""
    name = settings.cluster
    if not name or "://" in name or (":" in name and name.rpartition(":")[2].isdecimal()):
        return None
    from reprocess.pipeline.cluster.profiles import read_profile

    return read_profile(name)


def _count_usable_cores() -> int:
    """Within the CPU and memory limits of a batch job or a container."""
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return max(1, min(CPU_COUNT, MEMORY_LIMIT // WORKER_MEMORY_BYTES))
