import socket

import pytest

from reprocess.archive.http_client import _clients
from reprocess.archive.portal import _get_listing
from tests.archive.mock_portal import MockPortal


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Whatever a default says, these tests reach nothing but the servers that they start."""
    resolve_host = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"a test tried to reach {host}")
        return resolve_host(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def portal():
    # Listings and Retry-After are cached by address, and an earlier test may have had this port.
    _get_listing.cache_clear()
    _clients.cache_clear()
    with MockPortal() as server:
        yield server
