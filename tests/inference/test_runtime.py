import sys
from unittest import mock

from reprocess.inference.runtime import import_tensorflow


def test_tf32_is_disabled():
    assert not import_tensorflow().config.experimental.tensor_float_32_execution_enabled()


def test_only_the_first_visible_gpu_is_used(monkeypatch):
    module = mock.Mock(**{"config.list_physical_devices.return_value": ["own", "other"]})
    monkeypatch.setitem(sys.modules, "tensorflow", module)
    import_tensorflow.__wrapped__()
    module.config.set_visible_devices.assert_called_once_with(["own"], "GPU")
