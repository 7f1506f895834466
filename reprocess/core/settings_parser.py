"""Convert what users type, as options, in a TOML file or in Python, into settings objects."""

import dataclasses
import difflib
import os
import re
import reprlib
import tomllib
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from reprocess.errors import ReprocessError

MAX_SETTINGS_BYTES = 10**6  # a larger settings file is a data file that was named by mistake
MAX_LIST_BYTES = 100 * 10**6  # about a million paths
TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
# The first alternative skips a URL's credentials, in which `$` is an ordinary character.
_VARIABLE = re.compile(r"://[^/\s]*@|\$(?:(\$)|([A-Za-z_]\w*)|\{(\w+)\})")


def build_settings[T](cls: type[T], values: Mapping[str, Any]) -> T:
    """An instance of a settings dataclass, from those of `values` that it has fields for."""
    annotations, arguments = typing.get_type_hints(cls), {}
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        if (name := field.name) not in values:
            continue
        parse, choices = field.metadata.get("parse"), field.metadata.get("choices")
        value = parse(values[name]) if parse else _convert(name, values[name], annotations[name])
        if choices and value not in choices:
            raise ReprocessError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        arguments[name] = value
    return cls(**arguments)


def restore_settings[T](cls: type[T], stored: Mapping[str, Any]) -> T:
    """Like `build`, for a catalogue's stored values, which need no check for typing mistakes."""
    from pydantic import TypeAdapter  # `--help` and `status` import this module

    return TypeAdapter(cls).validate_python(dict(stored))


def check_names(names: Iterable[str], known: Iterable[str], prefix: str = "") -> None:
    """Reject a misspelt setting, which would otherwise silently leave the default in force."""
    known = sorted(known)
    for name in names:
        if name not in known:
            matches = difflib.get_close_matches(name.lower(), known, n=1)
            hint = f"did you mean {matches[0]}?" if matches else f"there are {', '.join(known)}"
            raise ReprocessError(f"{prefix}unknown setting {reprlib.repr(name)}; {hint}")


def read_toml(path: Path, known: Iterable[str]) -> dict[str, Any]:
    """The settings in a file of `name = value` lines. Names may be spelt as options are."""
    if not (text := read_text(path)).strip():
        raise ReprocessError(f"{path} is empty")
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ReprocessError(f"{path} is not valid TOML: {error}") from None
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if isinstance(value, dict):
            raise ReprocessError(f"{path}: settings have no sections; remove the line [{key}]")
        if name in values:
            raise ReprocessError(f"{path} sets {name} twice")
        values[name] = expand_variables(value, f"{path}: {name}")
    check_names(values, known, f"{path}: ")
    return values


def expand_variables(value: Any, label: str) -> Any:
    """Expand `~`, `$NAME` and `${NAME}` in a string or a list's strings, as a shell would."""

    def substitute(match: re.Match[str]) -> str:
        name = match[2] or match[3]
        if name and not os.environ.get(name):
            raise ReprocessError(f"{label} uses ${name}, which is not set; write $$ for a dollar")
        return os.environ[name] if name else match[1] or match[0]

    if isinstance(value, list):
        return [expand_variables(item, label) for item in value]
    if isinstance(value, str):
        return os.path.expanduser(_VARIABLE.sub(substitute, value))  # noqa: PTH111 (URLs too)
    return value


def read_text(path: Path, max_bytes: int = MAX_SETTINGS_BYTES) -> str:
    """The text of a file or pipe that a user wrote."""
    with expand_home(path).open("rb") as file:
        content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise ReprocessError(f"{path} is larger than the limit of {max_bytes / 1e6:g} MB")
    try:
        return "\n".join([*content.decode("utf-8-sig").splitlines(), ""])
    except UnicodeDecodeError:
        raise ReprocessError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_list(path: Path, max_bytes: int = MAX_LIST_BYTES) -> list[str]:
    """The lines of a file, without blank lines, surrounding spaces and comments."""
    lines = re.sub(r"(?<!\S)#.*", "", read_text(path, max_bytes)).split("\n")
    return [line.strip() for line in lines if line.strip()]


def read_setting_list(name: str, argument: str) -> list[str]:
    """The lines of the file that an `argument` of the form @FILE names."""
    if not (lines := read_list(Path(argument[1:]), MAX_SETTINGS_BYTES)):
        raise ReprocessError(f"{name}: {argument[1:]} has no entries")
    return lines


def _convert(name: str, value: Any, annotation: Any) -> Any:
    from pydantic import TypeAdapter, ValidationError  # `--help` and `status` import this module

    if isinstance(annotation, types.UnionType):  # always `X | None`
        is_unset = value is None or value == ""
        return None if is_unset else _convert(name, value, typing.get_args(annotation)[0])
    if typing.get_origin(annotation) is tuple:
        items = _split_items(name, value)
        return tuple(_convert(name, item, typing.get_args(annotation)[0]) for item in items)
    if annotation is Path:
        if not (text := _convert(name, value, str)).strip():
            raise ReprocessError(f"{name} is empty: give a path, or . for the working directory")
        return expand_home(Path(text))
    if isinstance(value, str | os.PathLike) and annotation is str:
        if "\0" in (text := os.fspath(value)):
            raise ReprocessError(f"{name} contains a null character")
        return text  # pydantic would reject a file name that is not valid UTF-8
    try:
        adapter = TypeAdapter(annotation, config={"coerce_numbers_to_str": True})
        return adapter.validate_python(value, strict=isinstance(value, bool))  # True is not 1
    except ValidationError:
        expected = TYPE_DESCRIPTIONS[annotation]
        raise ReprocessError(f"{name} must be {expected}, not {reprlib.repr(value)}") from None


def _split_items(name: str, value: Any) -> list[Any]:
    """A string is split at commas, and @FILE stands for the file's lines."""
    if isinstance(value, list | tuple):
        return [item for element in value for item in _split_items(name, element)]
    if not isinstance(value, str):
        return [value]
    lines = read_setting_list(name, value) if value.startswith("@") else [value]
    return [item.strip() for line in lines for item in line.split(",") if item.strip()]


def expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ReprocessError(f"{path}: {path.parts[0]} is no user's home directory") from None
