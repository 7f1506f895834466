"""The HTTP server behind `reprocess review`."""

import json
import secrets
import socketserver
import sys
import zlib
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from reprocess.catalog.storage.lookup import load_pictures
from reprocess.catalog.storage.records.labels import LABEL_NAMES
from reprocess.errors import ReprocessError
from reprocess.report.captions import format_measurements
from reprocess.report.pages import build_card_context, build_palette, build_panels, render_template
from reprocess.report.review.evidence import EvidenceReader, encode_cutout
from reprocess.report.review.session import ReviewSession

HOST = "127.0.0.1"
_DEFAULT_PORTS = range(20_000, 30_000)  # below the ports that Linux assigns to outgoing connections
_MAX_BODY_BYTES = 2**21  # the keys of the longest queue, with room for labels


class ReviewServer(socketserver.ThreadingTCPServer):  # HTTPServer would do a DNS lookup
    """Listens on loopback. Other users of the machine can connect, so all requests need the token.

    The token is in the URL rather than a cookie, which a browser would send to every port.
    """

    allow_reuse_address = True
    daemon_threads = True

    def __init__(
        self, session: ReviewSession, user: str, port: int | None = None, archive: str = ""
    ) -> None:
        """A browser stores unsaved labels by port, so the default is the same at each start."""
        self.session, self.user = session, user
        self.token = secrets.token_urlsafe(24)
        self.evidence = EvidenceReader(session.catalog, archive)
        self._catalog_id = zlib.crc32(bytes(session.catalog.resolve()))
        self.render_card(session.queue.items[0].key)  # the first card loads kernels and templates
        if port is None:
            index = zlib.crc32(ascii(user).encode(), self._catalog_id) % len(_DEFAULT_PORTS)
            with suppress(OSError):
                super().__init__((HOST, _DEFAULT_PORTS[index]), _Handler)
                return
        try:
            super().__init__((HOST, port or 0), _Handler)
        except OSError as error:
            raise ReprocessError(
                f"cannot listen on port {port} ({error.strerror}): choose another with --port"
            ) from None

    @property
    def port(self) -> int:
        return self.server_address[1]

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}/?token={self.token}"

    def render_page(self, nonce: str) -> str:
        queue = self.session.queue
        config = {
            "user": self.user,
            "port": self.port,
            "catalog_id": self._catalog_id,
            "is_blind": queue.is_blind,
            "is_truncated": queue.is_truncated,
            "includes_labelled": queue.includes_labelled,
            "palette": list(build_palette("viridis")),
        }
        return render_template("review.html", config=config, labels=LABEL_NAMES, nonce=nonce)

    def render_card(self, key: str) -> dict[str, Any]:
        """The card's `html`, and its stored `cutout` for the viewer."""
        item, catalog = self.session.get_item(key), self.session.catalog
        row = item.candidate.row
        pictures = load_pictures(catalog, [row]).get(item.candidate.id, {})
        if self.session.queue.is_blind or item.is_decoy:  # only what every kind of item has
            panels = build_panels(row, pictures, dedispersed_only=True)
            facts = format_measurements(row)
            html = render_template("review_blind.html", key=key, panels=panels, facts=facts)
        else:
            context = build_card_context(item.candidate, pictures, catalog)
            html = render_template("card.html", **context)
        return {"html": html, "cutout": encode_cutout(row, pictures)}

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a closed tab is no error
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    protocol_version = "HTTP/1.1"  # through a tunnel, a new connection costs a round trip
    disable_nagle_algorithm = True
    timeout = 600

    def do_GET(self) -> None:
        self._nonce = secrets.token_urlsafe(16)
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if not secrets.compare_digest(query.get("token", "").encode(), self.server.token.encode()):
            message = "Open the address that `reprocess review` printed, with its token."
            return self._send(HTTPStatus.FORBIDDEN, message)
        try:
            return self._route(url.path, query.get("key", ""))
        except (ReprocessError, OSError) as error:
            return self._send(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        except (ValueError, KeyError, TypeError) as error:
            return self._send(HTTPStatus.BAD_REQUEST, f"Invalid request: {error!r}")

    do_POST = do_GET

    def _route(self, path: str, key: str) -> None:
        server, session = self.server, self.server.session
        match self.command, path:
            case "GET", "/":
                self._send(HTTPStatus.OK, server.render_page(self._nonce), "text/html")
            case "GET", "/card":
                self._send_json(server.render_card(key))
            case "GET", "/beams" if not session.queue.is_blind:
                self._send_json(server.evidence.read_beams(session.get_item(key).candidate))
            case "GET", "/source" if not session.queue.is_blind:
                self._send_json(server.evidence.render_source(session.get_item(key).candidate))
            case "POST", "/sync":
                self._send_json(session.sync_page(self._read_json()))
            case "POST", "/close":
                session.close_page(self._read_json()["page_id"])
                self._send_json(None)
            case _:
                self._send(HTTPStatus.NOT_FOUND, "No such page.")

    def _read_json(self) -> Any:
        size = int(self.headers.get("Content-Length", 0))
        if not 0 <= size <= _MAX_BODY_BYTES:
            raise ValueError(f"Content-Length must be at most {_MAX_BODY_BYTES}")
        return json.loads(self.rfile.read(size))

    def _send_json(self, value: Any) -> None:
        self._send(HTTPStatus.OK, json.dumps(value), "application/json")

    def _send(self, status: HTTPStatus, text: str, media_type: str = "text/plain") -> None:
        body, nonce = text.encode(errors="replace"), f"'nonce-{self._nonce}'"
        headers = {
            "Content-Type": f"{media_type}; charset=utf-8",
            "Content-Length": str(len(body)),
            "Content-Security-Policy": f"default-src 'none'; script-src {nonce}; img-src data:; "
            f"style-src {nonce}; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'",
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }
        if status != HTTPStatus.OK:
            headers["Connection"] = "close"
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Disabled, because every URL contains the token."""
