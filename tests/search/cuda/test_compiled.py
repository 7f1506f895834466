"""Compile the kernels with the real toolchain. These tests fail, and never skip, without it."""

import re
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path

import pytest

from reprocess.search.device import MIN_COMPUTE_CAPABILITY

ROOT = Path(__file__).parents[3]
OLDEST = "{}{}".format(*MIN_COMPUTE_CAPABILITY)
# From sm_100 on, numba-cuda-mlir uses another LLVM back end.
ARCHITECTURES = OLDEST, "90", "100"


@pytest.fixture(scope="module")
def ptx_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ptx")
    command = [sys.executable, "-m", "tests.search.cuda.compile_kernels", directory]
    subprocess.run([*command, *ARCHITECTURES], cwd=ROOT, check=True)
    return sorted(directory.iterdir())


def test_every_kernel_assembles_without_register_spills(ptx_paths, tmp_path):
    sources = "".join(path.read_text() for path in ROOT.glob("reprocess/**/cuda/*.py"))
    kernels = re.findall(r"^@kernel\ndef (\w+)", sources, re.MULTILINE)
    assert len(ptx_paths) == len(ARCHITECTURES) * len(kernels) > 0
    ptxas = next(file.locate() for file in files("nvidia-cuda-nvcc-cu12") if file.name == "ptxas")
    for path in ptx_paths:
        architecture = path.suffixes[0].lstrip(".")
        command = [ptxas, "-v", f"-arch={architecture}", "-o", tmp_path / "cubin", path]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert " 0 bytes spill stores" in result.stderr, result.stderr


def test_floats_are_rounded_as_on_the_cpu(ptx_paths):
    for path in ptx_paths:
        code = path.read_text()
        assert not re.findall(r"\b(?:fma|mad)\.\S*f\d\d|\.approx|\.full|\.ftz", code), path.name
        # The assembler may still fuse a product and a sum, unless one has an explicit rounding.
        products = set(re.findall(r"\bmul\.f\d\d\s+(%\w+)", code))
        terms = re.findall(r"\b(?:add|sub|neg)\.f\d\d\s+%\w+,(.*);", code)
        assert not products & set(re.findall(r"%\w+", " ".join(terms))), path.name
    assert any("mul.rn.f32" in path.read_text() for path in ptx_paths)
