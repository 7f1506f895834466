"""The driver's event loop: keep a bounded window of pointings in flight until none is left.

Planning, downloads and compaction run in threads, and searches on the cluster. Each reports its
result by putting a callback on a queue, so that only the loop changes the driver's state.
"""

import logging
import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprocess.archive.collection import Collection, Entry
from reprocess.archive.scratch import Scratch
from reprocess.catalog.storage.compact import compact_catalog
from reprocess.errors import ReprocessError
from reprocess.pipeline.cluster.interrupts import DeferredSignals
from reprocess.pipeline.cluster.tasks import (
    IncompatibleWorkerError,
    WorkerCrashError,
    run_beam_task,
    run_pointing_task,
)
from reprocess.pipeline.cluster.thread_pool import DaemonThreadPool
from reprocess.pipeline.execution.progress import Progress
from reprocess.pipeline.execution.session import SCHEDULER_GONE, Session
from reprocess.pipeline.inputs import prepare_input, reserve_scratch
from reprocess.pipeline.planning import CollectionPlan, Planner
from reprocess.pipeline.work import (
    InputFile,
    PlannedPointing,
    PointingOutcome,
    Row,
    build_failure_row,
)

if TYPE_CHECKING:
    from distributed import Future

log = logging.getLogger(__name__)

TICK_INTERVAL_S = 1.0  # between updates of the worker pool and the progress bar
POLL_INTERVAL_S = 0.2  # the longest delay before a signal is noticed
BEAMS_PER_THREAD = 3  # in flight, so that no worker waits for the driver
PREFETCH_BEAMS = 26  # two more pointings, which are downloaded meanwhile
PLAN_AHEAD_BEAMS = 2000  # the next collection is planned once fewer than this are queued
MAX_SUBMISSIONS = 20  # of one pointing, when workers are lost through no fault of its files
RESULT_THREADS = 4  # each can block until a dead worker is replaced


@dataclass(eq=False)
class PointingTask:
    """A pointing between its reservation of scratch space and its commit."""

    work: PlannedPointing
    stores: list[Path]
    priority: int  # higher for earlier pointings, so that finished beams do not accumulate
    beams: list[list[InputFile]] = field(default_factory=list)
    futures: list[Future] = field(default_factory=list)  # the beams', then the pointing's
    searched_indices: set[int] = field(default_factory=set)
    submission_count: int = 0


class Driver:
    def __init__(self, session: Session, progress: Progress, stack: ExitStack) -> None:
        self._session, self._progress = session, progress
        self._settings = session.settings
        self._scratch = Scratch(session.settings.archive, session.settings.run.catalog)
        self._callbacks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._queued: deque[PlannedPointing] = deque()
        self._tasks: set[PointingTask] = set()
        self._deferred: list[tuple[Collection, list[Entry] | None]] = []
        self._unfinished_counts: Counter[str] = Counter()  # pointings, by collection
        self._queued_beams = self._active_beams = self._next_priority = 0
        self._thread_count = self._background_count = 0
        self._is_planning = self._has_committed = False
        # Unlike an executor's, a pool's threads do not delay the exit after Ctrl-C.
        self._planning_pool, self._compaction_pool, self._result_pool, self._download_pool = (
            stack.enter_context(DaemonThreadPool(size))
            for size in (1, 1, RESULT_THREADS, session.settings.archive.connections)
        )

    def run(self, collections: list[Collection], interrupts: DeferredSignals) -> None:
        self._deferred = [(collection, None) for collection in collections]
        while self._deferred:
            self._run_pass(interrupts)
        self._progress.show(is_final=True)

    def _run_pass(self, interrupts: DeferredSignals) -> None:
        unplanned, self._deferred = deque(self._deferred), []
        planner, next_tick = Planner(self._settings), 0.0
        while unplanned or self._queued or self._tasks or self._background_count:
            interrupts.raise_if_pending()
            plan_ahead = max(PLAN_AHEAD_BEAMS, 2 * BEAMS_PER_THREAD * self._thread_count)
            if unplanned and not self._is_planning and self._queued_beams < plan_ahead:
                self._is_planning = True
                plan = partial(planner.plan, *unplanned.popleft())
                self._run_in_background(self._planning_pool, plan, self._enqueue_plan)
            self._fill_window()
            if time.monotonic() > next_tick:
                self._tick()
                next_tick = time.monotonic() + TICK_INTERVAL_S
            try:
                callback = self._callbacks.get(timeout=POLL_INTERVAL_S)
            except queue.Empty:
                continue
            callback()

    def _enqueue_plan(self, plan: CollectionPlan) -> None:
        self._is_planning = False
        self._progress.add_plan(plan)
        self._scratch.protect(plan.source_stores)
        self._commit_unsearched(plan.rows)
        if plan.deferred:
            self._deferred.append((plan.collection, plan.deferred))
        self._queued += plan.pointings
        self._queued_beams += sum(len(work.beams) for work in plan.pointings)
        self._unfinished_counts[plan.collection.name] += len(plan.pointings)
        self._compact_if_finished(plan.collection)

    def _fill_window(self) -> None:
        window_beams = PREFETCH_BEAMS + BEAMS_PER_THREAD * self._thread_count
        while self._queued and self._active_beams < window_beams:
            work = self._queued[0]
            if (stores := reserve_scratch(work, self._scratch)) is None:
                return
            self._session.start_cluster(work.collection, self._scratch, max(self._backlog, 1))
            self._next_priority -= 1
            task = PointingTask(self._queued.popleft(), stores, self._next_priority)
            self._tasks.add(task)
            self._queued_beams -= len(work.beams)
            self._active_beams += len(work.beams)
            prepare = partial(prepare_input, scratch=self._scratch, settings=self._settings.format)
            if work.beams:
                callbacks = self._build_callbacks(partial(self._accept_inputs, task))
                self._download_pool.map_async(prepare, work.files, 1, *callbacks)
            else:
                self._submit(task)

    def _accept_inputs(self, task: PointingTask, results: list[InputFile | Row]) -> None:
        by_file = dict(zip(task.work.files, results, strict=True))
        failures = [result for result in results if not isinstance(result, InputFile)]
        self._commit_unsearched(failures)
        self._progress.add_searched(failures)
        for files in task.work.beams:
            if inputs := [each for f in files if isinstance(each := by_file[f], InputFile)]:
                task.beams.append(inputs)
        if task.beams:
            self._submit(task)
        else:
            self._finish(task)

    def _submit(self, task: PointingTask) -> None:
        """Submit a pointing's Dask graph: a task per beam, and one that joins them."""
        client, job, work = self._session.cluster.client, self._session.job, task.work
        options: dict[str, Any] = {"pure": False, "priority": task.priority}
        beams = client.map(run_beam_task, task.beams, job=job, **options) if task.beams else []
        arguments = (work.collection.name, work.name, [*beams, *work.stored_beams])
        pointing = client.submit(
            run_pointing_task, *arguments, job, self._session.psrcat, **options
        )
        task.futures = [*beams, pointing]
        task.submission_count += 1
        pointing.add_done_callback(lambda _: self._callbacks.put(partial(self._collect, task)))

    def _count_searched(self, task: PointingTask, indices: Iterable[int]) -> None:
        for index in set(indices) - task.searched_indices:
            task.searched_indices.add(index)
            self._progress.add_searched([each.row for each in task.beams[index]])

    def _collect(self, task: PointingTask) -> None:
        """In a thread: if its worker has just died, this blocks until the loop replaces it."""
        get_outcome = partial(_get_outcome, task.futures[-1])
        self._run_in_background(self._result_pool, get_outcome, partial(self._handle_outcome, task))

    def _handle_outcome(self, task: PointingTask, outcome: PointingOutcome | Exception) -> None:
        from distributed import KilledWorker  # a finished run never imports distributed

        may_retry = task.submission_count < MAX_SUBMISSIONS
        match outcome:
            case PointingOutcome():
                self._progress.add_outcome(outcome)
                self._has_committed = True
            case IncompatibleWorkerError() if (
                may_retry and self._has_committed and self._settings.run.cluster
            ):
                log.warning("%s. It is sent away", outcome)
                self._session.cluster.client.retire_workers([outcome.args[1]], close_workers=True)
                return self._submit(task)
            case KilledWorker() if may_retry:
                return self._submit(task)  # an external scheduler has a low allowed-failures
            case CancelledError():
                raise ReprocessError(SCHEDULER_GONE)
            case ReprocessError() | OSError() if not isinstance(outcome, WorkerCrashError):
                raise outcome
            case _:
                self._commit_unsearched(
                    [build_failure_row(i.row, outcome) for b in task.beams for i in b]
                )
        return self._finish(task)

    def _finish(self, task: PointingTask) -> None:
        self._count_searched(task, range(len(task.beams)))
        task.futures.clear()
        self._tasks.remove(task)
        self._active_beams -= len(task.work.beams)
        self._scratch.release(task.stores)
        self._unfinished_counts[task.work.collection.name] -= 1
        self._compact_if_finished(task.work.collection)

    def _commit_unsearched(self, rows: list[Row]) -> None:
        for collection in {row["collection"] for row in rows}:
            files = [row for row in rows if row["collection"] == collection]
            self._session.writer.commit(collection, None, files)
        self._progress.add_outcome(PointingOutcome(rows))

    def _compact_if_finished(self, collection: Collection) -> None:
        if not self._unfinished_counts[collection.name]:
            catalog = self._settings.run.catalog
            self._run_in_background(
                self._compaction_pool, partial(compact_catalog, catalog, collection.name)
            )

    def _tick(self) -> None:
        if self._session.has_cluster:
            self._thread_count = self._session.scale_workers(self._backlog)
            is_starved = self._thread_count == 0 and bool(self._tasks)
            self._progress.report_wait(self._session.cluster.waiting_for if is_starved else "")
        for task in self._tasks:
            self._count_searched(task, (i for i, f in enumerate(task.futures[:-1]) if f.done()))
        self._progress.show()

    @property
    def _backlog(self) -> int:
        """Unfinished beams. A pointing that is only joined again needs a worker too."""
        return max(self._queued_beams + self._active_beams, len(self._tasks))

    def _run_in_background(
        self,
        pool: DaemonThreadPool,
        function: Callable[[], Any],
        on_result: Callable[[Any], None] = lambda _: None,
    ) -> None:
        pool.apply_async(function, (), {}, *self._build_callbacks(on_result))

    def _build_callbacks(self, on_result: Callable[[Any], None]) -> list[Callable[[Any], None]]:
        """A pool's `callback` and `error_callback`, which pass their argument to the loop."""
        self._background_count += 1

        def handle_result(result: Any) -> None:
            self._background_count -= 1
            on_result(result)

        def raise_error(error: BaseException) -> None:
            raise error

        return [
            lambda result: self._callbacks.put(partial(handle_result, result)),
            lambda error: self._callbacks.put(partial(raise_error, error)),
        ]


def _get_outcome(future: Future) -> PointingOutcome | Exception:
    try:
        return future.result()
    except Exception as error:
        return error
