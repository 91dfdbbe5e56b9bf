"""Which rival wins. Every sentence, verdict and bold entry that names a winner asks here."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from statistics import fmean

import numpy as np

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.comparisons import Comparison, rank_cells
from metatransfer.analysis.cells.groups import Contests
from metatransfer.analysis.cells.series import Series
from metatransfer.analysis.stats import sign_flips
from metatransfer.analysis.stats.survival import Floats

_LEADING_LEVEL, _OTHER_LEVEL = 0.05 * 2 / 3, 0.05 / 3
"""The leading measures, and all others, have these shares of the 5% chance of a false winner."""
_MAX_ALL_PAIRS = 8
"""Of more rivals than this, the family has each against the first, and the best two."""


@dataclass(frozen=True)
class _Match:
    """Tests one rival against another in each of their settings, and under None over them all."""

    comparisons: dict[str, Comparison]

    @cached_property
    def tests(self) -> dict[str | None, tuple[float, Floats]]:
        """Return each statistic, which is positive if the first leads, and its scores by block.

        Where searches were repeated, a statistic allows for how much they differ: in its setting,
        or on average over all settings, whichever is more. It is 0 if its leader loses more pairs
        than it wins, or leads by less than the luck of a single search.
        """
        parts: dict[str | None, list[Comparison]]
        parts = {setting: [each] for setting, each in self.comparisons.items()}
        if len(parts) > 1:
            parts[None] = list(self.comparisons.values())
        luck = {setting: each.search_luck for setting, each in self.comparisons.items()}
        dof = sum(own_dof for _, own_dof in luck.values())
        usual = fmean([ratio for ratio, own_dof in luck.values() if own_dof] or [0])
        tests = {}
        for setting, members in parts.items():
            scores = np.concatenate([each.scores for each in members])
            replicates = np.concatenate([each.units.replicates for each in members])
            blocks = sign_flips.standardise(scores, replicates)
            statistic, count = float(blocks.sum()), int(np.count_nonzero(blocks))
            if dof and count > 1:
                inflation = max(1, usual, 0 if setting is None else luck[setting][0])
                statistic = sign_flips.discount(statistic, count, inflation, dof)
            side = np.sign(statistic)
            wins_most = side * np.sign(scores).sum() > 0
            is_beyond_luck = sum(each.lead_beyond_luck(side) for each in members) >= 0
            tests[setting] = statistic if wins_most and is_beyond_luck else 0.0, blocks
        return tests

    @cached_property
    def errs_more(self) -> set[str | None]:
        """Return the settings in which the first is clearly more often wrong, in any one way.

        That is so by the setting's own runs, or by those of all settings if its own agree.
        """
        found: set[str | None] = set()
        errors = {setting: each.errors for setting, each in self.comparisons.items()}
        for kind in {kind for kinds in errors.values() for kind in kinds}:
            signs = {setting: kinds[kind] for setting, kinds in errors.items() if kind in kinds}
            if sign_flips.mostly_loses(np.concatenate(list(signs.values()))):
                found |= {None, *(setting for setting in signs if signs[setting].sum() < 0)}
            found |= {setting for setting in signs if sign_flips.mostly_loses(signs[setting])}
        return found


@dataclass
class Verdicts:
    """Judges the rivals of one task in one measure, which it knows by their names. See `judge`.

    A setting of None stands for all settings together.
    """

    contests: Contests
    level: float
    critical: float = math.inf
    _matches: dict[tuple[str, str], _Match] = field(default_factory=dict)

    @property
    def fewest_pairs(self) -> int:
        """Return the number of replicates below which no difference can be clear."""
        return math.ceil(1 - math.log2(self.level))

    def is_ahead(self, name: str, rival: str, setting: str | None) -> bool:
        """Tell whether one rival is clearly ahead of another, whatever its errors."""
        first, second = sorted([name, rival])
        statistic, _ = self._match(first, second).tests.get(setting, (0.0, None))
        return (statistic if name == first else -statistic) > self.critical

    def beats(self, name: str, rival: str, setting: str | None) -> bool:
        """Tell whether one rival is clearly ahead of another, and not clearly more often wrong."""
        is_ahead = self.is_ahead(name, rival, setting)
        return is_ahead and setting not in self._match(name, rival).errs_more

    def cell_beats(self, cell: CellResults, rival: CellResults) -> bool:
        """Tell whether two cells are rivals in one setting, and the first beats the other."""
        setting = self.contests.settings.get(cell)
        if setting is None or setting != self.contests.settings.get(rival):
            return False
        return self.beats(self.contests.name(cell), self.contests.name(rival), setting)

    def tell_apart(self, first: Series, second: Series) -> bool:
        """Tell whether two series are no rivals, or else one beats the other somewhere."""
        if not self.contests.measure.better:
            return True
        settings, name = self.contests.settings, self.contests.name
        ours = {settings[cell]: name(cell) for cell in first.cells if cell in settings}
        pairs: list[tuple[str, str, str | None]]
        pairs = [(ours[at], name(c), at) for c in second.cells if (at := settings.get(c)) in ours]
        pairs += [(*pair[:2], None) for pair in pairs[:1]]
        return not pairs or any(self.beats(a, b, at) or self.beats(b, a, at) for a, b, at in pairs)

    def best(self, cells: Sequence[CellResults]) -> CellResults | None:
        """Return the cell with the best median or share, if it also beats each other one."""
        for cell in cells if len(cells) > 1 else ():
            if all(self.cell_beats(cell, rival) for rival in cells if rival is not cell):
                order = rank_cells([cell, *cells], self.contests.measure)  # It wins a tie.
                return cell if order[:1] == [cell] else None
        return None

    @cached_property
    def winners(self) -> dict[str, str]:
        """Return the name of the best rival in each setting that has one."""
        bests = {setting: self.best(cells) for setting, cells in self.contests.by_setting.items()}
        return {setting: self.contests.name(best) for setting, best in bests.items() if best}

    @cached_property
    def overall(self) -> str | None:
        """Return the rival that beats all others over all settings, if no other wins any."""
        names = self.contests.names
        for name in (name for name in names if {*self.winners.values()} <= {name}):
            if all(self.beats(name, rival, None) for rival in names if rival != name):
                return name
        return None

    def tests(self) -> Iterator[tuple[float, Floats]]:
        """Yield the size and the scores of each test that it adds to a family.

        If some pairs are left untested, every size is 0, so that no test leaves the family.
        """
        contests, pairs = self.contests, set[tuple[str, ...]]()
        is_whole = all(len(cells) <= _MAX_ALL_PAIRS for cells in contests.by_name.values())
        for cells in contests.by_setting.values() if contests.measure.better else ():
            best_two = rank_cells(cells, contests.measure)[:2]
            for group in [cells] if is_whole else [best_two, *([cells[0], c] for c in cells[1:])]:
                pairs.update(combinations(sorted(map(contests.name, group)), 2))
        for pair in sorted(pairs):
            for statistic, blocks in self._match(*pair).tests.values():
                yield abs(statistic) if is_whole else 0.0, blocks

    def _match(self, name: str, rival: str) -> _Match:
        if (name, rival) not in self._matches:
            comparisons = {
                setting: Comparison(cells[name], cells[rival], self.contests.measure)
                for setting, cells in self.contests.by_name.items()
                if name in cells and rival in cells
            }
            self._matches[name, rival] = _Match(comparisons)
        return self._matches[name, rival]


def judge(leading: Sequence[Contests], others: Sequence[Contests] = ()) -> list[Verdicts]:
    """Judge all contests of a study together, so that at most 5% of studies have a false winner.

    The verdicts in the `leading` measures do not depend on which `others` are asked for.
    """
    judged = []
    for family, level in ((leading, _LEADING_LEVEL), (others, _OTHER_LEVEL)):
        members = [Verdicts(contests, level) for contests in family]
        tests = [test for verdicts in members for test in verdicts.tests()]
        critical = sign_flips.critical_value(tests, level)
        for verdicts in members:
            verdicts.critical = critical
        judged += members
    return judged
