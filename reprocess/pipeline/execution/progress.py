"""The progress bar, which also updates the counts of the run's summary."""

import logging
import sys
import time
from contextlib import ExitStack

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from reprocess.core.terminal import escape_control_characters
from reprocess.pipeline.execution.summary import Summary
from reprocess.pipeline.planning import CollectionPlan
from reprocess.pipeline.work import PointingOutcome, Row

log = logging.getLogger(__name__)

WORKER_WAIT_WARNING_S = 30  # with no workers, before the first warning
WARNING_INTERVAL_S = 600
# A log gets a line after each tenth of the elapsed time, within these limits.
LOG_INTERVAL_FRACTION, MIN_LOG_INTERVAL_S, MAX_LOG_INTERVAL_S = 0.1, 10, 600
BAR_FORMAT = "{percentage:3.0f}%|{bar:20}| {desc} [{elapsed} elapsed, {remaining} left]"


class Progress:
    """The bar counts bytes, since files differ in size a thousandfold."""

    def __init__(self, summary: Summary, stack: ExitStack) -> None:
        self._summary, self._stack = summary, stack
        self._is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar: tqdm | None = None
        self._unplanned_count = len(summary.collections)
        self._planned_count = self._file_count = self._planned_bytes = self._done_bytes = 0
        self._start_time = self._last_shown = time.monotonic()
        self._first_result: tuple[float, int] | None = None  # the time, and the bytes done
        self._next_warning: float | None = None

    def add_plan(self, plan: CollectionPlan) -> None:
        name = escape_control_characters(plan.collection.name)
        file_count = sum(work.file_count for work in plan.pointings)
        if plan.error:
            self._summary.unlisted.append(plan.collection.name)
            log.warning("%s was not searched: %s", name, escape_control_characters(plan.error))
        elif not (file_count or plan.rows or plan.finished_count or plan.deferred):
            log.warning("%s holds no files, or none that pass the filters", name)
        self._summary.n_earlier += plan.finished_count
        self._summary.n_outdated += plan.outdated_count
        self._file_count += file_count + len(plan.rows)
        self._planned_bytes += sum(work.size_bytes for work in plan.pointings)
        self._planned_count += bool(file_count)
        self._unplanned_count -= plan.is_first_pass

    def add_searched(self, rows: list[Row]) -> None:
        self._done_bytes += sum(row["size_bytes"] for row in rows)

    def add_outcome(self, outcome: PointingOutcome) -> None:
        self._summary.add_outcome(outcome)
        for row in outcome.rows:
            if row["status"] == "failed":
                text = f"{row['collection']}/{row['file']} failed: {row['message']}"
                log.warning("%s", escape_control_characters(text))

    def report_wait(self, reason: str) -> None:
        """`reason` is empty while there are workers."""
        now = time.monotonic()
        if not reason or self._next_warning is None:
            self._next_warning = now + WORKER_WAIT_WARNING_S if reason else None
        elif now > self._next_warning:
            log.warning("Waiting for %s", reason)
            self._next_warning = now + WARNING_INTERVAL_S

    def show(self, is_final: bool = False) -> None:
        """A terminal gets a bar. A log gets whole lines, at growing intervals."""
        now = time.monotonic()
        if not self._planned_bytes:
            self._start_time = self._last_shown = now
            return
        # Collections that are not listed yet count as average ones.
        total = self._planned_bytes * (1 + self._unplanned_count / self._planned_count)
        summary = self._summary
        committed_count = (
            summary.n_done + summary.n_skipped + summary.n_duplicates + summary.n_failed
        )
        text = f"{committed_count}/{self._file_count}{'+' * bool(self._unplanned_count)} files"
        text += f", {summary.n_accepted} accepted"
        elapsed_s = now - self._start_time
        # The rate counts from the first result, so that start-up time does not bias it.
        if self._done_bytes and self._first_result is None:
            self._first_result = now, self._done_bytes
        first_time, first_bytes = self._first_result or (now, 0)
        rate = (self._done_bytes - first_bytes) / (now - first_time) if now > first_time else 0
        line = tqdm.format_meter(
            self._done_bytes,
            total,
            elapsed_s,
            prefix=text,
            rate=rate or None,
            bar_format=BAR_FORMAT,
        )
        interval_s = max(MIN_LOG_INTERVAL_S, LOG_INTERVAL_FRACTION * elapsed_s)
        if self._is_interactive:
            self._get_bar().set_description_str(line)
        elif is_final or now - self._last_shown > min(interval_s, MAX_LOG_INTERVAL_S):
            self._last_shown = now
            print(line, file=sys.stderr, flush=True)

    def _get_bar(self) -> tqdm:
        if self._bar is None:
            self._bar = self._stack.enter_context(tqdm(bar_format="{desc}", dynamic_ncols=True))
            if (logger := logging.getLogger("reprocess")).handlers:
                self._stack.enter_context(logging_redirect_tqdm([logger]))
        return self._bar
