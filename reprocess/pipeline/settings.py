"""The settings of a run, and those of all its stages."""

import dataclasses
import logging
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reprocess.archive.settings import ArchiveSettings
from reprocess.core import settings_parser
from reprocess.core.settings import declare_option
from reprocess.crossmatch.settings import SkySettings
from reprocess.errors import ReprocessError
from reprocess.formats.settings import FormatSettings
from reprocess.inference.settings import ClassifySettings
from reprocess.pipeline.cluster import PROFILE_NAMES
from reprocess.search.settings import SearchSettings
from reprocess.search.zap_list import format_zap_list
from reprocess.simulate.settings import InjectionSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSettings:
    catalog: Path = declare_option(  # noqa: RUF009
        Path("catalogs/output"), "directory for the results", changes_results=False
    )
    search: str = declare_option(
        "dedisperse",
        "find bursts by dedispersion, with the sweep network, or both",
        choices=("dedisperse", "direct", "both"),
    )
    workers: int | None = declare_option(
        None,
        "cores to use on this machine; if unset, all that have 2 GB of memory each",
        changes_results=False,
    )
    cluster: str = declare_option(
        "",
        f"a profile ({', '.join(PROFILE_NAMES)} or a YAML file), or a Dask scheduler's address; "
        "if unset, this machine",
        changes_results=False,
    )
    device: str = declare_option(
        "auto", "where to dedisperse", choices=("auto", "cpu", "gpu"), changes_results=False
    )
    dashboard: bool = declare_option(
        True, "serve Dask's dashboard, on loopback", changes_results=False
    )
    rerun_outdated: bool = declare_option(
        False,
        "search again the files whose results come from an older algorithm version",
        changes_results=False,
    )
    dry_run: bool = declare_option(
        False, "print the files, disk and time needed, and search nothing", changes_results=False
    )

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise ReprocessError(f"workers must be 1 or more, not {self.workers}")
        if self.workers and self.cluster:
            raise ReprocessError("give workers or cluster, not both: a cluster has its own workers")


@dataclass(frozen=True)
class Settings:
    run: RunSettings = dataclasses.field(default_factory=RunSettings)
    archive: ArchiveSettings = dataclasses.field(default_factory=ArchiveSettings)
    format: FormatSettings = dataclasses.field(default_factory=FormatSettings)
    search: SearchSettings = dataclasses.field(default_factory=SearchSettings)
    classify: ClassifySettings = dataclasses.field(default_factory=ClassifySettings)
    injection: InjectionSettings = dataclasses.field(default_factory=InjectionSettings)
    sky: SkySettings = dataclasses.field(default_factory=SkySettings)

    @property
    def groups(self) -> list[Any]:
        return [getattr(self, name) for name in SETTING_GROUPS]


SETTING_GROUPS: dict[str, type] = typing.get_type_hints(Settings)
SETTING_NAMES = [
    field.name for group in SETTING_GROUPS.values() for field in dataclasses.fields(group)
]


def read_settings(values: Mapping[str, Any], file: Path | None = None) -> Settings:
    """`values` override the TOML `file`. Paths are made absolute, for the workers."""
    settings_parser.check_names(values, SETTING_NAMES)
    merged = {**(settings_parser.read_toml(file, SETTING_NAMES) if file else {}), **values}
    if {"workers", "cluster"} & values.keys():  # choosing either overrides the file's choice
        for name in {"workers", "cluster"} - values.keys():
            merged.pop(name, None)
    groups: dict[str, Any] = {
        name: settings_parser.build_settings(cls, merged) for name, cls in SETTING_GROUPS.items()
    }
    settings = Settings(**groups)
    if settings.search.zap_mhz:
        log.info("Masking %s MHz", format_zap_list(settings.search.zap_mhz))
    model = settings.classify.model
    return dataclasses.replace(
        settings,
        run=dataclasses.replace(settings.run, catalog=settings.run.catalog.absolute()),
        classify=dataclasses.replace(settings.classify, model=model and model.absolute()),
    )
