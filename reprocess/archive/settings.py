"""Settings for the data's origin and for scratch space."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from reprocess.core.redaction import redact
from reprocess.core.settings import check_range, declare_option
from reprocess.errors import ReprocessError


@dataclass(frozen=True)
class ArchiveSettings:
    archive: str = declare_option(
        "",
        "directory or fsspec URL with a directory per collection, instead of the CSIRO portal",
        changes_results=False,
    )
    include: str = declare_option(
        "", "search only files that match, such as 'PM0141_017*,*.fil'", changes_results=False
    )
    exclude: str = declare_option("", "skip files that match", changes_results=False)
    scratch: str = declare_option(
        "",
        "directory for Zarr stores and downloads, which every worker sees; if unset, CATALOG/zarr",
        changes_results=False,
    )
    scratch_limit: str = declare_option(
        "",
        "such as 500GB; if unset, the lesser of 100GB and half the free space",
        changes_results=False,
    )
    portal_url: str = declare_option(
        "https://data.csiro.au/dap/ws/v2", "base URL of the portal's API", changes_results=False
    )
    connections: int = declare_option(4, "concurrent downloads; 10 at most", changes_results=False)
    portal_timeout_s: float = declare_option(
        60.0, "seconds without data before a request is retried", changes_results=False
    )
    portal_retries: int = declare_option(
        6, "retries without progress before a request fails", changes_results=False
    )

    def __post_init__(self) -> None:
        check_range(
            self, connections=(1, 10), portal_timeout_s=(0.01, 3600), portal_retries=(0, 100)
        )
        if not re.fullmatch(r"https?://[^/\s]+\S*", self.portal_url):
            raise ReprocessError(
                f"portal_url must be an http(s) URL, not {redact(self.portal_url)!r}"
            )
        self.parse_scratch_limit()

    def parse_scratch_limit(self) -> int | None:
        if not self.scratch_limit:
            return None
        if self.scratch_limit == "0":
            return 0
        # A bare number is refused: it could mean bytes or gigabytes.
        match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGTP])(I?)B?|B)", self.scratch_limit.upper())
        if not match:
            raise ReprocessError(
                f"scratch_limit must be a size with a unit, like 500GB, not {self.scratch_limit!r}"
            )
        number, prefix, binary = match.groups()
        return round(float(number) * (1024 if binary else 1000) ** " KMGTP".index(prefix or " "))

    def passes_filters(self, file: str) -> bool:
        """Whether a file, named relative to its collection, passes `include` and `exclude`."""
        included = not self.include or _matches_patterns(file, self.include)
        return included and not _matches_patterns(file, self.exclude)


def _matches_patterns(file: str, patterns: str) -> bool:
    names = (file.lower(), file.lower().rpartition("/")[2])
    return any(
        name == pattern or fnmatchcase(name, pattern)
        for pattern in map(str.strip, patterns.lower().split(","))
        for name in names
    )
