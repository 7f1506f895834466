"""The first pass on the GPU: upload packed bytes, and download peaks."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from reprocess.preprocess.boxcar import CENTER, ROW_INDEX
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.dedisperse.cuda.boxcar import LEVEL, NO_ROW, WINDOW
from reprocess.search.dedisperse.cuda.jit import DeviceArray, cuda
from reprocess.search.dedisperse.cuda.levels import BatchSearch
from reprocess.search.dedisperse.cuda.memory import MAX_CONTEXTS, SearchLayout, StreamContext
from reprocess.search.dedisperse.triggers import (
    TRIGGER,
    Triggers,
    compute_thresholds,
    get_tree,
    to_triggers,
)
from reprocess.search.dm_plan import DmPlan
from reprocess.search.settings import SearchSettings

_context_slots = threading.Semaphore(MAX_CONTEXTS)
_idle_contexts: list[StreamContext] = []


def find_triggers(pyramid: Pyramid, plan: DmPlan, settings: SearchSettings) -> Triggers:
    """The CPU's `find_triggers`, to the last bit. Any number of threads may call it."""
    layout = SearchLayout(pyramid, plan, get_tree(pyramid, plan, settings))
    with _acquire_context() as context:
        while (triggers := _try_search(context, layout, plan, settings)) is None:
            pass  # the context now has a larger peak buffer
    return triggers


@contextmanager
def _acquire_context() -> Iterator[StreamContext]:
    with _context_slots:
        cuda.current_context()  # each thread has to activate the CUDA context
        try:
            context = _idle_contexts.pop()
        except IndexError:
            context = StreamContext()
        try:
            yield context
        finally:  # a read may have failed while kernels were running
            context.copy_stream.synchronize()
            context.compute_stream.synchronize()
            _idle_contexts.append(context)


def _try_search(
    context: StreamContext, layout: SearchLayout, plan: DmPlan, settings: SearchSettings
) -> Triggers | None:
    pyramid, unpacker = layout.pyramid, layout.pyramid.unpacker
    batch, arrays = context.get_workspace(layout)
    arrays["word"] = context.upload("word", unpacker.fields.word)
    arrays["shift"] = context.upload("shift", unpacker.fields.shift)
    arrays["thresholds"] = context.upload("thresholds", compute_thresholds(plan, settings))
    arrays["used"] = context.upload("used", np.zeros(pyramid.header.nchan))
    search = BatchSearch(layout, batch, arrays, context.compute_stream)
    tables_by_key: dict[tuple, np.ndarray] = {}

    words = _upload_batch(context, pyramid, 0, batch)
    for first in range(0, pyramid.count_chunks(0), batch):
        arrays["count"] = context.upload("count", np.zeros(1, np.int64))
        context.copy_stream.synchronize()
        search.search_batch(first, *words)
        # While those kernels run, read the next batch and upload it.
        if first + batch < pyramid.count_chunks(0):
            words = _upload_batch(context, pyramid, first + batch, batch)
        count = int(context.download(arrays["count"])[0])
        if count > context.n_peaks:
            context.copy_stream.synchronize()
            context.n_peaks = 2 * count
            return None
        if count:
            peaks = context.download(arrays["peaks"][:count])
            tables_by_key.update(_group_by_window(peaks, search, plan))
    tables = [np.zeros(0, TRIGGER)] + [tables_by_key[key] for key in sorted(tables_by_key)]
    return Triggers(np.concatenate(tables), context.download(arrays["used"]))


def _upload_batch(
    context: StreamContext, pyramid: Pyramid, first: int, batch: int
) -> list[DeviceArray]:
    """Double-buffered: the GPU processes one batch while the next is uploaded."""
    n = pyramid.chunk_samples
    count = min(batch * n, pyramid.header.n_samples - first * n)
    data = pyramid.unpacker.read_block(first * n, count, n)
    return [context.upload((first // batch % 2, k), array) for k, array in enumerate(data)]


def _group_by_window(
    peaks: np.ndarray, search: BatchSearch, plan: DmPlan
) -> Iterator[tuple[tuple, np.ndarray]]:
    """Each window's triggers, under a key that sorts them in the CPU's order."""
    pyramid = search.pyramid
    peaks = peaks[np.lexsort(peaks[:, [CENTER, ROW_INDEX, WINDOW, LEVEL]].T)]
    keys = np.column_stack([peaks[:, [LEVEL, WINDOW]], peaks[:, ROW_INDEX] != NO_ROW]).astype(int)
    starts = np.flatnonzero(np.diff(keys, axis=0, prepend=-1).any(axis=1))
    groups = zip(keys[starts].tolist(), np.split(peaks, starts[1:]), strict=True)
    for (level, window, is_dispersed), group in groups:
        if is_dispersed:
            start, rows = search.get_first_track(level, window), search.layout.rows
        else:
            start, rows = window * search.n - 1, None  # its row begins with a zero
        triggers = to_triggers(pyramid, plan, level, start, group, rows)
        yield (level, window, is_dispersed), triggers
