"""Cluster profiles: the YAML files that `--cluster` names."""

import re
import reprlib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from dask.utils import parse_bytes
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from reprocess.core.settings_parser import check_names, expand_home, expand_variables, read_text
from reprocess.errors import ReprocessError
from reprocess.pipeline.cluster import DATA_DIRECTORY, PROFILE_NAMES
from reprocess.pipeline.cluster.profile_yaml import DIRECTIVE_PREFIX, load_profile_yaml

DEFAULT_MEMORY_GB_PER_CORE = 2  # for TensorFlow and one beam's search
MIN_MEMORY_BYTES = 10**9  # less means that the unit is missing

# It is written unquoted into the job script.
type Identifier = Annotated[str, Field(pattern=r"^[\w.,:@/+-]*$")]


class Section(BaseModel, frozen=True):
    @model_validator(mode="before")
    @classmethod
    def normalize_values(cls, values: Any) -> dict[str, Any]:
        if not isinstance(values, dict):
            raise ValueError(f"expected lines of `name: value`, not {reprlib.repr(values)}")
        check_names(map(str, values), cls.model_fields)
        return {
            name: expand_variables(value, name) if isinstance(value, str) else value
            for name, value in values.items()
            if value not in (None, "", [])
        }


class JobSpec(Section, frozen=True):
    """Batch jobs that request the same resources."""

    jobs: int = Field(1, ge=1)  # kept running or queued
    cores: int = Field(1, ge=1)
    gpus: int = Field(0, ge=0)
    memory: str = ""  # of one job
    walltime: str = "04:00:00"
    queue: Identifier = ""
    account: Identifier = ""
    directives: tuple[str, ...] = ()  # further #SBATCH or #PBS options
    prologue: tuple[str, ...] = ()  # shell lines that run before the workers

    @field_validator("walltime")
    @classmethod
    def normalize_walltime(cls, text: str) -> str:
        """Slurm reads 04:00 as four minutes, and PBS has no syntax for days."""
        if text.upper() in ("UNLIMITED", "INFINITE"):
            return text
        if match := re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?", text):
            days, hours, minutes, seconds = map(int, match.groups("0"))
            return f"{24 * days + hours}:{minutes:02}:{seconds:02}"
        if not re.fullmatch(r"\d+:\d+:\d+", text):
            raise ValueError(f"{text!r} is ambiguous; write HH:MM:SS, as in 04:00:00 for 4 hours")
        return text

    @field_validator("directives")
    @classmethod
    def normalize_directives(cls, lines: tuple[str, ...]) -> tuple[str, ...]:
        options = []
        for line in map(str.strip, "\n".join(lines).splitlines()):
            if (option := re.sub(f"^{DIRECTIVE_PREFIX}", "", line)).startswith("-"):
                options.append(expand_variables(option, "directives"))
            elif option and not option.startswith("#"):
                raise ValueError(f"{option!r} is not an option; quote one that has a comma")
        return tuple(options)

    @model_validator(mode="after")
    def check_resources(self) -> Self:
        if self.gpus > self.cores:
            raise ValueError(f"gpus ({self.gpus}) must not exceed cores ({self.cores})")
        if self.memory_bytes < MIN_MEMORY_BYTES:
            raise ValueError(f"memory must be 1GB or more, with its unit, not {self.memory!r}")
        if re.search(f"(?m)^ *{DIRECTIVE_PREFIX}", "\n".join(self.prologue)):
            raise ValueError("move the #SBATCH or #PBS line from prologue to directives")
        return self

    @property
    def memory_bytes(self) -> int:
        try:
            return parse_bytes(self.memory or f"{DEFAULT_MEMORY_GB_PER_CORE * self.cores}GB")
        except ValueError, OverflowError:
            return 0


class Profile(Section, frozen=True):
    kind: Annotated[Literal["slurm", "pbs", "gpu-node"], BeforeValidator(lambda x: str(x).lower())]
    interface: Identifier = ""  # the network that joins the nodes, such as ib0
    host: Identifier = ""  # or else the driver's address as the workers reach it
    workers: tuple[JobSpec, ...] = ()

    @model_validator(mode="after")
    def check_kind(self) -> Self:
        if self.kind == "gpu-node" and (self.workers or self.interface or self.host):
            raise ValueError("a gpu-node uses this machine's GPUs and cores, and has no settings")
        if self.kind != "gpu-node" and not self.workers:
            raise ValueError("it lists no workers")
        if self.interface and self.host:
            raise ValueError("give interface or host, not both")
        return self


def read_profile(name: str | Path) -> Profile:
    """`name` is a file's path or, if there is no such file, the name of a bundled profile."""
    path = expand_home(Path(name))
    if not path.is_file():
        if name not in PROFILE_NAMES:
            raise ReprocessError(
                f"--cluster {name} is not a file, a bundled profile ({', '.join(PROFILE_NAMES)}) "
                "or a scheduler address such as tls://node1:8786"
            )
        path = DATA_DIRECTORY / f"{name}.yaml"
    text = read_text(path)
    try:
        return Profile.model_validate(load_profile_yaml(text))
    except ValidationError as errors:
        error = errors.errors()[0]
        keys = "".join(f"{key}: " for key in error["loc"] if isinstance(key, str))
        reason = error["msg"].removeprefix("Value error, ")
        if error["type"] not in ("value_error", "missing"):
            reason += f" (got {reprlib.repr(error['input'])})"
        raise ReprocessError(f"{path}: {keys}{reason}") from None
    except (yaml.YAMLError, ReprocessError, RecursionError) as error:
        raise ReprocessError(f"{path}: {error}") from None
