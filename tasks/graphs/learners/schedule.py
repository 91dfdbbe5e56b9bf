"""The schedule says what a run of the task `graph` sees, and when it counts as converged."""

from copy import copy
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from metatransfer.tasks.common.dags.families import MAX_VARIABLES
from metatransfer.tasks.core.settings import Settings, Values

SAMPLES_PER_VARIABLE, HOLD = 4000, 10
"""These defaults were chosen by hand."""
Policy = Literal["random", "round_robin", "uncertainty", "ait", "adaptive", "learner", "open"]
FIXED_POLICIES = ("random", "round_robin")
"""These policies choose targets without looking at the learner."""


class EpisodeSettings(Settings):
    """Budgets follow from these sizes of the graph and of an episode."""

    variables: int = Field(8, ge=2, le=MAX_VARIABLES, description="the number of variables")
    episode_length: int = Field(32, ge=1, le=1_000_000, description="T, an episode's samples")


class DesignSettings(EpisodeSettings):
    """These say which rows a run sees."""

    pretrain_samples: int = Field(5000, ge=1, le=100_000_000, description="observational samples")
    samples_per_variable: int = Field(
        SAMPLES_PER_VARIABLE,
        ge=1,
        le=100_000_000,
        description="the interventional budget of a variable, unless `episodes` is set",
    )
    episodes: int | None = Field(
        None,
        ge=1,
        le=1_000_000_000,
        validate_default=True,
        description="the budget; unset means as many as `samples_per_variable` pays for",
    )
    intervention_kind: Literal["soft", "hard"] = Field(
        "soft", description="`soft` changes the mechanism; `hard` cuts it from its parents"
    )
    targets: Literal["unknown", "known"] = Field(
        "unknown", description="whether the learner is told the intervened node"
    )
    policy: Policy = Field(
        "random", description="how the [targets](graphs.md#choosing-the-targets) are chosen"
    )
    ait_graphs: int = Field(16, ge=2, le=10_000, description="graphs that `ait` draws for a choice")
    ait_samples: int = Field(
        64, ge=8, le=65_536, multiple_of=8, description="rows that `ait` simulates per graph"
    )
    threshold: float = Field(
        0.95,
        gt=0.5,
        lt=1,
        description="how sure all beliefs must be for `confidently_wrong`, and 1 minus the error "
        "rate of the certified test",
    )
    trace_every: int = Field(
        1, ge=0, le=1_000_000_000, description="k keeps each kth episode in `traces`; 0 keeps none"
    )

    @field_validator("episodes")
    @classmethod
    def _from_samples(cls, value: int | None, info: ValidationInfo) -> Any:
        fields = info.data
        if value or not {"samples_per_variable", "variables", "episode_length"} <= fields.keys():
            return value
        samples = fields["samples_per_variable"] * fields["variables"]
        if samples < fields["episode_length"]:
            raise ValueError("episode_length is above samples_per_variable × variables, the budget")
        return samples // fields["episode_length"]

    @property
    def budget(self) -> int:
        """Return the number of episodes, which validation has filled in if it was unset."""
        return self.episodes or 0

    @property
    def interventional_samples(self) -> int:
        return self.budget * self.episode_length

    def rows_after(self, episodes: int) -> int:
        """Return the rows seen after this many episodes, with the observational ones."""
        return self.pretrain_samples + episodes * self.episode_length


def _with_default(name: str, default: Any) -> Any:
    field = copy(DesignSettings.model_fields[name])
    field.default = default
    return field


class ScheduleSettings(DesignSettings):
    """These add what a run needs if it is judged in hindsight."""

    hold: int = Field(HOLD, ge=1, description="for how many episodes the true graph must stand")


class CertifiedDesignSettings(DesignSettings):
    """These are the defaults of `method: certified`, which needs no `hold`."""

    samples_per_variable: int = _with_default("samples_per_variable", 1000)
    targets: Literal["unknown", "known"] = _with_default("targets", "known")
    policy: Policy = _with_default("policy", "open")
    run_until: Literal["budget", "certified"] = Field(
        "budget",
        description="`certified` ends a run once its time is known and its stopping rule has fired",
    )


class CertifySettings(Settings):
    certify: bool = Field(
        False, description="whether the [certified test](certified.md) runs beside the learner"
    )


class ControlSettings(Settings):
    controls_per_sample: int = Field(
        1,
        ge=0,
        le=100,
        description="fresh observational rows that the certified test draws for each row of an "
        "episode; with `certify` too",
    )


def max_states(values: Values) -> int:
    """Return the largest number of categories of any variable, from a run's settings."""
    return int(values.get("categories") or 0)
