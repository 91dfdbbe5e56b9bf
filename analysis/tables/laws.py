"""The tables of one task's laws."""

from collections.abc import Sequence

from metatransfer.analysis.cells.caveats import with_caveat
from metatransfer.analysis.cells.labels import sentence
from metatransfer.analysis.cells.series import Series
from metatransfer.analysis.laws.fitting.comparison import lack_of_fit_p
from metatransfer.analysis.laws.fitting.export import SHARES
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.laws.fitting.task_laws import THRESHOLDS, TaskLaws
from metatransfer.analysis.tables.table import Row, Table


def law_tables(task_laws: TaskLaws) -> list[Table]:
    name = task_laws.measures[0].name
    headline = [law for law in task_laws.laws if law.measure == name]
    return [
        _laws(task_laws.laws),
        _bends(task_laws.laws),
        _robustness(headline, name),
        _forms(headline, name),
    ]


def _law_columns(law: Law) -> Row:
    axis = ", fitted with ".join(law.series.axes)
    return {"axis": axis, "group": group_label(law.series)}


def group_label(series: Series) -> str:
    return with_caveat(series.label or "all", series.cells)


def _laws(laws: Sequence[Law]) -> Table:
    shares = [n for n in SHARES if any(law.share(n) for law in laws)]
    has_two_axes = any(law.interaction for law in laws)
    rows: list[Row] = [
        {
            "measure": law.measure,
            **_law_columns(law),
            "exponent": law.exponent,
            **({"interaction": law.interaction} if has_two_axes else {}),
            "verdict": law.verdict.text,
            **{f"share {outcome}": law.share(outcome) for outcome in shares},
            "why": " ".join([sentence(law.verdict.reason), *law.caveats]),
        }
        for law in laws
    ]
    notes = [
        "A time is fitted by censored log-normal likelihood, over the runs that did not end wrong. "
        "Any other measure is fitted through its means, and a best setting through the winners of "
        "the searches. Intervals allow for scatter between the sizes. An exponent is that of a "
        "law only if the verdict says so."
    ]
    if has_two_axes:
        notes.append(
            "The interaction is how far a tenfold step of one size moves the other's exponent."
        )
    return Table("laws", "Laws", rows, notes)


def _bends(laws: Sequence[Law]) -> Table:
    rows: list[Row] = [
        {
            "measure": law.measure,
            **_law_columns(law),
            "form": law.form,
            "exponent": parameters.exponent,
            "floor": parameters.floor,
            "break": parameters.position,
            "slope before": parameters.slope_before,
            "slope after": parameters.slope_after,
        }
        for law in laws
        if (parameters := law.parameters)
    ]
    notes = [
        "The slopes are those far from the break. The exponent is that of the power above a floor "
        "or after a break. In a sum, E + A/x^α + B/y^β, it is α, and E is the floor."
    ]
    return Table("bends", "Laws with a floor or a break", rows, notes)


def _robustness(laws: Sequence[Law], measure: str) -> Table:
    """Tabulate how the exponent changes with the sizes that are fitted, and with the threshold."""
    thresholds = THRESHOLDS if any(law.by_threshold for law in laws) else ()
    prediction_columns = ("largest size, predicted", "measured", "ratio")
    rows: list[Row] = [
        {
            **_law_columns(law),
            "exponent": law.exponent,
            "without the smallest size": law.fit.without_smallest,
            "between the two largest": law.fit.last_exponent,
            **{f"threshold {value}": law.by_threshold.get(value) for value in thresholds},
            **dict(zip(prediction_columns, law.fit.prediction or [None] * 3, strict=True)),
        }
        for law in laws
        if law.fit and law.exponent
    ]
    notes = [
        "The largest size is predicted from the smaller ones. Under a power law the ratio is "
        "about 1. For a law of odds, it is their ratio.",
        "Other thresholds decide the stored traces again, with the same tuned settings."
        if thresholds
        else "Other thresholds are shown where they move a time, and every episode was traced.",
    ]
    return Table("robustness", f"How far the exponent of {measure} moves", rows, notes)


def _forms(laws: Sequence[Law], measure: str) -> Table:
    rows: list[Row] = []
    names = dict.fromkeys(name for law in laws if law.fit for name in law.fit.models)
    for law in laws:
        if law.fit and (models := law.fit.models):
            best_score = min(model.score for model in models.values())
            scores = {name: round(model.score - best_score, 6) for name, model in models.items()}
            p_value = lack_of_fit_p(models["power"])
            rows.append({**_law_columns(law), **names, **scores, "p of the power law": p_value})
    notes = [
        "Akaike's criterion above that of the best form: lower is better, and under about 6 is a "
        "tie. A small p says that the cells stray from the power law by more than their noise. "
        "The broken law and the sum are fitted only where the power law is in doubt."
    ]
    return Table("forms", f"Rival forms for {measure}", rows, notes)
