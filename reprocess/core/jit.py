"""The decorators that compile kernels, and the cache that they use."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numba import njit
from numba.core import caching
from numba.extending import overload

from reprocess.core.kernel_cache import PACKAGE_DIRECTORY, locate_kernels


class SourceHashLocator(caching.InTreeCacheLocator):
    """Caches this package's kernels by a hash of their sources, and leaves others to Numba."""

    def get_cache_path(self) -> str:
        return str(locate_kernels(Path(self._py_file)))

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> Self | None:
        is_in_package = Path(py_file).is_relative_to(PACKAGE_DIRECTORY)
        return super().from_function(py_func, py_file) if is_in_package else None


caching.CacheImpl._locator_classes.insert(0, SourceHashLocator)

compiled: Any = partial(njit, cache=True, nogil=True, error_model="numpy")

# For loops that allocate nothing. Counting references to their slices would cost a third of
# the search, since each count waits for all pending stores.
hot_loop: Any = partial(compiled, _nrt=False)

# Arithmetic that the CPU and CUDA kernels share, so that both give the same triggers.
# The cache is for those that Python calls too.
inlined = njit(inline="always", cache=True)


def product(a: Any, b: Any) -> Any:
    """A product of floats that is rounded before anything is added. A GPU would fuse the two."""
    return a * b


def nearest(value: Any) -> Any:
    """`np.rint`, under a name that CUDA kernels can implement."""
    return np.rint(value)


# For the CPU alone: a CUDA kernel must find its own version of each, or fail to compile.
overload(product, target="cpu", strict=False)(lambda a, b: product)
overload(nearest, target="cpu", strict=False)(lambda value: nearest)
