"""Keep workers running: start as many as the backlog needs, and replace those that exit."""

import itertools
import logging
import math
import time
from typing import Protocol

from reprocess.errors import ReprocessError

log = logging.getLogger(__name__)

SUBMIT_RETRY_S = 60  # a full or paused queue rarely recovers sooner
EXTRA_START_FAILURES = 3  # tolerated in a row, beyond one for each process or job


class Launcher(Protocol):
    """Starts named processes or batch jobs, each of which runs one or more workers."""

    max_count: int  # processes or jobs at once
    thread_count: int  # files that each searches at once
    log_location: str

    def start(self, name: str) -> None: ...
    def list_active(self) -> set[str]: ...  # the names of those that are running or queued
    def stop(self) -> None: ...


class WorkerPool:
    def __init__(self) -> None:
        self.launchers: list[Launcher] = []
        self._serial_numbers = itertools.count()
        self._unregistered: set[str] = set()  # started, but not yet known to the scheduler
        self._start_failure_count = 0  # consecutive exits before registration
        self._working_launchers: set[Launcher] = set()  # whose `start` has succeeded
        self._retry_time = 0.0

    def register_worker(self, worker_name: object) -> None:
        """Dask names the workers of one job NAME-0, NAME-1 and so on."""
        self._unregistered.discard(str(worker_name).partition("-")[0])
        self._start_failure_count = 0

    def scale_workers(self, backlog: int) -> None:
        """Run enough workers for `backlog` files, within each launcher's `max_count`."""
        active = [launcher.list_active() for launcher in self.launchers]
        failed = self._unregistered.difference(*active)
        self._unregistered -= failed
        self._start_failure_count += len(failed)
        max_count = sum(launcher.max_count for launcher in self.launchers)
        if self._start_failure_count > max_count + EXTRA_START_FAILURES:
            raise ReprocessError(
                f"{self._start_failure_count} consecutive workers exited before they connected "
                f"to the scheduler: see {self.launchers[0].log_location}"
            )
        for launcher, names in zip(self.launchers, active, strict=True):
            target_count = min(launcher.max_count, math.ceil(backlog / launcher.thread_count))
            for _ in range(target_count - len(names)):
                if time.monotonic() > self._retry_time:
                    self._start_worker(launcher)

    def _start_worker(self, launcher: Launcher) -> None:
        """A launcher's first failure means an invalid profile; a later one is transient."""
        name = f"reprocess{next(self._serial_numbers)}"
        self._unregistered.add(name)
        try:
            launcher.start(name)
            self._working_launchers.add(launcher)
        except ReprocessError as error:
            if launcher not in self._working_launchers:
                raise
            log.warning("%s; retrying in %d s", error, SUBMIT_RETRY_S)
            self._unregistered.discard(name)
            self._retry_time = time.monotonic() + SUBMIT_RETRY_S

    def stop(self) -> None:
        for launcher in self.launchers:
            launcher.stop()
