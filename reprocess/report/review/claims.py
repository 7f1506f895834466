"""Give each open page different events, also where several servers share a catalogue.

Each page has a file that lists the keys that it holds. Claims only divide the work: no label
depends on them. They need no file locks, which some cluster file systems lack.
"""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from reprocess.catalog.storage.records.labels import LABELS_DIRECTORY, write_shared_file

MAX_CLAIM_COUNT = 10  # covers a second of network latency at five labels a second
CLAIM_TIMEOUT_S = 90  # browsers run a hidden tab's timers once a minute


class ClaimDirectory:
    def __init__(self, catalog: Path) -> None:
        self._directory = catalog / LABELS_DIRECTORY / ".claims"

    def claim_keys(
        self, page_id: str, open_keys: Sequence[str], held_keys: Collection[str]
    ) -> list[str]:
        """Renew the page's claim on `held_keys`, and extend it with the first free `open_keys`."""
        claimed = [key for key in open_keys if key in held_keys]
        self._write_claim(page_id, claimed)
        others = self._read_other_claims(page_id)
        unavailable = set(claimed).union(*others)
        # A short queue keeps a share for somebody who has yet to open a page.
        share = min(MAX_CLAIM_COUNT, math.ceil(len(open_keys) / (len(others) + 2)))
        added = [key for key in open_keys if key not in unavailable][: max(share - len(claimed), 0)]
        if not added:
            return claimed
        self._write_claim(page_id, claimed + added)
        # Of two servers that add one key at once, the later one sees the other's claim here.
        contested = set[str]().union(*self._read_other_claims(page_id))
        return claimed + [key for key in added if key not in contested]

    def release_keys(self, page_id: str) -> None:
        (self._directory / page_id).unlink(missing_ok=True)

    def _write_claim(self, page_id: str, keys: list[str]) -> None:
        write_shared_file(self._directory / page_id, "\n".join(keys).encode())

    def _read_other_claims(self, page_id: str) -> list[list[str]]:
        now = (self._directory / page_id).stat().st_mtime  # by the file server's clock
        claims = []
        for file in self._directory.glob("[!.]*"):
            with suppress(FileNotFoundError, PermissionError):
                if now - file.stat().st_mtime > CLAIM_TIMEOUT_S:
                    file.unlink()
                elif file.name != page_id:
                    claims.append(file.read_text().split())
        return claims
