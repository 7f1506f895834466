"""Workaround for https://github.com/python/cpython/issues/148594. Dask can preload this module.

CPython does not clear OpenSSL's per-thread error queue before a read or write, so one TLS socket's
EPIPE is raised again by a healthy socket of the same thread, such as the driver's connection to
the scheduler. Delete this module once tests/pipeline/test_tls.py passes without it.
"""

import functools
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_SCRATCH_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@functools.cache
def patch_ssl_sockets() -> None:
    """Make every TLS socket of this process clear the error queue before each read and write."""
    for name in ("read", "write", "send"):  # recv, recv_into and sendall call these
        setattr(ssl.SSLSocket, name, _wrap_method(getattr(ssl.SSLSocket, name)))


def dask_setup(_server: object) -> None:
    """Dask calls this in each scheduler, nanny or worker that preloads the module."""
    patch_ssl_sockets()


def _wrap_method(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def clear_errors_and_call(*args: Any, **kwargs: Any) -> Any:
        # CPython calls ERR_clear_error when set_ciphers fails. Calling it through ctypes would
        # need an exported symbol, which a statically linked OpenSSL need not have.
        with suppress(ssl.SSLError):
            _SCRATCH_CONTEXT.set_ciphers("")
        return method(*args, **kwargs)

    return clear_errors_and_call
