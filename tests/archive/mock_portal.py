"""A loopback server that implements the portal's documented protocol, with fault injection."""

import json
import re
import socket
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit


class MockPortal(ThreadingHTTPServer):
    """Use it in a `with`. Each request for a file takes the next of `faults`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/dap/ws/v2"
        self.titles, self.files = {}, {}
        self.on_tape, self.embargoed = set(), set()
        self.tape_status = None  # if set, a file on tape has a plain link with this response
        self.last_updated = {}
        self.faults, self.listing_faults = [], []
        self.signature = 0  # links signed with an earlier one have expired
        self.requests = []  # (path, headers, time)
        self.bytes_sent = self.active = self.peak_active = 0
        self.lock = threading.Lock()
        self.closing = threading.Event()

    def add(self, name, files):
        """Add a collection called like P268-2001MAYT, of {file name: bytes}. Gives its number."""
        number = 1000 + len(self.titles)
        project, _, semester = name.partition("-")
        self.titles[number] = f"Parkes observations for project {project} semester {semester}"
        self.files[number] = dict(files)
        return number

    def count_requests(self, suffix):
        return sum(path.endswith(suffix) for path, _, _ in self.requests)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients may disconnect at any time."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        portal, url = self.server, urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        portal.requests.append((url.path, self.headers, time.monotonic()))
        if match := re.fullmatch(r"/files/(\d+)/(.+)", url.path):
            return self.send_file(portal.files[int(match[1])][unquote(match[2])], int(query["sig"]))
        if url.path == "/tape":
            return self.reply(portal.tape_status)
        fault = portal.listing_faults.pop(0) if portal.listing_faults else None
        if isinstance(fault, int):
            return self.reply(fault)
        if fault == "xml" or self.headers["Accept"] != "application/json":
            return self.reply(200, b"<dataCollections/>")
        if fault == "malformed":
            return self.reply(200, b'{"file": [{"name": 3}]}')
        if url.path == "/dap/ws/v2/collections":
            return self.send_search_results(
                query["q"], int(query["p"]), min(int(query["rpp"]), 100)
            )
        return self.send_listing(
            int(re.fullmatch(r"/dap/ws/v2/collections/(\d+)/data", url.path)[1])
        )

    def send_search_results(self, words, page, size):
        found = [
            {"dataCollectionId": number, "title": title, "doi": f"10.0000/mock/{number}"}
            for number, title in self.server.titles.items()
            if set(words.split()) <= set(title.split())
        ]
        shown = found[(page - 1) * size : page * size]
        self.reply(200, json.dumps({"totalResults": len(found), "dataCollections": shown}).encode())

    def send_listing(self, number):
        portal, records = self.server, []
        if number in portal.embargoed:
            return self.reply(401)
        for index, (name, content) in enumerate(portal.files[number].items()):
            link = f"{portal.origin}/files/{number}/{quote(name, '')}?sig={portal.signature}"
            record = {"id": index, "filename": name, "fileSize": len(content)}
            if name not in portal.on_tape:
                record["presignedLink"] = {"href": link}
            elif portal.tape_status:
                record["link"] = {"href": f"{portal.origin}/tape"}
            if name in portal.last_updated:
                record["lastUpdated"] = portal.last_updated[name]
            records.append(record)
        return self.reply(200, json.dumps({"file": records} if records else {}).encode())

    def send_file(self, content, signature):
        portal = self.server
        fault = portal.faults.pop(0) if portal.faults else None
        portal.signature += fault == "expire"
        if signature < portal.signature:
            return self.reply(403)
        if isinstance(fault, int):
            return self.reply(fault)
        if isinstance(fault, dict):
            return self.reply(429, headers=fault)
        if fault == "slow":
            with portal.lock:
                portal.active += 1
                portal.peak_active = max(portal.peak_active, portal.active)
            time.sleep(0.05)
            with portal.lock:
                portal.active -= 1
        if fault == "no ranges":
            return self.reply(200, content)
        first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups())
        body = content[first : last + 1]
        headers = {"Content-Range": f"bytes {first}-{first + len(body) - 1}/{len(content)}"}
        if fault == "corrupt":
            body = bytes([body[0] ^ 1]) + body[1:]
        if fault not in ("truncate", "stall", "reset"):
            return self.reply(206, body, headers)
        self.reply(206, body[: len(body) // 3], headers, length=len(body))
        self.close_connection = True
        if fault == "stall":
            portal.closing.wait(30)
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        return None

    def reply(self, status, body=b"", headers=None, length=None):
        self.send_response(status)
        for name, value in ({"Content-Length": length or len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.server.bytes_sent += len(body)
        self.wfile.write(body)
