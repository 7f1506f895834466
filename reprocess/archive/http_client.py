"""An HTTP client that resumes transfers, retries with backoff and limits its connections."""

import json
import re
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from http import HTTPStatus
from itertools import chain
from typing import Any

import httpx
import tenacity

import reprocess
from reprocess.archive.settings import ArchiveSettings
from reprocess.errors import Unavailable

MAX_RETRY_AFTER_S = 3600  # if the server asks for a longer wait, the file is left to the next run
FIRST_CONTACT_RETRIES = 2  # so that a machine with no network fails quickly
CONNECT_TIMEOUT_S = 10
FIRST_BACKOFF_FRACTION = 1 / 64  # of portal_timeout_s: about 1 s by default


class RequestRefused(Unavailable):
    """A permanent HTTP error, which is also the response to an expired link."""


class TransientHttpError(Exception):
    """A response that a retry may cure."""


_TRANSIENT_ERRORS = (httpx.RequestError, TransientHttpError)


class HttpClient:
    """Use `get_client`, so that all threads share one connection pool and one Retry-After."""

    def __init__(self, settings: ArchiveSettings) -> None:
        self._settings = settings
        timeout_s = settings.portal_timeout_s
        self._http = httpx.Client(
            headers={"User-Agent": f"reprocess/{reprocess.__version__} (Parkes FRB search)"},
            timeout=httpx.Timeout(timeout_s, connect=min(timeout_s, CONNECT_TIMEOUT_S), pool=None),
            limits=httpx.Limits(max_connections=settings.connections),
            follow_redirects=True,
        )
        weakref.finalize(self, self._http.close)
        self._connections = threading.BoundedSemaphore(settings.connections)
        self._not_before = 0.0
        self._has_responded = False

    def get_json(self, url: str, **query: str | int) -> Any:
        def request() -> Any:
            with self._get(url, {"Accept": "application/json"}, query) as response:
                try:
                    return json.loads(response.read())
                except ValueError:
                    raise TransientHttpError("the response is not JSON") from None

        return self._retry(url, request)

    def stream(self, url: str, size: int, start: int, end: int) -> Generator[bytes]:
        """Bytes `start` to `end` of a file of `size` bytes. Progress resets the retry count."""

        def request() -> tuple[bytes, Generator[bytes]]:
            chunks = self._read_range(url, size, start, end)
            return next(chunks), chunks

        while start < end:
            first, rest = self._retry(url, request)
            with closing(rest), suppress(*_TRANSIENT_ERRORS):
                for chunk in chain([first], rest):
                    start += len(chunk)
                    yield chunk

    def _read_range(self, url: str, size: int, start: int, end: int) -> Generator[bytes]:
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        with self._get(url, headers) as response:
            offset = _parse_start_offset(response, size)
            if offset > start:
                raise TransientHttpError("the response starts at the wrong byte")
            for chunk in response.iter_raw():
                if requested := chunk[max(start - offset, 0) : max(end - offset, 0)]:
                    yield requested
                offset += len(chunk)
                if offset > end:  # not at equality: a fully read response keeps its connection
                    break
            if offset < end:
                raise TransientHttpError("the response is truncated")

    def _retry[T](self, url: str, request: Callable[[], T]) -> T:
        def should_stop(state: tenacity.RetryCallState) -> bool:
            is_unreachable = (
                not self._has_responded and state.attempt_number > FIRST_CONTACT_RETRIES
            )
            return is_unreachable or state.attempt_number > self._settings.portal_retries

        timeout_s = self._settings.portal_timeout_s
        backoff_s = FIRST_BACKOFF_FRACTION * timeout_s
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TRANSIENT_ERRORS),
            wait=tenacity.wait_exponential(backoff_s, timeout_s)
            + tenacity.wait_random(0, backoff_s),
            stop=should_stop,
            reraise=True,
        )
        try:
            return retrying(request)
        except _TRANSIENT_ERRORS as error:
            # Only the host is named, since a link's signature must stay out of the catalogue.
            cause = str(error) or type(error).__name__
            raise Unavailable(f"requests to {httpx.URL(url).host} failed: {cause}") from None

    @contextmanager
    def _get(
        self, url: str, headers: Mapping[str, str], query: Mapping[str, str | int] | None = None
    ) -> Iterator[httpx.Response]:
        with self._connections:
            while (wait_s := self._not_before - time.monotonic()) > 0:
                if wait_s > MAX_RETRY_AFTER_S:
                    raise Unavailable(f"the server asks for a wait of {wait_s / 3600:.1f} h")
                time.sleep(wait_s)
            try:
                with self._http.stream(
                    "GET", url, headers=headers, params=query or None
                ) as response:
                    self._has_responded = True
                    self._check_status(response)
                    yield response
            except httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects:
                raise RequestRefused("the link does not resolve to an HTTP resource") from None

    def _check_status(self, response: httpx.Response) -> None:
        status = f"HTTP {response.status_code} {response.reason_phrase}"
        transient_codes = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
        if response.status_code in transient_codes or response.is_server_error:
            not_before = time.monotonic() + _parse_retry_after_s(response)
            self._not_before = max(self._not_before, not_before)
            raise TransientHttpError(status)
        if response.status_code == HTTPStatus.RANGE_NOT_SATISFIABLE:
            raise Unavailable("the file is shorter than the listing says")
        if not response.is_success:
            raise RequestRefused(f"{response.url.host} answered {status}")


_clients = cache(HttpClient)
_clients_lock = threading.Lock()


def get_client(settings: ArchiveSettings) -> HttpClient:
    with _clients_lock:
        return _clients(settings)


def _parse_start_offset(response: httpx.Response, size: int) -> int:
    """The file offset at which the response starts: 0 if the server ignored the range."""
    first, total = "0", response.headers.get("Content-Length", "*")
    if response.status_code == HTTPStatus.PARTIAL_CONTENT:
        content_range = response.headers.get("Content-Range", "")
        if not (match := re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", content_range)):
            raise TransientHttpError("the response has no valid Content-Range")
        first, total = match.groups()
    if total not in ("*", str(size)):
        raise Unavailable(f"the listing says {size} bytes, but the server has {total}")
    return int(first)


def _parse_retry_after_s(response: httpx.Response) -> float:
    value = response.headers.get("Retry-After", "0")
    try:
        if value.isdecimal():
            return float(value)
        return parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0
