"""The wealth that is staked against one hypothesis. docs/certified.md has the construction.

The rates, stakes and weights were chosen by hand. Any others would keep the guarantee.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.graphs.learners.certified.models import Regression, Tables
from metatransfer.tasks.graphs.learners.certified.statements import Hypothesis
from metatransfer.tasks.kernels.cpu.graphs.bets import bet_on_randomised, bet_on_shifted

_STAKES = np.array([0.99, 0.7])
"""Each bet is made twice, and stakes one of these shares of its wealth on each row."""
_LOG_WEIGHTS = np.log([[0.9], [0.1]]) - np.log(len(_STAKES))
"""The wealth starts with the main model, but for a little that is kept in case that is poor."""
_PRIOR_EPISODES = 10
"""A changed cause is expected to be uniform, as if this many episodes had shown that."""


class Urn(NamedTuple):
    """This holds some rows of an episode, and after them their controls.

    Attributes:
        values: [urn, d].
        codes: [d, urn]. The values' categories.
        rows: How many are the episode's.
    """

    values: Floats
    codes: NDArray[np.uint16]
    rows: int


class Models(NamedTuple):
    """These are the fitted models. There is a regression if all variables are continuous."""

    tables: Tables
    regression: Regression | None


class Wealth(ABC):
    """This is a weighted mean over bets. It starts at 1, and is a martingale under its hypothesis.

    Attributes:
        logs: [models, stakes]. The logarithm of each bet's wealth.
    """

    def __init__(self, hypothesis: Hypothesis, rate: float) -> None:
        self._hypothesis, self._rate = hypothesis, rate
        self.logs = np.zeros((2, len(_STAKES)))

    @property
    def log(self) -> float:
        return float(np.logaddexp.reduce(self.logs + _LOG_WEIGHTS, axis=None))

    @abstractmethod
    def bet(self, urns: Sequence[Urn], models: Models) -> None:
        """Bet on an episode that intervenes on the cause."""


class HardWealth(Wealth):
    """This bets that the cause's randomised values predict the effect.

    The main model is frozen. The fallback is a table that adapts to this cause's rows, which no
    hidden cause confounds.
    """

    _counts: Floats | None = None

    def bet(self, urns: Sequence[Urn], models: Models) -> None:
        (cause, effect, given, _), (tables, regression) = self._hypothesis, models
        marginal = tables.conditional(effect)[0]
        if self._counts is None:
            self._counts = np.zeros((tables.states[cause], len(marginal)), np.float32)
        for values, codes, rows in urns:
            causes = codes[cause, :rows]
            if regression:
                ratios = regression.ratios(effect, given, cause, values, rows)
            else:
                ratios = tables.ratios(effect, given, cause, codes)[causes]
            adapting = causes, codes[effect], marginal, self._counts, self._rate
            bet_on_randomised(ratios, *adapting, _STAKES, np.empty(len(values)), self.logs)


class SoftWealth(Wealth):
    """This bets that the effect follows the cause's distribution, which adapts within an episode.

    The fallback has the effect's own distribution adapt. With other variables, it does not bet.
    """

    _prior_counts: Floats | None = None

    def bet(self, urns: Sequence[Urn], models: Models) -> None:
        (cause, effect, given, context), tables = self._hypothesis, models.tables
        usual, marginal = tables.conditional(cause, context), tables.conditional(effect)
        if self._prior_counts is None:
            self._prior_counts = np.full(
                tables.states[cause], _PRIOR_EPISODES / tables.states[cause]
            )
        prior = self._prior_counts / self._prior_counts.sum()
        counts, own_counts = np.zeros(usual.shape), np.zeros(marginal.shape)
        for _, codes, rows in urns:
            contexts = codes[context[0]] if context else 0 * codes[cause]
            options = self._rate, _STAKES, np.empty((5, len(contexts)))
            ratios = tables.ratios(effect, given, cause, codes)
            adapting = codes[cause, :rows], contexts, usual, prior, counts
            bet_on_shifted(ratios, *adapting, *options, self.logs[0])
            if not self._hypothesis.others:
                ratios = 1.0 * (np.arange(marginal.size)[:, None] == codes[effect])
                adapting = codes[effect, :rows], contexts, marginal, marginal[0], own_counts
                bet_on_shifted(ratios, *adapting, *options, self.logs[1])
        self._prior_counts += counts.sum(axis=0) / counts.sum()
