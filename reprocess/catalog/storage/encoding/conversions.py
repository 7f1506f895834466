"""How text in `files` and `runs` differs between storage and readers.

Paths inside the catalogue are stored relative to it, and URLs without their secrets. The rules are
regular expressions in RE2's syntax, so that Arrow and DuckDB apply the same ones.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from reprocess.core.redaction import SUBSTITUTIONS

type Substitutions = dict[str, Sequence[tuple[str, str]]]  # column: (pattern, replacement)s

# Format 1 has no `is_simulated`. Its simulator wrote this source name.
FORMAT_1_SIMULATED_SOURCE = "SIMULATED"
REDACTED_COLUMNS = {
    "files": ("location", "path", "store", "message"),
    "runs": ("command", "settings"),
}
# The subdirectory in which format 1 put what each column names, if it was inside the catalogue.
_PATH_COLUMNS = {"location": "simulated", "path": "simulated", "store": "zarr"}


def get_write_substitutions(root: Path, table: str) -> Substitutions:
    rules: Substitutions = dict.fromkeys(REDACTED_COLUMNS.get(table, ()), SUBSTITUTIONS)
    relative = (f"^{_match_any([str(root), str(root.resolve())])}(/|$)", r".\1")
    return {
        name: (*rule, relative) if name in _PATH_COLUMNS else rule for name, rule in rules.items()
    }


def get_read_substitutions(root: Path, table: str, is_format_1: bool) -> Substitutions:
    """Format 1 holds secrets, and absolute paths from wherever the catalogue was then."""
    resolved = str(root.resolve()).replace("\\", "\\\\")
    rules: Substitutions = {}
    for name in REDACTED_COLUMNS.get(table, ()):
        rule = [*SUBSTITUTIONS] if is_format_1 else []
        if subdirectory := _PATH_COLUMNS.get(name):
            if is_format_1 and (children := [p.name for p in (root / subdirectory).glob("*/")]):
                rule.append((f"^/.*/({subdirectory}/{_match_any(children)})(/|$)", r"./\1\2"))
            rule.append((r"^\.(/|$)", rf"{resolved}\1"))
        rules[name] = rule
    return rules


def _match_any(texts: Sequence[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, texts))})"
