"""A thread pool that, unlike ThreadPoolExecutor, does not delay the exit after Ctrl-C."""

import multiprocessing.pool


class DaemonThreadPool(multiprocessing.pool.ThreadPool):
    def __init__(self, thread_count: int) -> None:
        # Nothing is forked. In any other context the pool's semaphores start a resource-tracker
        # process, which outlives an interrupted driver and then warns that they have leaked.
        context = multiprocessing.get_context("fork")
        multiprocessing.pool.Pool.__init__(self, thread_count, context=context)
