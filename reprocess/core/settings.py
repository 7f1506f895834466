"""Declare a setting once: the command line and the TOML file both derive from it."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

from reprocess.errors import ReprocessError


def declare_option[T](
    default: T,
    help: str,
    *,
    choices: tuple[str, ...] = (),
    changes_results: bool = True,
    parse: Callable[[Any], T] | None = None,
) -> T:
    """A dataclass field for a setting.

    A catalogue refuses a run that differs from its own in a setting that `changes_results`.
    `parse` converts what the user typed, if the field's type does not say how.
    """
    metadata: dict[str, Any] = {
        "help": help,
        "choices": choices,
        "parse": parse,
        "changes_results": changes_results,
    }
    return field(default=default, metadata=metadata)


def check_range(settings: object, **limits: tuple[float, float]) -> None:
    """Reject a setting outside its (minimum, maximum). None means unset, and passes."""
    for name, (low, high) in limits.items():
        value = getattr(settings, name)
        if value is not None and not low <= value <= high:
            raise ReprocessError(f"{name} must lie between {low} and {high}, not {value}")
