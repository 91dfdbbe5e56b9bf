"""The certified test's statements are compared with the true graph here."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from metatransfer.schema import FlagWarning, Measure, Value
from metatransfer.tasks.common.dags.cycles import reachable
from metatransfer.tasks.core.backend import Flags, Ints
from metatransfer.tasks.core.task import Columns
from metatransfer.tasks.graphs.learners.certified.statements import Statements

_MOST = 0.9
_VERDICTS = (None, "confirmed", "reversed", "open")
_FALSE_STATEMENTS = FlagWarning(
    True,
    "The certified test made false statements more often than chance allows, so one of its "
    "assumptions fails",
    "threshold",
)
in_episodes = partial(Measure, kind="int", unit="episodes", better="lower", budget=("episodes",))
in_samples = partial(in_episodes, unit="transfer samples", budget=("episodes", "episode_length"))
_edges = partial(Measure, kind="int", unit="edges")
_share = partial(Measure, kind="float", unit="share", better="higher")
TIMES = ("episodes_to_certify", "samples_to_certify", "samples_to_certify_half")
MEASURES = (
    in_episodes(
        TIMES[0],
        meaning="the episodes until 90% of the true edges had a [certified](certified.md) "
        "direction; null after a false statement. This and the next nine need that test",
    ),
    in_samples(TIMES[1], meaning="`episodes_to_certify` times `episode_length`"),
    in_samples(TIMES[2], meaning="the same for half of the true edges"),
    _share("certified_share", meaning="the share of the true edges that was certified in the end"),
    _share("certified_at_stop", meaning="that share when the stopping rule fired, if it did"),
    Measure(
        "false_statements",
        "int",
        "ordered pairs",
        "lower",
        meaning="the pairs for which “i affects j” was certified, and is false",
    ),
    Measure(
        "has_false_statement",
        "bool",
        "share",
        warning=_FALSE_STATEMENTS,
        meaning="whether there is one, which has a chance of at most 1 − `threshold`",
    ),
    _edges("confirmed_edges", meaning="the learnt edges whose direction was certified"),
    _edges("reversed_edges", meaning="the learnt edges whose reverse was certified"),
    _edges("open_edges", meaning="the learnt edges with no certified direction"),
)


def true_effects(truth: Flags) -> Flags:
    """Return whether a directed path leads from i to another variable j: [d, d]."""
    sources, targets = np.nonzero(truth)
    return reachable(sources, targets, len(truth)) & ~np.eye(len(truth), dtype=bool)


class StatementScorer:
    """This follows a run's statements episode by episode, and gives their measures and columns."""

    def __init__(self, truth: Flags, statements: Statements, episode_length: int) -> None:
        self._statements, self._length = statements, episode_length
        self._true_edges, self._is_false = np.flatnonzero(truth), ~true_effects(truth)
        # For each pair, the episode after which it was certified, or 0.
        self._certified_after = np.zeros(truth.shape, np.int32)
        self._episodes = self._added = 0

    def add_episode(self) -> None:
        self._episodes += 1
        if len(self._statements.added) > self._added:
            self._added = len(self._statements.added)
            is_new = self._statements.affects & (self._certified_after == 0)
            self._certified_after[is_new] = self._episodes

    def episodes_to_certify(self, share: float = _MOST) -> int | None:
        """Return when this share of the true edges was certified. With no edge, that is at once."""
        episodes = self._certified_after.take(self._true_edges)
        times, needed = np.sort(episodes[episodes > 0]), math.ceil(round(share * len(episodes), 9))
        if not needed:
            return 1
        return int(times[needed - 1]) if len(times) >= needed else None

    def time_measures(self) -> dict[str, Value]:
        """Return the times and the false statements, which decide a run of `method: certified`."""
        false = int((self._statements.affects & self._is_false).sum())
        most, half = (None if false else self.episodes_to_certify(share) for share in (_MOST, 0.5))
        times = most, most and most * self._length, half and half * self._length
        errors = {"false_statements": false, "has_false_statement": false > 0}
        return {**dict(zip(TIMES, times, strict=True)), **errors}

    def measures(self, learnt: Flags, stopped_at: int | None) -> dict[str, Value]:
        """Return all the measures, given the learnt graph and the episode of its stopping rule."""
        verdicts = list(self._verdicts(learnt, np.flatnonzero(learnt)))
        return self.time_measures() | {
            "certified_share": self._share_after(self._episodes),
            "certified_at_stop": self._share_after(stopped_at) if stopped_at else None,
            **{f"{name}_edges": verdicts.count(name) for name in _VERDICTS[1:]},
        }

    def _share_after(self, episode: int) -> float | None:
        episodes = self._certified_after.take(self._true_edges)
        return float(((episodes > 0) & (episodes <= episode)).mean()) if len(episodes) else None

    def _verdicts(self, learnt: Flags, pairs: Ints) -> Sequence[str | None]:
        affects = self._statements.affects
        cases = [~learnt.take(pairs), affects.take(pairs), affects.T.take(pairs)]
        return [_VERDICTS[index] for index in np.select(cases, [0, 1, 2], 3)]

    @property
    def affects(self) -> Flags:
        return self._statements.affects

    def columns(self, learnt: Flags, pairs: Ints) -> Columns:
        """Return the test's columns of the table `edges`, for some pairs."""
        episodes = self._certified_after.take(pairs)
        return {
            "samples_to_certify": np.where(episodes > 0, episodes * self._length, np.array(None)),
            "verdict": np.array(self._verdicts(learnt, pairs), object),
        }
