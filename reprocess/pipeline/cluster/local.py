"""Dask workers as child processes of the driver, which run this module.

Dask's classes do not fit: LocalCluster's workers re-import the user's script, which then needs a
`__main__` guard, and its nanny gives up on a worker that dies during start-up; SubprocessCluster
has no TLS. These workers import TensorFlow while the scheduler starts, read its address and keys
from a pipe, and exit when that pipe closes, even if the driver was killed.
"""

import asyncio
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from reprocess.pipeline.cluster.tasks import load_libraries

WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",  # it samples 100 times a second
}


class LocalLauncher:
    log_location = "the messages above"

    def __init__(self, catalog: Path, max_count: int, thread_count: int = 1, gpu: str = "") -> None:
        """`gpu` is the workers' CUDA_VISIBLE_DEVICES."""
        self.max_count, self.thread_count = max_count, thread_count
        # With -P, workers import from the driver's sys.path and not from the working directory.
        self._command = [sys.executable, "-P", "-m", __name__, str(catalog), str(thread_count)]
        overrides = {"CUDA_VISIBLE_DEVICES": gpu, "PYTHONPATH": os.pathsep.join(sys.path)}
        self._environment = os.environ | WORKER_ENVIRONMENT | overrides
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._connection_message = b""

    def start(self, name: str) -> None:
        # Ctrl-C reaches the whole process group, and only the driver should handle it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._processes[name] = subprocess.Popen(
                [*self._command, name],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._send_connection(self._processes[name])

    def connect(self, address: str, security: Any) -> None:
        """Send the scheduler's `address` and Dask `security` to present and future workers."""
        self._connection_message = pickle.dumps((address, security))
        for process in self._processes.values():
            self._send_connection(process)

    def _send_connection(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin
        with suppress(BrokenPipeError):  # the worker has exited, and will be replaced
            process.stdin.write(self._connection_message)

    def list_active(self) -> set[str]:
        for name, process in list(self._processes.items()):
            if process.poll() is not None:
                self._processes.pop(name).communicate()
        return set(self._processes)

    def stop(self) -> None:
        """There is nothing to flush: a result is either committed or searched again."""
        for process in self._processes.values():
            process.kill()
        while self._processes:
            self._processes.popitem()[1].communicate()


async def run_worker(catalog: str, thread_count: str, name: str) -> None:
    from distributed import Worker  # the driver imports this module before it needs Dask

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    load_libraries(Path(catalog))
    with suppress(EOFError):  # the driver exited before it had a scheduler
        address, security = pickle.load(sys.stdin.buffer)
        threading.Thread(target=lambda: sys.stdin.read() or os._exit(0), daemon=True).start()
        worker = await Worker(
            address,
            name=name,
            nthreads=int(thread_count),
            host="127.0.0.1",
            protocol="tls",
            security=security,
            memory_limit=0,  # results are small, so pausing or spilling would free nothing
            dashboard_address="127.0.0.1:0",
        )
        await worker.finished()
    os._exit(0)  # without waiting for a running task


if __name__ == "__main__":
    asyncio.run(run_worker(*sys.argv[1:]))
