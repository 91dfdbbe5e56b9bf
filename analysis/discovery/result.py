"""What `discover` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

DEFAULT_METHOD = "model_averaging"
DECIDED = 0.9
_LEANING = 2 / 3
LIKELY = 0.5


@dataclass(frozen=True, eq=False)
class Discovery:
    """What `discover` found.

    Attributes:
        edges: Every ordered pair: `source`, `target`, the `belief` in that edge, the belief that
            the two are `joined` either way, and that they are `confounded` instead (NaN under a
            learner that cannot tell). With a reference graph it has `true_edge`. With required
            edges it has `required`, and the `belief_from_data` without them.
        targets: For each `environment` but the baseline and each `variable`, the `belief` that its
            mechanism has changed, and whether it was `given` as a target. The belief is NaN
            under a learner that infers no targets.
        columns: Each `column`'s `type`, its number of `missing` values, and a `note`.
        environments: The rows that were used of each environment, with the baseline first.
        notes: How the table was read, and what was dropped, filled or merged.
        scores: With a reference graph: `graph`, `edges`, `shd`, `precision` and `recall`.
        report: The page, if one was written.
        method: The learner.
        unexplained: What the data show and the graph does not. In each row a `variable` has the
            `finding` that it "depends on" an `other` one, or "moves in" an environment.
    """

    edges: pd.DataFrame
    targets: pd.DataFrame
    columns: pd.DataFrame
    environments: Mapping[str, int]
    notes: Sequence[str]
    scores: pd.DataFrame | None
    report: Path | str | None = None
    method: str = DEFAULT_METHOD
    unexplained: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["variable", "finding", "other"])
    )

    @property
    def verdict(self) -> str:
        """The result in words, with what speaks against it and what to do next.

        It starts with "Decided", "Doubtful" or, if no belief is above 0.9, "Undecided".
        """
        from metatransfer.analysis.discovery.verdict import sentences

        return " ".join(sentences(self))

    @property
    def next_intervention(self) -> str | None:
        """The variable that has most of the open directions. None if none is open."""
        pairs = open_pairs(self)
        doubts = pd.concat([pairs.set_index(end)["belief"].rsub(1) for end in ("source", "target")])
        return str(doubts.groupby(level=0).sum().idxmax()) if len(pairs) else None

    def _repr_html_(self) -> str:
        from metatransfer.analysis.discovery.page import in_notebook

        return in_notebook(self)


def pairs_above(discovery: Discovery, column: str) -> pd.DataFrame:
    """Each pair whose `column` is above one half, once, in its likelier direction."""
    pairs = discovery.edges[discovery.edges[column] > LIKELY]
    ends = pd.Series(
        map(frozenset, zip(pairs["source"], pairs["target"], strict=True)), dtype=object
    )
    return pairs[~ends.duplicated().to_numpy()]


def adjacent_pairs(discovery: Discovery) -> pd.DataFrame:
    """The joined pairs, each with a `state`."""
    pairs = pairs_above(discovery, "joined")
    return pairs.assign(state=[_state(belief) for belief in pairs["belief"]])


def open_pairs(discovery: Discovery) -> pd.DataFrame:
    """The joined pairs whose direction is in doubt, whether or not the edge itself is."""
    pairs = pairs_above(discovery, "joined")
    return pairs[pairs["belief"] <= DECIDED * pairs["joined"]]


def _state(belief: float) -> str:
    if belief > DECIDED:
        return "decided"
    return "leaning" if belief > _LEANING else "undecided"
