"""Settings of the extra searches that measure false events and completeness."""

from dataclasses import dataclass

from reprocess.core.settings import check_range, declare_option


@dataclass(frozen=True)
class InjectionSettings:
    background_fraction: float = declare_option(
        0.1,
        "fraction of the data that is searched again with its channels reversed, to count false "
        "events; 0 for none",
    )
    inject_fraction: float = declare_option(
        0.05, "fraction of the data that is searched again with injected bursts; 0 for none"
    )
    inject_seed: int = declare_option(
        0, "seed of the injected bursts; combined with each pointing's headers"
    )
    inject_recipe: str = declare_option(
        "physical",
        "the burst model, or the filled boxes of Zhang et al.",
        choices=("physical", "zhang"),
    )

    def __post_init__(self) -> None:
        check_range(
            self, background_fraction=(0, 1), inject_fraction=(0, 1), inject_seed=(0, 2**64)
        )
