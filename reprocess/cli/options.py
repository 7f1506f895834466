"""Derive command-line options from the settings dataclasses."""

import argparse
import dataclasses
from typing import Any

from reprocess.core import settings_parser


def add_setting_options(parser: argparse.ArgumentParser, *classes: type) -> None:
    """Add `--field-name` for every field. Options that are not given stay out of the namespace."""
    for cls in classes:
        group = parser.add_argument_group(cls.__name__.removesuffix("Settings").lower())
        for field in dataclasses.fields(cls):
            keywords: dict[str, Any] = {"help": _format_help(field), "default": argparse.SUPPRESS}
            if isinstance(field.default, bool):
                keywords["action"] = argparse.BooleanOptionalAction
            elif field.metadata["choices"]:
                keywords["choices"] = field.metadata["choices"]
            else:
                keywords["metavar"] = field.name.rpartition("_")[2].upper()
                keywords["action"] = "append" if isinstance(field.default, tuple) else "store"
            group.add_argument("--" + field.name.replace("_", "-"), **keywords)


def parse_settings[T](args: argparse.Namespace, cls: type[T]) -> T:
    """Build `cls` from the options that `add_setting_options` added."""
    return settings_parser.build_settings(cls, vars(args))


def _format_help(field: dataclasses.Field[Any]) -> str:
    default = f"{field.default:g}" if isinstance(field.default, float) else field.default
    suffix = "" if default in (None, "", ()) else f" (default: {default})"
    return (field.metadata["help"] + suffix).replace("%", "%%")
