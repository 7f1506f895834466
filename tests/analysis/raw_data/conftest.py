import pytest

from tests.pipeline.inline import run_inline
from tests.pipeline.sample_collection import write_collection


@pytest.fixture(scope="session")
def searched(tmp_path_factory):
    """A catalogue with a burst in two of three beams, and another in a split beam."""
    root = tmp_path_factory.mktemp("searched")
    run_inline(write_collection(root / "data", n_quiet=0), catalog=root / "catalog")
    return root / "catalog"
