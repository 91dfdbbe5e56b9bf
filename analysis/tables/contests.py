"""The tables that compare one task's rivals: head to head, and over all sizes."""

from itertools import combinations

from metatransfer.analysis.cells.caveats import ONE_SEARCH_EACH, has_one_search, with_caveat
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.comparisons import Comparison, can_err
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.cells.verdicts import Verdicts
from metatransfer.analysis.laws.fitting.task_laws import TaskLaws
from metatransfer.analysis.report.findings.answer import rivals_errors
from metatransfer.analysis.stats.estimates import Percent
from metatransfer.analysis.tables.laws import group_label
from metatransfer.analysis.tables.table import Row, Table, drop_empty_columns

_MAX_ALL_PAIRS = 4
"""Up to this many rivals are compared in all pairs. More are each compared with the first."""
_MAX_COMPARISONS = 200


def head_to_head(verdicts: Verdicts) -> Table:
    """Tabulate each pair of rivals on the SCMs that they share."""
    contests = verdicts.contests
    pairs = [
        (setting, cell, reference)
        for setting, rivals in contests.by_setting.items()
        for reference, cell in combinations(rivals, 2)
        if len(rivals) <= _MAX_ALL_PAIRS or reference is rivals[0]
    ]
    rows = [_row(verdicts, *pair) for pair in pairs[:_MAX_COMPARISONS]]
    notes = [
        "Runs of one replicate are paired, even on different SCMs. The chance of doing better is "
        "that in one pair. A tie counts half, as does a pair whose order the budget hides, "
        "and a run that ends wrong loses to one that converges. The verdicts allow for the "
        "number of comparisons, and the intervals do not."
    ]
    if has_one_search(contests.settings):
        notes.append(ONE_SEARCH_EACH)
    if any(cell.failed.any() for cell in contests.cells):
        notes.append("A run without a result loses to any other, and leaves its cell no mean.")
    if any(len(rivals) > _MAX_ALL_PAIRS for rivals in contests.by_setting.values()):
        notes.append(f"Of more than {_MAX_ALL_PAIRS} rivals, each is set against the first.")
    if len(pairs) > len(rows):
        notes.append(f"Only the first {len(rows)} of {len(pairs):,} pairs are compared.")
    title = f"Head to head in {words(contests.measure.name)}"
    return Table("comparisons", title, drop_empty_columns(rows), notes)


def _verdict(verdicts: Verdicts, setting: str, comparison: Comparison) -> str:
    names = [verdicts.contests.name(cell) for cell in (comparison.cell, comparison.reference)]
    for name, rival, verdict, denied in (
        (*names, "better", "ahead, but errs more"),
        (*names[::-1], "worse", "behind, but errs less"),
    ):
        if verdicts.is_ahead(name, rival, setting):
            return verdict if verdicts.beats(name, rival, setting) else denied
    return "too few pairs" if comparison.pairs < verdicts.fewest_pairs else "unclear"


def _row(verdicts: Verdicts, setting: str, cell: CellResults, reference: CellResults) -> Row:
    contests = verdicts.contests
    comparison = Comparison(cell, reference, contests.measure)
    wrong = (f"{each.erred('wrong').sum():,} of {each.finished:,}" for each in (cell, reference))
    return {
        "where": setting,
        "this": with_caveat(contests.name(cell), [cell], contests.measure.name),
        "against": with_caveat(contests.name(reference), [reference], contests.measure.name),
        "ratio of medians": comparison.ratio,
        "difference of means": comparison.difference,
        "chance of doing better": Percent.of(comparison.win_probability),
        "wrong": " against ".join(wrong) if can_err([cell, reference], contests.measure) else None,
        "verdict": _verdict(verdicts, setting, comparison) if contests.measure.better else None,
        "pairs": comparison.pairs,
        "SCMs": "the same" if comparison.shares_scms else "different",
    }


def differences(task_laws: TaskLaws, verdicts: Verdicts) -> Table:
    """Tabulate how groups of cells differ in their level over all sizes, and in their exponents."""
    measure = task_laws.measures[0]
    level = "ratio of typical times" if measure.budget else "difference of means"
    has_failed = any(cell.failed.any() for cell in task_laws.cells) and not measure.budget
    statistic = "result in every run" if has_failed else measure.statistic
    has_axis = any(contrast.series.axes for contrast in task_laws.contrasts)
    rows = []
    for contrast in task_laws.contrasts:
        group, reference = group_label(contrast.series), group_label(contrast.reference)
        row: Row = {"group": group, "against": reference, level: contrast.level}
        if has_axis:
            row |= {"sizes": contrast.sizes, "difference of exponents": contrast.exponent}
        rows.append(row)
    notes = [
        f"Of {measure.name}, averaged over the sizes at which both have a {statistic}. "
        "Replicates are paired. The intervals are not adjusted for the number of comparisons."
    ]
    return Table("differences", "Differences", rows, notes + rivals_errors(verdicts))
