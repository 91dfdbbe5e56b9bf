"""Putting a discovery into words: the result, what speaks against it, and what to do next.

The thresholds here were chosen by hand.
"""

from collections.abc import Iterator, Sequence

from metatransfer.analysis.cells.caveats import first_few
from metatransfer.analysis.discovery.graph import (
    LIKELY,
    LearntGraph,
    adjacent_pairs,
    open_pairs,
    pairs_above,
)

_UNSTATED = ("The beliefs rest on that learner's assumptions.", "Even a belief of 1 may be wrong.")
_FEW_CHANGES, _FEW_OF_THE_MECHANISMS = 2, 0.2
"""An environment changes few mechanisms if it changes at most this number, or this share."""
_MANY_UNEXPLAINED, _MANY_WEAK = 0.3, 0.15
"""Unexplained findings, and expected weak edges, are many above these shares of joined pairs."""
_AGAINST = 0.2
"""A required edge goes against the data if they give it a lower belief than this."""


def assumptions(discovery: LearntGraph) -> Sequence[tuple[str, str]]:
    """Return what the learner assumes, each with its consequence, or else a general caution."""
    return discovery.assumptions or [_UNSTATED]


def sentences(discovery: LearntGraph) -> list[str]:
    """Return the outcome first, and then the doubts and the next step."""
    parts = (_required_against_data, _missing_edges, _confounded, _next_step)
    return [_outcome(discovery), *(sentence for part in parts for sentence in part(discovery))]


def _outcome(discovery: LearntGraph) -> str:
    pairs = adjacent_pairs(discovery)
    found = pairs[~pairs["required"]] if "required" in pairs else pairs
    decided = (found["state"] == "decided").sum()
    share = f"{decided:,} of the {len(found):,} joined pairs"
    share += " that are not required" if len(found) < len(pairs) else ""
    targets = discovery.targets
    changes = (targets["belief"] > LIKELY).groupby(targets["environment"])
    if not decided:
        return f"Undecided: {_why_undecided(discovery, len(found), bool(changes.sum().any()))}"
    if any(_required_against_data(discovery)):
        return f"Doubtful: {share} have a direction, but some may only make up for a required edge."
    surprises = ((targets["belief"] > LIKELY) & ~targets["given"]).groupby(targets["environment"])
    few = max(_FEW_CHANGES, _FEW_OF_THE_MECHANISMS * changes.size().mean())
    if surprises.sum().mean() > few:
        return (
            f"Doubtful: {share} have a direction, but an environment changes "
            f"{changes.mean().mean():.0%} of the mechanisms on average. The method assumes that "
            "few change, so these beliefs are not calibrated."
        )
    if len(discovery.unexplained) > _MANY_UNEXPLAINED * len(pairs):
        return f"Doubtful: {share} have a direction, but the graph leaves much unexplained."
    if not discovery.assumptions:
        return f"Decided, if {discovery.method} is right: the direction of {share}."
    return f"Decided: the direction of {share}."


def _why_undecided(discovery: LearntGraph, pairs: int, environments_differ: bool) -> str:
    if not pairs:
        return "the data show no edge."
    if len(discovery.environments) == 1:
        return f"observation alone joins {pairs:,} of the pairs, and gives none a direction."
    if discovery.targets["belief"].isna().all():
        return f"{discovery.method} joins {pairs:,} of the pairs, and gives none a direction."
    if not environments_differ:
        return (
            "the environments do not differ, as far as these rows can tell. A direction shows "
            "best where some mechanism changes and another does not."
        )
    return (
        "the environments differ, but either direction explains that about as well. The changes "
        "may be too weak, may miss the joined variables, or may alter both ends."
    )


def _required_against_data(discovery: LearntGraph) -> Iterator[str]:
    if "required" not in discovery.edges:
        return
    edges = discovery.edges.set_index(["source", "target"])
    beliefs = edges["belief_from_data"]
    for source, target in edges.index[edges["required"] & (beliefs < _AGAINST)]:
        yield (
            f"The required edge {source} → {target} goes against the data, which give it "
            f"{beliefs[source, target]:.2f}, and its reverse {beliefs[target, source]:.2f}."
        )


def _missing_edges(discovery: LearntGraph) -> Iterator[str]:
    if len(discovery.unexplained):
        findings = first_few(" ".join(row) for row in discovery.unexplained.to_numpy())
        yield f"Edges are probably missing, for the graph does not explain that {findings}."
    joined = discovery.edges["joined"]
    expected = joined[joined <= LIKELY].sum() / 2
    if expected >= max(1, _MANY_WEAK * (joined > LIKELY).sum() / 2):
        yield f"Weak edges may be missing: the beliefs in other pairs add up to {expected:,.0f}."
    ends = discovery.edges["source"]
    alone = sorted(set(ends) - set(ends[joined > LIKELY]))
    if alone and (joined > LIKELY).any():
        named = first_few(alone)
        yield f"These have no edge, or none strong enough to show in these rows: {named}."


def _confounded(discovery: LearntGraph) -> Iterator[str]:
    pairs = pairs_above(discovery, "confounded")[["source", "target"]].to_numpy()
    if len(pairs):
        yield (
            "These pairs look confounded, since intervening on either end leaves the other "
            f"unmoved: {first_few(' – '.join(pair) for pair in pairs)}."
        )


def _next_step(discovery: LearntGraph) -> Iterator[str]:
    if (variable := discovery.next_intervention) is not None:
        is_its_own = (open_pairs(discovery)[["source", "target"]] == variable).any(axis=1)
        share = f"{is_its_own.sum():,} of the {len(is_its_own):,} open directions"
        settled = share if len(is_its_own) > 1 else "the one open direction"
        yield f"Next, intervene on {variable}: that would settle {settled}."
