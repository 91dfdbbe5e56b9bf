"""These functions read the options of `fit`, `predict` and `recommend`, and print the results."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby

import pandas as pd

from metatransfer.analysis.cells.labels import sentence
from metatransfer.analysis.cells.series import format_group
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.laws.fitting.screening import describe_sizes
from metatransfer.analysis.laws.predicting.forecast import Forecast, plain_size
from metatransfer.analysis.stats.estimates import format_number, from_ends
from metatransfer.outputs import print_text
from metatransfer.study.commands.console import print_table
from metatransfer.study.commands.laws.recommend import Recommendation
from metatransfer.study.commands.plan import format_duration

_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})*,0\d\d(,\d{3})*")
"""This matches one number with commas, such as 2,000, that cannot be a list."""


def read_sizes(given: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """List the sizes of each `--at AXIS=SIZE,SIZE`."""
    return {axis: [size for text in given[axis] for size in _split(text)] for axis in given}


def _split(text: str) -> list[str]:
    text = text.strip().strip("[]")
    return [text.replace(",", "")] if _THOUSANDS.fullmatch(text) else text.split(",")


def show_json(frame: pd.DataFrame) -> None:
    text = frame.to_json(orient="records", indent=1, double_precision=15, force_ascii=False)
    print_text(text)


def show_laws(laws: Sequence[Law]) -> None:
    settings = sorted((each for law in laws for each in law.settings), key=lambda x: x.measure)
    for law in [*laws, *settings]:
        lines = [sentence(law.statement), sentence(law.verdict.reason)]
        if law.form != law.verdict.form and law.description:
            lines.append(f"As asked, though not established: {law.description}.")
        elif law.exponent and not law.form:
            lines.append(law.slope_sentence)
        if law.is_of_optima and law.formula:
            lines.append(f"As a power law, it is {law.formula}.")
        lines += [law.independence] if law.independence else []
        print_text("\n  ".join([_title(law, ", allowing for "), *lines, *law.caveats]))


def show_forecasts(made: Sequence[Forecast]) -> None:
    for _, of_law in groupby(made, key=lambda forecast: id(forecast.law)):
        forecasts = list(of_law)
        law, test = forecasts[0].law, forecasts[0].back_test
        why = "" if law.verdict.form else f": {law.verdict.reason}"
        lines = [sentence(law.statement + why)]
        if test:
            nearest = describe_sizes(law.series.axes, test.nearest, ", ")
            tested = describe_sizes(law.series.axes, test.sizes, ", ")
            lines.append(
                f"Back-test: the sizes as far as {nearest} predict {test.predicted} at {tested}, "
                f"where {format_number(test.measured)} was measured."
            )
        lines += [text for forecast in forecasts for text in forecast.caveats]
        print_text("\n  ".join([_title(law, " and "), *dict.fromkeys(lines)]))
        if rows := [_entries(forecast) for forecast in forecasts if forecast.estimate]:
            header = list(dict.fromkeys(name for row in rows for name in row))
            print_table(header, [[row.get(name, "–") for name in header] for row in rows])


def show_recommendation(advice: Recommendation, command: str) -> None:
    for caveat in advice.caveats:
        print_text(caveat)
    if not advice.seconds:
        print_text("Nothing within this budget would narrow the prediction by much.")
        return
    new = [f"{axis} = {', '.join(map(str, sizes))}" for axis, sizes in advice.sizes.items()]
    work = f"Add {' and '.join(new)}, with" if new else "Add no size, and run"
    print_text(
        f"{work} {advice.replicates:,} replicates in every cell. That takes about "
        f"{format_duration(advice.seconds)} on one worker."
    )
    rows = []
    keys = list(advice.predictions.columns[: list(advice.predictions).index("group")])
    for row in advice.predictions.to_dict("records"):
        where = {key: row[key] for key in keys if key not in row["group"] and pd.notna(row[key])}
        now = from_ends(row["estimate"], row["low"], row["high"])
        after = from_ends(row["estimate"], row["expected_low"], row["expected_high"])
        rows.append([format_group(row["group"] | where), str(now), str(after)])
    print_table(["prediction", "now [95%]", "expected afterwards"], rows)
    print_text(f"To run it: {command}")


def _title(law: Law, between_axes: str) -> str:
    where = f" ({law.series.label})" if law.series.label else ""
    subject = f"The {law.statistic} of {law.measure}" if law.statistic else law.measure
    return f"{subject} against {between_axes.join(law.series.axes)}{where}"


def _entries(forecast: Forecast) -> dict[str, str]:
    axes = zip(forecast.law.series.axes, forecast.sizes, strict=True)
    return {
        **{axis: f"{plain_size(size):.10g}" for axis, size in axes},
        f"{forecast.law.measure} [95%]": str(forecast.estimate),
        **{f"{name}, about": f"{value:.10g}" for name, value in (forecast.followed or {}).items()},
        **{f"best {name}": format_number(best.value) for name, best in forecast.settings.items()},
        **{f"seconds a {name}": str(time) for name, time in forecast.seconds.items()},
    }
