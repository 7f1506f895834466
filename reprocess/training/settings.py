"""Settings of `reprocess train` and `reprocess evaluate`."""

from dataclasses import dataclass

from reprocess.core.settings import check_range, declare_option
from reprocess.inference.settings import ARCHITECTURES, BRANCHES, PAPER_BRANCHES, check_layout


@dataclass(frozen=True)
class ExampleSettings:
    seed: int = declare_option(0, "seed of the examples, their split and the training")
    data_gb: float = declare_option(5.0, "how much of a collection to search, in whole pointings")
    bursts: int = declare_option(3000, "maximum number of bursts to inject into your data")
    scenes: int | None = declare_option(
        None, "simulated scenes; if unset, 900 to train on, 50 beside your data, 30 to evaluate"
    )

    def __post_init__(self) -> None:
        check_range(self, seed=(0, 2**31 - 1), data_gb=(0, 1e4), bursts=(1, 10**5))
        check_range(self, scenes=(0, 2000))


@dataclass(frozen=True)
class TrainSettings:
    networks: str = declare_option(
        "both", "which to train; the other is copied", choices=("both", "classifier", "sweep")
    )
    architecture: str = declare_option(
        "slim", "the classifier's layers: ours, or Connor & van Leeuwen's", choices=ARCHITECTURES
    )
    branches: tuple[str, ...] = declare_option(
        (), f"the classifier's inputs, of {','.join(BRANCHES)}; if unset, all (connor: not fit)"
    )
    steps: int | None = declare_option(None, "the classifier's batches; unset: by architecture")
    sweep_architecture: str = declare_option(
        "compact", "the sweep network's layers: ours, or Zhang's", choices=("compact", "zhang")
    )
    sweep_recipe: str = declare_option(
        "broad", "the sweep network's training bursts: ours, or Zhang's", choices=("broad", "zhang")
    )
    sweep_steps: int | None = declare_option(
        None, "the sweep network's batches; unset: by architecture"
    )

    def __post_init__(self) -> None:
        check_layout(self.architecture, self.chosen_branches)
        check_range(self, steps=(1, 10**6), sweep_steps=(1, 10**6))

    @property
    def chosen_branches(self) -> tuple[str, ...]:
        default = PAPER_BRANCHES if self.architecture == "connor" else BRANCHES
        return tuple(dict.fromkeys(self.branches)) or default
