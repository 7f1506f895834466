import ctypes
import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest

from reprocess.errors import ReprocessError
from reprocess.search.device import choose_device, list_gpus


@pytest.fixture
def mock_machine(monkeypatch):
    """Mock the driver, the package and the GPUs; by default all are present and usable."""

    def install(driver=True, package=True, error=None, compiler=True, capabilities=((9, 0),)):
        def load_library(name):
            if not driver:
                raise OSError(name)

        cuda = SimpleNamespace(
            is_available=lambda: compiler and not error,
            cuda_error=lambda: error,
            gpus=[SimpleNamespace(name="Model X", compute_capability=cc) for cc in capabilities],
        )
        monkeypatch.setattr(ctypes, "CDLL", load_library)
        monkeypatch.setitem(sys.modules, "numba_cuda_mlir.cuda", cuda if package else None)

    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    choose_device.cache_clear()
    yield install
    choose_device.cache_clear()


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"driver": False}, "no NVIDIA driver"),
        ({"package": False}, "numba-cuda-mlir cannot be imported"),
        ({"error": "CUDA_ERROR_NO_DEVICE (100)"}, "offers no GPU: CUDA_ERROR_NO_DEVICE"),
        ({"compiler": False}, "libnvvm"),
        ({"capabilities": [(7, 0)]}, "Model X has a compute capability below 7.5"),
    ],
)
def test_the_missing_requirement_is_named(mock_machine, caplog, machine, cause):
    mock_machine(**machine)
    with pytest.raises(ReprocessError, match=cause):
        choose_device("gpu")
    with caplog.at_level(logging.INFO, "reprocess"):
        assert choose_device("auto") == "cpu"
    assert cause in caplog.text
    assert list_gpus("auto") == []


def test_a_gpu_is_used_unless_the_cpu_is_requested(mock_machine, caplog):
    mock_machine()
    with caplog.at_level(logging.INFO, "reprocess"):
        assert [choose_device(name) for name in ("auto", "gpu", "cpu")] == ["gpu", "gpu", "cpu"]
    assert "Using the GPU: Model X" in caplog.text


def test_usable_gpus_are_listed_by_their_visible_names(mock_machine, monkeypatch):
    mock_machine(capabilities=[(9, 0), (6, 1), (7, 5)])
    assert list_gpus("auto") == ["0", "2"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1,GPU-8f6e")
    assert list_gpus("gpu") == ["3", "GPU-8f6e"]
    assert list_gpus("cpu") == []


def test_auto_never_selects_the_simulator(mock_machine, monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    assert [choose_device(name) for name in ("auto", "gpu")] == ["cpu", "gpu"]


def test_a_machine_without_a_driver_imports_neither_numpy_nor_numba():
    script = (
        "import ctypes, sys, unittest.mock as mock; ctypes.CDLL = mock.Mock(side_effect=OSError);"
        "from reprocess.search.device import choose_device;"
        "assert choose_device('auto') == 'cpu' and not {'numpy', 'numba'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
