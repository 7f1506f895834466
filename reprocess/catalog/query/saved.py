"""Saved queries: those that ship in the package, and the user's own files."""

from pathlib import Path

from reprocess.core.settings_parser import expand_home
from reprocess.errors import ReprocessError

_DIRECTORY = Path(__file__).with_name("queries")


def list_saved_queries() -> list[str]:
    """The names of the saved queries that ship in the package."""
    return sorted(file.stem for file in _DIRECTORY.glob("*.sql"))


def find_saved_query(name: str) -> Path:
    """The file `name`, or else the file of the shipped query of that name."""
    path, shipped_names = expand_home(Path(name)), list_saved_queries()
    if path.is_file():
        return path
    if path.name == name and (shipped := path.stem.replace("_", "-")) in shipped_names:
        return _DIRECTORY / f"{shipped}.sql"
    raise ReprocessError(
        f"{name!r} is neither a file nor a saved query ({', '.join(shipped_names)})"
    )


def read_saved_query(name: str) -> str:
    path = find_saved_query(name)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ReprocessError(f"{path} is not UTF-8 text") from None
