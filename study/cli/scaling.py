"""The commands `fit`, `predict`, `frontier` and `recommend` find scaling laws and use them."""
# ruff: noqa: B008  # Typer reads a command's options from the defaults of its parameters.

import shlex

from typer import Argument, Option

import metatransfer
from metatransfer.outputs import print_text
from metatransfer.study.cli.options import (
    DECIMAL,
    FINISHED,
    FOLDER,
    SHEET,
    UNFINISHED,
    option,
    values_by_key,
)

_SOURCE = Argument(
    ..., metavar="SOURCE", help="A results folder, or a table with a row for each run."
)
_MEASURE = option("NAME", "A column. [default: a folder's objective]")
_AT = option("AXIS=SIZES", "As in categories=500,2000 or params=1.3B.", default=...)
_BY = option("COLUMN", "Splits a table into groups. May be repeated.")
_STATISTIC = option("NAME", "Of a size's runs: 'geometric mean', mean or median.")
_BOUNDS = option("LOW,HIGH", "The measure's possible values, as in 0,1, or none.")
_BEST_OVER = option("COLUMN", "Keep this setting's best value at each size. May be repeated.")
_AVERAGE_OVER = option("COLUMN", "Count this setting as noise. May be repeated.")
_BETTER = option("lower|higher", "For --best-over. [default: from the measure's name]")
_JSON = Option(False, "--json", help="Print every column, as JSON.")


def fit(
    source: str = _SOURCE,
    measure: str | None = _MEASURE,
    axis: list[str] | None = option("NAME", "What the law is against. Give one or two."),
    form: str | None = option("NAME", "power, 'power plus floor', broken or sum."),
    by: list[str] | None = _BY,
    statistic: str | None = _STATISTIC,
    bounds: str | None = _BOUNDS,
    best_over: list[str] | None = _BEST_OVER,
    average_over: list[str] | None = _AVERAGE_OVER,
    better: str | None = _BETTER,
    decimal: str | None = DECIMAL,
    sheet: str | None = SHEET,
    finished: list[str] | None = FINISHED,
    unfinished: list[str] | None = UNFINISHED,
    as_json: bool = _JSON,
) -> None:
    """Fit scaling laws to a results folder, or to any table of runs."""
    from metatransfer.analysis.laws.fitting.export import laws_frame
    from metatransfer.analysis.laws.fitting.request import Request
    from metatransfer.laws import fit_laws
    from metatransfer.reading import Reading
    from metatransfer.study.cli import laws

    reading = Reading(decimal, sheet, finished, unfinished, best_over, average_over, better)
    request = Request.read(form, statistic, bounds)
    fitted = fit_laws(source, measure, axis, by, request, reading)
    if as_json:
        laws.show_json(laws_frame(fitted))
    else:
        laws.show_laws(fitted)


def predict(
    source: str = _SOURCE,
    at: list[str] = _AT,
    measure: str | None = _MEASURE,
    by: list[str] | None = _BY,
    statistic: str | None = _STATISTIC,
    bounds: str | None = _BOUNDS,
    best_over: list[str] | None = _BEST_OVER,
    average_over: list[str] | None = _AVERAGE_OVER,
    better: str | None = _BETTER,
    decimal: str | None = DECIMAL,
    sheet: str | None = SHEET,
    finished: list[str] | None = FINISHED,
    unfinished: list[str] | None = UNFINISHED,
    check: str | None = option("FILE", "Write a study file that checks the prediction."),
    as_json: bool = _JSON,
) -> None:
    """Predict a measure, the best settings and the time at other sizes."""
    from metatransfer.analysis.laws.fitting.request import Request
    from metatransfer.analysis.laws.predicting.forecast import prediction_frame
    from metatransfer.laws import make_forecasts
    from metatransfer.reading import Reading
    from metatransfer.study.cli import laws

    sizes = laws.read_sizes(values_by_key("--at", "AXIS=SIZES", at, str.rpartition))
    reading = Reading(decimal, sheet, finished, unfinished, best_over, average_over, better)
    request = Request.read(None, statistic, bounds)
    made = make_forecasts(source, measure, sizes, by, request, check, reading)
    if as_json:
        laws.show_json(prediction_frame(made))
        return
    laws.show_forecasts(made)
    if check:
        print_text(f"To check it: {shlex.join(['metatransfer', 'run', check])}")


def frontier(
    source: str = _SOURCE,
    measure: str | None = option("NAME", "[default: a folder's objective, or a table's loss]"),
    cost: str | None = option("NAME", "What a budget is of. [default: such as flops]"),
    size: str | None = option("NAME", "The model's size. [default: such as parameters]"),
    data: str | None = option("NAME", "The amount of data. [default: such as tokens]"),
    budget: list[str] | None = option("COSTS", "As in 1e21,1e22. [default: those of the runs]"),
    by: list[str] | None = _BY,
    statistic: str | None = _STATISTIC,
    bounds: str | None = _BOUNDS,
    best_over: list[str] | None = _BEST_OVER,
    average_over: list[str] | None = _AVERAGE_OVER,
    better: str | None = option("lower|higher", "[default: from the measure's name]"),
    decimal: str | None = DECIMAL,
    sheet: str | None = SHEET,
    finished: list[str] | None = FINISHED,
    unfinished: list[str] | None = UNFINISHED,
    out: list[str] | None = option(
        "FILE", "A .csv, .md or .tex table, or a .pdf, .svg or .png figure. May be repeated."
    ),
    as_json: bool = _JSON,
) -> None:
    """Find the best size, data and loss for each budget."""
    from metatransfer import frontiers
    from metatransfer.analysis.laws.fitting.request import Request
    from metatransfer.analysis.report.findings.frontier import compare_methods, state_frontier
    from metatransfer.analysis.tables.frontier import budgets_table, exponents_table
    from metatransfer.reading import Reading
    from metatransfer.study.cli import laws, terminal

    budgets = "runs" if budget == ["runs"] else budget and laws.read_sizes({"": budget})[""]
    costs = frontiers.read_budgets(budgets)
    reading = Reading(decimal, sheet, finished, unfinished, best_over, average_over, better)
    roles = {"size": size, "cost": cost, "data": data}
    request = Request.read(None, statistic, bounds)
    found = frontiers.find_frontiers(source, measure, roles, by, request, reading)
    frontiers.write_files(found, budgets, out or (), source)
    if as_json:
        laws.show_json(frontiers.frontier_frame(found, budgets))
        return
    for each in found:
        lines = state_frontier(each), compare_methods(each), *each.caveats
        print_text("\n  ".join(filter(None, lines)))
    tables = exponents_table(found), budgets_table(found, costs)
    terminal.show_tables(table for table in tables if table.rows)
    for path in out or ():
        print_text(f"Wrote {path}")


def recommend(
    folder: str = FOLDER,
    at: list[str] = _AT,
    budget: str = option("TIME", "On one worker, as in 90s, 10m or 2h.", default=...),
    measure: str | None = _MEASURE,
    out: str = option("FILE", "The study file to write.", default="next.yaml"),
) -> None:
    """Choose the sizes and replicates that narrow a prediction most."""
    from metatransfer.study.cli import laws

    sizes = laws.read_sizes(values_by_key("--at", "AXIS=SIZES", at, str.rpartition))
    advice = metatransfer.recommend(folder, measure, sizes, budget=budget, out=out)
    laws.show_recommendation(advice, shlex.join(["metatransfer", "run", out, "--out", folder]))
