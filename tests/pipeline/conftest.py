import shutil
from types import SimpleNamespace

import pytest

from tests.pipeline import sample_collection


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory):
    """The collection, and an uninterrupted run on it through the command line."""
    root = tmp_path_factory.mktemp("reference_run")
    collection_directory = sample_collection.write_collection(root / "archive" / "P000-TEST")
    catalog = root / "catalog"
    arguments = [
        "P000-TEST",
        "--archive",
        collection_directory.parent,
        "--catalog",
        catalog,
        "--workers",
        1,
    ]
    result = sample_collection.run_command(*arguments)
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(
        directory=collection_directory, catalog=catalog, arguments=arguments, result=result
    )


@pytest.fixture
def collection_directory(reference_run, tmp_path):
    """A copy of the collection, that a test may modify."""
    return shutil.copytree(reference_run.directory, tmp_path / "P000-TEST")
