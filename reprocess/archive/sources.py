"""Resolve sources (files, directories, stores, names, patterns and lists) to collections."""

import difflib
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path

from reprocess.archive.collection import Collection
from reprocess.archive.collection_resolver import CollectionResolver, FileLister
from reprocess.archive.directory import DirectoryCollection, is_store, list_directory_collections
from reprocess.archive.settings import ArchiveSettings
from reprocess.core import settings_parser
from reprocess.core.redaction import redact
from reprocess.errors import ReprocessError

MAX_SUGGESTIONS = 5
MIN_SIMILARITY = 0.5  # difflib's ratio; low enough to suggest a project's other semesters
WILDCARD = re.compile(r"[*?\[]")
# Only matching sources are looked up on the portal, so that a mistyped path sends no request.
PORTAL_NAME = re.compile(
    r"""(?x) all
    | (?i: [A-Z]+\d*-\d{4}[^/.]*(\.\d+)?  # P268-2001MAY
         | PX?[\d*?\[][^/.]*              # P268, P268-*, P2*
         | \*-[^/.]+ )                    # *-2001MAY"""
)


def resolve_sources(
    sources: Iterable[str | Path],
    settings: ArchiveSettings,
    locations: Mapping[str, str] | None = None,
    ignore: Iterable[Path] = (),
    list_files: FileLister = lambda _: (),
) -> Iterator[Collection]:
    """The distinct collections in `sources`. Every name is checked, but none is listed yet.

    A file belongs to its directory's collection. `locations` (by name) and `list_files` describe
    the catalogue, so that a path keeps the collection that it has there. Directories in `ignore`,
    such as the catalogue, are left out of listings.
    """
    ignore = tuple(ignore)
    archive = Archive(settings, ignore)
    resolver = CollectionResolver(locations or {}, list_files, ignore)
    find_root = cache(resolver.find_root)
    found: dict[str, Collection] = {}  # by location
    unnamed: list[DirectoryCollection] = []
    for source, base in _expand_lists(sources):
        name = source.rstrip("/") or source  # shells complete a directory's name with a slash
        paths = [] if archive.has_match(name) else _find_paths(source, base)
        if not paths:
            if "/" in name or not (settings.archive or PORTAL_NAME.fullmatch(name)):
                raise ReprocessError(_describe_missing_path(name))
            found |= {collection.location: collection for collection in archive.select(name)}
        for path in paths:
            is_directory = path.is_dir() and not is_store(path)
            if not (is_directory or path.is_file() or is_store(path)):
                raise ReprocessError(f"{path} is neither a regular file nor a directory")
            parent = (path if is_directory else path.parent).resolve()
            created = DirectoryCollection("", find_root(parent), settings, ignore, only=())
            merged = found.setdefault(created.location, created)
            if merged is created:
                unnamed.append(created)
            if isinstance(merged, DirectoryCollection) and merged.only is not None:
                if is_directory and parent == merged.root:
                    merged.only = None
                else:
                    part = parent if is_directory else parent / path.name
                    merged.only.add(str(part.relative_to(merged.root)))
    resolver.assign_names(unnamed, reserved=[collection.name for collection in found.values()])
    local = [each for each in found.values() if isinstance(each, DirectoryCollection)]
    remote = [each for each in found.values() if not isinstance(each, DirectoryCollection)]
    return iter([*resolver.remove_overlaps(local), *remote])


class Archive:
    """The collections that have names: those under --archive, or else the portal's."""

    def __init__(self, settings: ArchiveSettings, ignore: Iterable[Path] = ()) -> None:
        self.settings = settings
        self.ignore = ignore
        self._projects: dict[str, dict[str, Collection]] = {}

    def has_match(self, name: str) -> bool:
        """Whether `name` matches a collection under --archive, and so is not a path."""
        if not self.settings.archive or "/" in name:
            return False
        return name == "all" or any(fnmatchcase(available, name) for available in self._mirror)

    def select(self, pattern: str) -> list[Collection]:
        """The collections that a name, a pattern or `all` selects. Raises if there are none."""
        if self.settings.archive:
            available, where = self._mirror, f"under {redact(self.settings.archive)}"
            selected = [pattern] if pattern in available else []
        else:
            from reprocess.archive import portal  # httpx is slow to import

            project = portal.parse_project(pattern)
            if project not in self._projects:
                self._projects[project] = portal.search_collections(project, self.settings)
            # A project with no collections may be mistyped: list all, to suggest near matches.
            available = self._projects[project] or portal.search_collections("", self.settings)
            where = "on the portal"
            selected = [name for name in available if portal.is_in_semester(name, pattern)]
        if pattern == "all" and not selected:
            selected = list(available)
        elif WILDCARD.search(pattern) and not selected:
            selected = [name for name in available if fnmatchcase(name.upper(), pattern.upper())]
        if not selected:
            raise ReprocessError(
                f"no collection {pattern} {where}. {_suggest_names(pattern, available)}"
            )
        return [available[name] for name in selected]

    @cached_property
    def _mirror(self) -> dict[str, Collection]:
        if "://" not in self.settings.archive.removeprefix("file://"):
            collections = list_directory_collections(self.settings, self.ignore)
        else:
            from reprocess.archive.remote import list_mirror_collections  # imports fsspec

            collections = list_mirror_collections(self.settings)
        return {collection.name: collection for collection in collections}


def _expand_lists(
    sources: Iterable[str | Path], base: Path = Path(), parent_lists: tuple[Path, ...] = ()
) -> Iterator[tuple[str, Path]]:
    """Each source, with @lists expanded, and the directory of the list that named it."""
    for source in sources:
        if isinstance(source, Path):
            yield str(source.absolute()), base
        elif not source.strip():
            raise ReprocessError("a source is empty: name a file, a directory or a collection")
        elif not source.startswith("@"):
            yield source, base
        else:
            for path in _find_paths(source[1:], base) or [Path(source[1:])]:
                if path.resolve() in parent_lists:
                    raise ReprocessError(f"the list {path} includes itself")
                yield from _expand_lists(
                    _read_list(path), path.parent, (*parent_lists, path.resolve())
                )


def _read_list(path: Path) -> list[str]:
    try:
        lines = settings_parser.read_list(path)
    except OSError as error:
        raise ReprocessError(f"cannot read the list {path}: {error.strerror}") from error
    if not lines:
        raise ReprocessError(f"the list {path} names nothing")
    if any("\0" in line for line in lines):
        raise ReprocessError(f"the list {path} is not UTF-8 text")
    return lines


def _find_paths(source: str, base: Path) -> list[Path]:
    """The existing paths that match `source`, in the working directory or else in `base`."""
    if source == "all":
        return []
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises on an unknown ~user)
    for directory in (Path(), base):
        if os.access(directory / path, os.F_OK):
            # `.` or `..` may be a store, which needs its own name.
            return [(directory / path).resolve() if path.name in ("", "..") else directory / path]
        # A bare pattern such as P268-* is for collections, unless it looks like files.
        if WILDCARD.search(source) and not PORTAL_NAME.fullmatch(source):
            matches = sorted(glob.glob(str(path), root_dir=directory))  # noqa: PTH207
            if matches:
                return [directory / match for match in matches]
    return []


def _suggest_names(name: str, available: Iterable[str]) -> str:
    if not (names := {other.upper(): other for other in available}):
        return "No similar name exists."
    if matches := difflib.get_close_matches(name.upper(), names, MAX_SUGGESTIONS, MIN_SIMILARITY):
        return f"Near matches: {', '.join(names[match] for match in matches)}"
    more = ", ... (see `reprocess collections`)" if len(names) > MAX_SUGGESTIONS else ""
    return f"There are: {', '.join(list(names.values())[:MAX_SUGGESTIONS])}{more}"


def _describe_missing_path(source: str) -> str:
    if "://" in source:
        return "a URL is not a source: give it as --archive, and a collection's name under it"
    message = f"{source}: no such file or directory"
    if "/" not in source and "." not in source:
        message += ", and not a collection name such as P268-2001MAY"
    try:
        matches = difflib.get_close_matches(Path(source).name, os.listdir(Path(source).parent))  # noqa: PTH208
    except OSError:
        matches = []
    return f"{message}. Near matches: {', '.join(matches)}" if matches else message
