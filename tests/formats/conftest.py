import pytest

from reprocess.formats.files import open_observation


@pytest.fixture
def save_file(tmp_path):
    def save(data, name="file.sf"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


@pytest.fixture
def open_bytes(save_file):
    return lambda data, name="file.sf": open_observation(save_file(data, name))
