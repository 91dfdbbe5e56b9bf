"""`frontier` takes a results folder or a table of runs, and gives the best use of each budget."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from metatransfer.analysis.cells.cells import by_task, cells_of
from metatransfer.analysis.laws.fitting.request import BoundsOption, Request
from metatransfer.analysis.laws.fitting.task_laws import known_measures
from metatransfer.analysis.laws.frontier.folders import MAX_REPORTED, number_names, task_frontiers
from metatransfer.analysis.laws.frontier.frontier import Frontier
from metatransfer.analysis.report.findings.frontier import state_frontier
from metatransfer.analysis.results.outputs import check_output, write_output
from metatransfer.analysis.stats.survival import Floats
from metatransfer.analysis.tables import frontier as tables
from metatransfer.errors import InputError, InputWarning
from metatransfer.laws import Source, read_targets, results_at
from metatransfer.names import as_list, canonical_name, match_name
from metatransfer.outputs import check_not_input
from metatransfer.reading import Reading, Words

Budgets = float | str | Iterable[float | str] | None
_Path = str | PathLike[str]
_MAX_BUDGETS = 200
_FIGURES = (".pdf", ".svg", ".png")


def frontier(
    source: Source,
    measure: str | None = None,
    cost: str | None = None,
    size: str | None = None,
    *,
    data: str | None = None,
    budgets: Budgets = None,
    by: str | Sequence[str] = (),
    statistic: str | None = None,
    bounds: BoundsOption = None,
    best_over: str | Sequence[str] = (),
    average_over: str | Sequence[str] = (),
    better: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    finished: str | Sequence[str] = (),
    unfinished: str | Sequence[str] = (),
    out: _Path | Sequence[_Path] = (),
) -> pd.DataFrame:
    """Find how the best size, the best amount of data and the least loss grow with the cost.

    There is a row for each group and `quantity`, with its `exponent`, `low` and `high`. Further
    columns have those of the `envelope_` and of the `sum_` law, and whether the two `agree`. Where
    the runs determine no frontier, the numbers are NaN, and a warning gives the cause. The
    arguments from `by` to `unfinished` are those of `fit`.

    Args:
        source: A results folder, or a DataFrame or a file with one row for each run.
        measure: A loss or a score. The default is a folder's objective, or a table's loss.
        cost: What a budget is of. The default is a column such as `flops`, or else 6 × size × data.
        size: The model's size. The default is a column such as `parameters`.
        data: The amount of data. The default is a column such as `tokens`, or else from the cost.
        budgets: Return a row for each of these costs instead, with the best size, data and measure.
            `"runs"` stands for the budgets that the runs cover.
        out: Files to write too: the table as `.csv`, `.md` or `.tex`, and the equal-cost curves as
            `.pdf`, `.svg` or `.png`.

    Examples:
        >>> sizes = [(4**i * 1e6, 4**j * 1e8) for i in range(4) for j in range(4)]
        >>> runs = pd.DataFrame(sizes, columns=["parameters", "tokens"])
        >>> runs["loss"] = 2 + 100 / runs["parameters"] ** 0.3 + 2e4 / runs["tokens"] ** 0.45
        >>> rows = metatransfer.frontier(runs, "loss", cost="flops", size="parameters")
        >>> print(rows.set_index("quantity").loc["parameters", "exponent"].round(2))
        0.6
        >>> best = metatransfer.frontier(runs, budgets=[1e20])
        >>> f"{best['parameters'][0]:.1e}"
        '1.7e+08'
    """
    reading = Reading(decimal, sheet, finished, unfinished, best_over, average_over, better)
    roles = {"size": size, "cost": cost, "data": data}
    request = Request.read(None, statistic, bounds)
    found = find_frontiers(source, measure, roles, by, request, reading)
    write_files(found, budgets, [out] if isinstance(out, str | PathLike) else out, source)
    for each in filter(lambda each: each.refusal, found):
        warnings.warn(state_frontier(each), InputWarning, stacklevel=2)
    return frontier_frame(found, budgets)


def find_frontiers(
    source: Source,
    measure: str | None,
    roles: Mapping[str, str | None],
    by: Words,
    request: Request,
    reading: Reading,
) -> list[Frontier]:
    """Do the work of `frontier`, and return the frontiers themselves."""
    given = {role: name for role, name in roles.items() if name}
    found: list[Frontier] = []
    if results := results_at(source, by, reading):
        [name] = known_measures(as_list(measure), [results]) or [""]
        for cells in by_task(cells_of(results)).values():
            names = number_names(cells)
            spelt = {role: _spell(role, each, names) for role, each in given.items()}
            if not name or name in names:
                found += task_frontiers(cells, name or cells[0].task.headline.name, spelt, request)
    else:
        from metatransfer.study.commands.laws.frontier_table import table_frontiers

        found += table_frontiers(source, measure, given, by, request, reading)
    if not any(each.surface for each in found):
        raise InputError(" ".join(map(state_frontier, found[:3])))
    return found


def _spell(role: str, name: str, names: Sequence[str]) -> str:
    """Return the name in a folder that a user means. FLOPs may be derived."""
    valid = dict.fromkeys([*names, "flops"] if role == "cost" else names)
    return match_name(canonical_name(name), list(valid), "measure or swept number")


def frontier_frame(found: Sequence[Frontier], budgets: Budgets) -> pd.DataFrame:
    if budgets is None:
        return tables.exponents_frame(found)
    return tables.budgets_frame(found, read_budgets(budgets))


def read_budgets(budgets: Budgets) -> Floats | None:
    """Read costs such as 1e21 or `"3T"`. None stands for those of the runs."""
    if budgets is None or (isinstance(budgets, str) and budgets == "runs"):
        return None
    costs = read_targets({"budget": budgets})[1][:, 0]
    if len(costs) > _MAX_BUDGETS:
        raise InputError(f"That is {len(costs):,} budgets, and the limit is {_MAX_BUDGETS}.")
    return costs


def write_files(
    found: Sequence[Frontier], budgets: Budgets, paths: Iterable[_Path], source: Source
) -> None:
    """Write a table or the figure to each path, as its suffix says."""
    contents = {Path(path): _encode(found, budgets, Path(path)) for path in paths}
    for path in contents:
        if results := results_at(source):
            check_output(path, results)
        elif not isinstance(source, pd.DataFrame):
            check_not_input(path, [source])
    for path, content in contents.items():
        write_output(path, content)


def _encode(found: Sequence[Frontier], budgets: Budgets, path: Path) -> bytes:
    if (suffix := path.suffix.casefold()) in _FIGURES:
        from metatransfer.analysis.figures.fonts import fit_fonts
        from metatransfer.analysis.figures.kinds.frontier import frontier_figure
        from metatransfer.analysis.figures.style import encode_figure, style

        if len(drawn := [each for each in found if each.surface]) > MAX_REPORTED:
            raise InputError(f"A figure has room for {MAX_REPORTED} groups, not {len(drawn)}.")
        with style():
            fit_fonts(figure := frontier_figure(drawn))
            return encode_figure(figure, suffix[1:], 300)
    by_budget = budgets is not None and tables.budgets_table(found, read_budgets(budgets))
    table = by_budget or tables.exponents_table(found)
    notes = list(map(state_frontier, found))
    if not table.rows:
        raise InputError(f"There is no table to write. {notes[0]}")
    texts = {".csv": table.csv(), ".md": table.markdown(notes), ".tex": table.latex(notes)}
    if suffix not in texts:
        raise InputError(f"The name {path.name} must end in {', '.join([*texts, *_FIGURES])}.")
    return texts[suffix].encode()
