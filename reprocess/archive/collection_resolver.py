"""Assign local paths to collections, so that a path has the same name in every run."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from reprocess.archive.collection import hash_names
from reprocess.archive.directory import DirectoryCollection, to_unicode

type FileLister = Callable[[str], Iterable[str]]  # a collection's file names in the catalogue


class CollectionResolver:
    """`locations` maps the name of each collection in the catalogue to its location."""

    def __init__(
        self, locations: Mapping[str, str], list_files: FileLister, ignore: Iterable[Path]
    ) -> None:
        self._names = {location: name for name, location in locations.items()}
        self._used_names = set(locations)
        self._list_files = cache(lambda name: tuple(list_files(name)))
        self._ignore = {path.resolve() for path in ignore}

    def find_root(self, directory: Path) -> Path:
        """The root of the collection that already has files of `directory`, or `directory`."""
        if to_unicode(directory) in self._names:
            return directory
        roots = self._iterate_ancestors(directory)
        return next((root for root in roots if self._has_files(root, directory)), directory)

    def assign_names(
        self, collections: Iterable[DirectoryCollection], reserved: Iterable[str]
    ) -> None:
        """Name a new collection after its directory, adding parents until the name is unique."""
        used_names = self._used_names | set(reserved)
        for collection in collections:
            parts = collection.root.parts
            names = (to_unicode("/".join(parts[-n:])) for n in range(1, len(parts)))
            unused = (name for name in names if name not in used_names)
            fallback = f"{collection.root.name}-{hash_names(collection.root)}"
            collection.name = self._names.get(collection.location) or next(unused, fallback)
            used_names.add(collection.name)

    def remove_overlaps(self, collections: list[DirectoryCollection]) -> list[DirectoryCollection]:
        """List each file in one collection only: the one that has its row, if any."""
        by_root = {collection.root: collection for collection in collections}
        kept = {root: c for root, c in by_root.items() if not self._find_enclosing(root, by_root)}
        # Parents sort first, so each directory is excluded from its nearest enclosing collection.
        for location, name in sorted(self._names.items()):
            root = Path(location)
            outer = self._find_enclosing(root, kept)
            if outer and root.is_dir() and not self._has_files(outer.root, root):
                outer.ignore.add(root)
                kept[root] = DirectoryCollection(name, root, outer.settings, self._ignore)
        return list(kept.values())

    def _find_enclosing(
        self, directory: Path, by_root: Mapping[Path, DirectoryCollection]
    ) -> DirectoryCollection | None:
        """The nearest collection whose listing includes all of `directory`."""
        outer = (by_root[root] for root in self._iterate_ancestors(directory) if root in by_root)
        return next((each for each in outer if each.includes_directory(directory)), None)

    def _iterate_ancestors(self, directory: Path) -> Iterator[Path]:
        """The parents whose listings descend into `directory`, nearest first."""
        for parent in directory.parents:
            if directory.name.startswith(".") or directory in self._ignore:
                return
            yield (directory := parent)

    def _has_files(self, root: Path, directory: Path) -> bool:
        name = self._names.get(to_unicode(root))
        prefix = to_unicode(directory.relative_to(root)) + "/"
        return name is not None and any(file.startswith(prefix) for file in self._list_files(name))
