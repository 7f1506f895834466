import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
SIMULATOR = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}


def run_python(*arguments, env):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_triggers_equal_the_cpus():
    assert " passed" in run_python(
        "-m", "pytest", "-q", "tests/search/cuda/equality.py", env=SIMULATOR
    )


def test_the_benchmark_needs_only_numpy_and_numba():
    absent = "astropy dask distributed matplotlib pandas pyarrow scipy tensorflow xarray zarr"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); "
        "from benchmarks import gpu; from reprocess.simulate.backends import filterbank; "
        "import reprocess.search.beam_search; sys.setswitchinterval(1e-4); "
        "header = filterbank(0.1, 1500, -1, 4, 1e-3, 8); "
        "print(gpu.measure_search(header, gpu.SearchSettings(1, 1), 1))"
    )
    assert "x real time" in run_python("-c", script, env=SIMULATOR)
