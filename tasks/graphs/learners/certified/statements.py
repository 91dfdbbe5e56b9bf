"""This holds what has been certified, and what follows from it."""

from typing import NamedTuple

import numpy as np

from metatransfer.tasks.graphs.learners.certified.models import Variables


class Hypothesis(NamedTuple):
    """To reject this is to learn that the cause affects the effect, or one of the `others`.

    Attributes:
        given: Variables that may be the effect's other parents.
        context: At most one variable that may be a parent of the cause.
    """

    cause: int
    effect: int
    given: Variables = ()
    context: Variables = ()

    @property
    def others(self) -> Variables:
        return *self.given, *self.context


class Statements:
    """Every statement is true unless a true hypothesis has been rejected, or there is a cycle.

    Attributes:
        affects: [d, d]. True at [i, j] once it is certified that i affects j.
        added: The statements that did not follow from the earlier ones by transitivity.
    """

    def __init__(self, variables: int) -> None:
        self.affects = np.zeros((variables, variables), bool)
        self.added: list[tuple[int, int]] = []
        self._waiting: list[Hypothesis] = []

    def is_decided(self, cause: int, effect: int) -> bool:
        return bool(self.affects[cause, effect] or self.affects[effect, cause])

    def is_idle(self, hypothesis: Hypothesis) -> bool:
        """Tell whether to reject a hypothesis could no longer certify anything new."""
        (cause, effect, given, context), affects = hypothesis, self.affects
        is_spoilt = any(affects[effect, each] for each in given)
        is_spoilt |= any(affects[cause, each] and not affects[each, effect] for each in context)
        return is_spoilt or self.is_decided(cause, effect)

    def add_rejected(self, hypothesis: Hypothesis) -> None:
        """Certify all that follows from this and from the earlier rejections."""
        self._waiting.append(hypothesis)
        while settled := self._find_settled():
            for cause, effect, *_ in settled:
                self._certify(cause, effect)
            self._waiting = [each for each in self._waiting if not self.is_decided(*each[:2])]

    def _find_settled(self) -> list[Hypothesis]:
        """Return the largest set of rejections in which no other variable can be all that moved.

        That is so of a variable that affects the cause or the effect, or that is itself the cause
        in one of the set with the same effect. For if some causes in the set did not affect their
        effect, the last of them in causal order could have moved none of its variables.
        """
        settled, affects = self._waiting, self.affects
        while True:
            pairs = {each[:2] for each in settled}
            kept = [
                each
                for each in settled
                if all(
                    affects[other, each.cause]
                    or affects[other, each.effect]
                    or (other, each.effect) in pairs
                    for other in each.others
                )
            ]
            if len(kept) == len(settled):
                return kept
            settled = kept

    def _certify(self, cause: int, effect: int) -> None:
        if not self.affects[cause, effect]:
            self.added.append((cause, effect))
            above = [cause, *np.flatnonzero(self.affects[:, cause])]
            below = [effect, *np.flatnonzero(self.affects[effect])]
            self.affects[np.ix_(above, below)] = True
            self.affects[above, above] = False
