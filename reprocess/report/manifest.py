"""Install a report, deleting or replacing only the files that an earlier report wrote."""

import hashlib
import json
import re
from pathlib import Path

from reprocess.core.atomic import write_atomically
from reprocess.errors import ReprocessError

INDEX = "index.html"
ASSET_DIRECTORY = "reprocess-report"
MANIFEST = f"{ASSET_DIRECTORY}/manifest.sha256"

_SIGNATURE = b'<meta name="generator" content="reprocess">'
_FORMAT_1_ASSETS = ("style.css", "sky.png", "dm-time.png", "completeness.png")
_GALLERY_ENTRIES = re.compile(rb'id="entries"[^>]*>(.*?)</script>', re.DOTALL)
_PALETTE_PNG = re.compile(rb"\x89PNG.{21}\x03", re.DOTALL)  # a thumbnail; `plot` writes RGBA

type Digests = dict[str, str]  # SHA-256 by path, relative to the report's directory


def install_report(staged: Path, output: Path) -> None:
    """Move the report in `staged` into `output`, and remove what remains of the previous one."""
    previous, new = _find_report_files(output), _hash_files(staged)
    for name in new.keys() - previous.keys():
        if (output / name).exists(follow_symlinks=False):
            raise ReprocessError(
                f"{output / name} is not a report's file, or was edited, so it is kept: "
                "move it, or choose another --output"
            )
    (output / ASSET_DIRECTORY).mkdir(exist_ok=True)
    # Both versions are recorded until the end, so that an interrupted update can be repeated.
    _write_manifest(output, [*previous.items(), *new.items()])
    for name in sorted(new, key=lambda name: name == INDEX):
        (staged / name).replace(output / name)
    for name in previous.keys() - new.keys():
        (output / name).unlink()
    _write_manifest(output, list(new.items()))


def _find_report_files(output: Path) -> Digests:
    """The files in `output` that a report wrote, and that are unchanged."""
    digests = _hash_files(output)
    if (output / MANIFEST).exists():
        lines = set((output / MANIFEST).read_text("utf-8", "replace").splitlines())
        return {name: digest for name, digest in digests.items() if f"{digest}  {name}" in lines}
    return {name: digests[name] for name in _list_linked_files(output) if name in digests}


def _list_linked_files(output: Path) -> list[str]:
    """The files of a report that has no manifest, as in format 1: those that its index lists."""
    index = _read_file(output / INDEX)
    entries = _GALLERY_ENTRIES.search(index)
    if _SIGNATURE not in index or not entries:
        return []
    links = (f"{ASSET_DIRECTORY}/{name}" for name in _FORMAT_1_ASSETS)
    names = [INDEX, *(link for link in links if f'"{link}"'.encode() in index)]
    for entry in json.loads(entries[1]):
        page, thumbnail = (f"{ASSET_DIRECTORY}/{entry['page']}.{end}" for end in ("html", "png"))
        if _SIGNATURE in _read_file(output / page):
            names.append(page)
        if entry["thumbnail"] and _PALETTE_PNG.match(_read_file(output / thumbnail)):
            names.append(thumbnail)
    return names


def _read_file(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _hash_files(root: Path) -> Digests:
    digests = {}
    for path in (root / INDEX, *(root / ASSET_DIRECTORY).glob("*")):
        if path.suffix in (".html", ".png", ".css") and path.is_file(follow_symlinks=False):
            digests[str(path.relative_to(root))] = hashlib.sha256(path.read_bytes()).hexdigest()
    return digests


def _write_manifest(output: Path, files: list[tuple[str, str]]) -> None:
    with write_atomically(output / MANIFEST) as staged:
        staged.write_text("".join(f"{digest}  {name}\n" for name, digest in files), "utf-8")
