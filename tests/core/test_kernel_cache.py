import os
import shutil
import subprocess
import sys

from reprocess.core import kernel_cache

WORKER = """
import numba
from reprocess.core import kernel_cache
for _ in range(2):  # as a worker does that serves two runs
    kernel_cache.share_compiler_lock(kernel_cache.choose_cache_directory())

@numba.njit(cache=True)
def double(x):
    return 2 * x

print(double(21), len(double.stats.cache_misses))
"""


def test_workers_that_start_together_compile_once(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, tmp_path / "worker.py"]
    workers = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        for _ in range(3)
    ]
    assert sorted(worker.communicate()[0] for worker in workers) == ["42 0\n", "42 0\n", "42 1\n"]


def test_a_read_only_install_caches_elsewhere(tmp_path, monkeypatch):
    unwritable = tmp_path / "file"  # not even root can create a directory in it
    unwritable.touch()
    monkeypatch.setattr(kernel_cache, "PACKAGE_DIRECTORY", unwritable)
    monkeypatch.setenv("NUMBA_CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    assert kernel_cache.choose_cache_directory(tmp_path / "out") == tmp_path / "home" / "numba"
    monkeypatch.setenv("XDG_CACHE_HOME", str(unwritable))
    assert kernel_cache.choose_cache_directory().name.startswith("reprocess-kernels-")
    assert kernel_cache.choose_cache_directory(tmp_path / "out") == tmp_path / "out"
    assert kernel_cache.choose_cache_directory() == tmp_path / "out"


def test_a_changed_callee_is_recompiled_at_any_depth_and_modification_time(tmp_path):
    package = tmp_path / "reprocess"
    shutil.copytree(kernel_cache.PACKAGE_DIRECTORY / "core", package / "core")
    (package / "__init__.py").touch()
    (package / "search/cuda").mkdir(parents=True)
    imports = "from reprocess.core.jit import compiled\n"
    (package / "search/cuda/outer.py").write_text(
        f"{imports}from reprocess.search.inner import g\n@compiled\ndef f(): return g()\n"
    )
    inner = package / "search/inner.py"
    script = "from reprocess.search.cuda.outer import f; print(f(), len(f.stats.cache_misses))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for value, expected_misses in ((1, 1), (2, 1), (1, 0)):
        inner.write_text(f"{imports}@compiled\ndef g(): return {value}\n")
        os.utime(inner, (0, 0))
        output = subprocess.check_output(
            [sys.executable, "-Bc", script], cwd=tmp_path, env=environment, text=True
        )
        assert output == f"{value} {expected_misses}\n"
