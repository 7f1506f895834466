"""Settings of classification."""

from dataclasses import dataclass
from pathlib import Path

from reprocess.core.settings import check_range, declare_option
from reprocess.errors import ReprocessError

ARCHITECTURES = ("slim", "connor")
PAPER_BRANCHES = ("spectrum", "dm_time", "profile", "beams")
BRANCHES = (*PAPER_BRANCHES, "fit")
PROBABILITY_MIN = 0.5  # the lowest probability that is accepted
# Prior ratio of bursts to false triggers. The search and the other cuts leave few false triggers,
# and a missed burst costs more than reviewing a false one.
PRIOR_ODDS = 10.0


@dataclass(frozen=True)
class ClassifySettings:
    # A catalogue compares the weights' digest, not the name of their file.
    model: Path | None = declare_option(  # noqa: RUF009
        None, "a file from `reprocess train`, in place of the shipped model", changes_results=False
    )
    pictures_per_beam: int = declare_option(
        200, "candidates in each beam that keep their pictures and may get a saliency map"
    )

    def __post_init__(self) -> None:
        check_range(self, pictures_per_beam=(0, 100_000))


def check_layout(architecture: str, branches: tuple[str, ...]) -> None:
    if architecture not in ARCHITECTURES:
        raise ReprocessError(
            f"no architecture is named {architecture!r}; choose from {', '.join(ARCHITECTURES)}"
        )
    for branch in branches:
        if branch not in BRANCHES:
            raise ReprocessError(
                f"no branch is named {branch!r}; choose from {', '.join(BRANCHES)}"
            )
    if not set(branches) - {"beams"}:
        raise ReprocessError("branches must include a single-beam input besides beams")
