"""Settings that override how a file's samples are interpreted."""

from dataclasses import dataclass, fields

from reprocess.core.settings import declare_option
from reprocess.errors import ReprocessError


@dataclass(frozen=True)
class FormatSettings:
    bit_order: str = declare_option(
        "auto",
        "where a byte of 1-bit data has its first channel: in the highest bit (msb), "
        "in the lowest (lsb), or as each file's samples show (auto)",
        choices=("auto", "msb", "lsb"),
    )
    signedness: str = declare_option(
        "auto",
        "whether integer samples are signed; auto follows the header unless the samples "
        "contradict it",
        choices=("auto", "signed", "unsigned"),
    )
    polarisations: str = declare_option(
        "auto",
        "total intensity is the sum of the first two products (aabb) or the first alone (iquv); "
        "auto follows the header, or the samples if the header does not say",
        choices=("auto", "aabb", "iquv"),
    )

    def __post_init__(self) -> None:
        for field in fields(self):
            choices, value = field.metadata["choices"], getattr(self, field.name)
            if value not in choices:
                raise ReprocessError(
                    f"{field.name} must be one of {', '.join(choices)}, not {value!r}"
                )
