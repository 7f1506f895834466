"""Start a Dask scheduler in the driver, or connect to the user's."""

import logging
import pkgutil
from contextlib import ExitStack
from typing import Any

import dask
from distributed import Client, LocalCluster, Scheduler, SchedulerPlugin

import reprocess
from reprocess.errors import ReprocessError
from reprocess.pipeline.cluster.tls import patch_ssl_sockets
from reprocess.pipeline.cluster.worker_pool import WorkerPool

log = logging.getLogger(__name__)

DASK_CONFIG = {
    "distributed.scheduler.allowed-failures": 1000,  # the tasks count worker crashes themselves
    "distributed.admin.large-graph-warning-threshold": "1GB",
    "distributed.worker.profile.enabled": False,
}


def start_scheduler(
    pool: WorkerPool,
    stack: ExitStack,
    dashboard: bool,
    cluster_class: Any = LocalCluster,
    **options: Any,
) -> Client:
    """It requires TLS with temporary keys, because a Dask port runs any code that it is sent."""

    class RegistrationPlugin(SchedulerPlugin):
        def add_worker(self, scheduler: Scheduler, worker: str) -> None:
            pool.register_worker(scheduler.workers[worker].name)

    _configure_driver(stack)
    stack.enter_context(dask.config.set(DASK_CONFIG))
    try:
        cluster = cluster_class(
            security=True,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": dashboard, "plugins": [RegistrationPlugin()]},
            silence_logs=logging.CRITICAL,
            **{"n_workers": 0, "host": "127.0.0.1"} | options,
        )
    except (RuntimeError, ValueError) as error:
        raise ReprocessError(f"cannot start a Dask scheduler: {error}") from None
    stack.enter_context(cluster)
    stack.callback(pool.stop)  # runs first, or the scheduler would wait for busy workers
    if dashboard:
        log.info("Dashboard: http://127.0.0.1:%d/status", cluster.scheduler.http_server.port)
    return stack.enter_context(Client(cluster, set_as_default=False))


def connect_to_scheduler(address: str, stack: ExitStack) -> Client:
    _configure_driver(stack)
    try:
        client = stack.enter_context(Client(address, set_as_default=False))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ReprocessError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    # A standard-library call, because a process without this package cannot unpickle its tasks.
    get_version = (pkgutil.resolve_name, "reprocess:__version__")
    try:
        versions = {"the scheduler": client.run_on_scheduler(*get_version)}
    except ImportError:
        versions = {"the scheduler": None}
    for server, version in (versions | client.run(*get_version, on_error="return")).items():
        if version != reprocess.__version__:
            installed = f"reprocess {version}" if isinstance(version, str) else "no reprocess"
            raise ReprocessError(f"{server} has {installed}: install {reprocess.__version__} there")
    client.run_on_scheduler(patch_ssl_sockets)
    return client


def _configure_driver(stack: ExitStack) -> None:
    patch_ssl_sockets()
    for logger in map(logging.getLogger, ("distributed", "tornado", "bokeh")):
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
