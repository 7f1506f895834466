"""The directory in which all workers share Numba's compiled kernels."""

import functools
import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import Any

PACKAGE_DIRECTORY = Path(__file__).parents[1]
LOCK_TIMEOUT_S = 120  # several times the longest compilation of one kernel
_IMPORT = re.compile(r"^from reprocess([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def choose_cache_directory(fallback: Path | None = None) -> Path:
    """The first writable one of $NUMBA_CACHE_DIR, the package, the user's cache and `fallback`.

    If none is writable, a temporary directory that lasts as long as the process.
    """
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "numba"
    configured = os.environ.get("NUMBA_CACHE_DIR")
    for directory in (configured, PACKAGE_DIRECTORY / "__pycache__", user_cache):
        if directory and _is_writable(Path(directory)):
            return Path(directory).absolute()
    if fallback is None:
        return Path(_create_temporary_directory().name)
    os.environ["NUMBA_CACHE_DIR"] = str(fallback)  # for later calls, and for child processes
    return fallback


@functools.cache
def locate_kernels(source: Path) -> Path:
    """The directory for the kernels of module `source`, named by a hash of all that they call.

    Numba checks only a kernel's own file, so it would miss a change to a callee or a constant.
    """
    sources = [source]
    for module in sources:  # grows during the iteration
        sources += [path for path in _list_imports(module) if path not in sources]
    digest = hashlib.sha256(b"\0".join(path.read_bytes() for path in sources))
    return choose_cache_directory() / f"reprocess-{source.stem}-{digest.hexdigest()[:16]}"


def is_compiled(module: str) -> bool:
    """Whether the cache holds kernels of `module`, a path within the package."""
    return any(locate_kernels(PACKAGE_DIRECTORY / module).glob("*.nbc"))


@functools.cache  # a second lock on the same file would wait for the first
def share_compiler_lock(directory: Path) -> None:
    """Extend Numba's compiler lock over all processes that share `directory`.

    Numba holds it from the cache lookup until it has saved the kernel. So the first worker
    compiles, the others wait and load, and no two write the index at once.
    """
    from filelock import FileLock
    from numba.core import event

    lock = FileLock(directory / "compile.lock", timeout=LOCK_TIMEOUT_S)

    class LockListener(event.Listener):
        is_usable = True

        def on_start(self, _: Any) -> None:
            try:
                if self.is_usable:
                    lock.acquire(poll_interval=0.01)
            except (OSError, NotImplementedError):  # a timeout, or a file system with no locks
                self.is_usable = False

        def on_end(self, _: Any) -> None:
            lock.release()

    event.register("numba:compiler_lock", LockListener())


@functools.cache
def _list_imports(source: Path) -> list[Path]:
    """The package's modules that `source` imports at its top level."""
    candidates = []
    for module, names in _IMPORT.findall(source.read_text("utf-8")):
        base = PACKAGE_DIRECTORY.joinpath(*module.split("."))
        candidates += [base, *(base / name for name in re.findall(r"\w+", names))]
    files = dict.fromkeys(path.with_suffix(".py") for path in candidates)
    return [file for file in files if file.is_file()]


@functools.cache
def _create_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="reprocess-kernels-")


def _is_writable(directory: Path) -> bool:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(directory, os.W_OK)
