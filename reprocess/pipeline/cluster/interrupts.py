"""Defer SIGINT and SIGTERM until a run reaches a point where it can stop safely.

An exception during Dask's start-up leaves a partly initialised client, which takes a minute to
close. An exception during clean-up leaves batch jobs running.
"""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Self

GRACE_PERIOD_S = 5.0  # a step that blocks for longer, such as a connection attempt, is interrupted


def install_stop_handler(handler: Callable[[int, FrameType | None], None]) -> ExitStack:
    """Handle both signals until the result is closed, unless they are ignored."""
    stack = ExitStack()
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                stack.callback(signal.signal, number, signal.signal(number, handler))
    return stack


class DeferredSignals:
    """On exit, a deferred signal is delivered to the previous handler."""

    def __init__(self) -> None:
        self._pending_signal, self._deadline = 0, 0.0
        self._timer = threading.Timer(GRACE_PERIOD_S, self._resend_signal)
        self._timer.daemon = True

    def __enter__(self) -> Self:
        self._handlers = install_stop_handler(self._defer_signal)
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._handlers.close()
        number, self._pending_signal = self._pending_signal, 0
        if number:
            signal.raise_signal(number)

    def raise_if_pending(self) -> None:
        """Raise KeyboardInterrupt if a signal is pending. Call this wherever stopping is safe."""
        if self._pending_signal:
            self._timer.cancel()  # only a further signal interrupts the clean-up
            raise KeyboardInterrupt

    def _defer_signal(self, number: int, _: FrameType | None) -> None:
        if not self._pending_signal:
            self._pending_signal, self._deadline = number, time.monotonic() + GRACE_PERIOD_S
            self._timer.start()
        elif time.monotonic() >= self._deadline:
            self.__exit__()

    def _resend_signal(self) -> None:
        signal.pthread_kill(threading.main_thread().ident or 0, self._pending_signal)
