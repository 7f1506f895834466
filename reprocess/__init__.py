"""Search the Parkes pulsar archive for fast radio bursts and single pulses."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reprocess.analysis.completeness import measure_completeness
    from reprocess.analysis.exposure import measure_exposure
    from reprocess.analysis.rate import measure_rate
    from reprocess.analysis.user_query import query
    from reprocess.catalog.query.dataset import open_catalog
    from reprocess.catalog.query.saved import list_saved_queries
    from reprocess.pipeline.job import run
    from reprocess.report.notebook import open_candidate

__version__ = "0.2.0"
__all__ = [
    "list_saved_queries",
    "measure_completeness",
    "measure_exposure",
    "measure_rate",
    "open_candidate",
    "open_catalog",
    "query",
    "run",
]

# Imported on first use, so that the command line starts at once.
_MODULES = {
    "list_saved_queries": "reprocess.catalog.query.saved",
    "measure_completeness": "reprocess.analysis.completeness",
    "measure_exposure": "reprocess.analysis.exposure",
    "measure_rate": "reprocess.analysis.rate",
    "open_candidate": "reprocess.report.notebook",
    "open_catalog": "reprocess.catalog.query.dataset",
    "query": "reprocess.analysis.user_query",
    "run": "reprocess.pipeline.job",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # otherwise a type checker would accept any attribute

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'reprocess' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)
