"""What a run on a graph sees, and when it counts as converged."""

from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from metatransfer.tasks.common.dags.families import MAX_VARIABLES
from metatransfer.tasks.core.settings import Settings, Values

SAMPLES_PER_VARIABLE = 4000
HOLD = 10
Policy = Literal["random", "round_robin", "uncertainty", "ait", "adaptive", "learner"]
FIXED_POLICIES = ("random", "round_robin")
"""Those that do not look at the learner."""


class EpisodeSettings(Settings):
    """The size of the graph and of an episode, from which budgets follow."""

    variables: int = Field(
        8, ge=2, le=MAX_VARIABLES, description="the graph's size; for `bif`, read from the network"
    )
    episode_length: int = Field(32, ge=1, le=1_000_000, description="T, in samples")


class ScheduleSettings(EpisodeSettings):
    pretrain_samples: int = Field(5000, ge=1, le=100_000_000, description="observational samples")
    samples_per_variable: int = Field(
        SAMPLES_PER_VARIABLE,
        ge=1,
        le=100_000_000,
        description="the budget of interventional samples, unless `episodes` is set",
    )
    episodes: int | None = Field(
        None,
        ge=1,
        le=1_000_000_000,
        validate_default=True,
        description="unset means as many as `samples_per_variable` pays for",
    )
    """Unset, as many as `samples_per_variable` pays for."""
    intervention_kind: Literal["soft", "hard"] = Field(
        "soft", description="`soft` redraws the mechanism; `hard` also cuts it from its parents"
    )
    targets: Literal["unknown", "known"] = Field(
        "unknown", description="whether the learner is told the intervened node"
    )
    policy: Policy = Field(
        "random",
        description="how each episode's [target](graphs.md#choosing-the-targets) is chosen",
    )
    ait_graphs: int = Field(
        16,
        ge=2,
        le=10_000,
        description="under `policy: ait`, the graphs that are drawn for each choice",
    )
    ait_samples: int = Field(
        64,
        ge=8,
        le=65_536,
        multiple_of=8,
        description="under `policy: ait`, the samples that are simulated for each graph and target",
    )
    threshold: float = Field(0.95, gt=0.5, lt=1, description="see [Outcomes](graphs.md#outcomes)")
    hold: int = Field(
        HOLD,
        ge=1,
        description="for how many episodes the true graph must stand; 1 if "
        "`refits_per_doubling` is 0",
    )
    trace_every: int = Field(
        1, ge=0, le=1_000_000_000, description="keeps episodes k, 2k, ... in `traces`; 0 keeps none"
    )

    @field_validator("episodes")
    @classmethod
    def _from_samples(cls, value: int | None, info: ValidationInfo) -> Any:
        fields = info.data
        if value or not {"samples_per_variable", "variables", "episode_length"} <= fields.keys():
            return value
        return fields["samples_per_variable"] * fields["variables"] // fields["episode_length"]

    @property
    def budget(self) -> int:
        """`episodes`, which validation has filled in."""
        return self.episodes or 0

    @property
    def interventional_samples(self) -> int:
        return self.budget * self.episode_length

    def rows_after(self, episodes: int) -> int:
        """The observational samples, and those of so many episodes."""
        return self.pretrain_samples + episodes * self.episode_length


def max_states(values: Values) -> int:
    """The largest number of categories of any variable, from a run's settings."""
    return int(values.get("categories") or 0)
