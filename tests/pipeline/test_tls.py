"""One TLS socket's error must not be raised by another."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from distributed import Security

from reprocess.pipeline.cluster.tls import patch_ssl_sockets


def connect_pair(security, stack):
    server_socket, client_socket = socket.socketpair()
    server_context = security.get_listen_args("scheduler")["ssl_context"]
    client_context = security.get_connection_args("client")["ssl_context"]
    with ThreadPoolExecutor(1) as pool:
        server = pool.submit(server_context.wrap_socket, server_socket, server_side=True)
        client = stack.enter_context(client_context.wrap_socket(client_socket))
        return stack.enter_context(server.result()), client


@pytest.mark.parametrize("method", ["recv", "recv_into", "send", "write"])
def test_a_broken_pipe_does_not_affect_another_socket(method):
    patch_ssl_sockets()
    security = Security.temporary()
    with ExitStack() as stack:
        healthy, _ = connect_pair(security, stack)
        broken, peer = connect_pair(security, stack)
        healthy.setblocking(False)
        peer.close()
        with pytest.raises(OSError):
            broken.send(b"x")
        # There is nothing to read, and more to write than the socket's buffer holds.
        argument = 1 if method == "recv" else bytearray(2**24)
        with pytest.raises((ssl.SSLWantReadError, ssl.SSLWantWriteError)):
            while True:
                getattr(healthy, method)(argument)
