"""`summary` and `plot` take results folders or DataFrames of runs, and make a table or a figure.

A results folder needs only `analysis`. A DataFrame that does not describe its measures needs the
built-in tasks too, which are imported where that happens.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.frames import Tasks, open_frame
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.tables.summary import Summary
from metatransfer.errors import InputError
from metatransfer.names import as_list

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Source = Location | pd.DataFrame
Sources = _Source | Sequence[_Source]


def summary(
    folder: Sources,
    measure: str | Sequence[str] | Mapping[str, str | None] | None = None,
    *,
    statistic: str = "median",
    where: Mapping[str, object] | None = None,
    by: str | Sequence[str] = (),
    out: str | Path | None = None,
) -> pd.DataFrame:
    """Return a row for each cell: a statistic of each measure, outcomes and winning settings.

    Args:
        folder: A results folder, a DataFrame with a row for each run, or a list of these.
        measure: A measure, or several. The default is what the report leads with. A mapping such
            as `{"loss": "lower"}` also says which way a column of your own is better.
        statistic: `median`, with its 95% interval, or `mean`, with its standard deviation.
        where: The cells to keep, as in `{"noise": "gauss", "variables": [10, 20]}`.
        by: The columns of a DataFrame that make a cell. By default they are found from its rows.
        out: A `.csv`, `.md` or `.tex` file to write too.

    Examples:
        >>> cells = metatransfer.summary("results/demo")
        >>> cells["categories"].tolist(), cells["runs"].tolist()
        ([5, 10, 20, 40], [8, 8, 8, 8])
        >>> runs = metatransfer.load("results/demo").query("replicate < 4")
        >>> cells = metatransfer.summary(runs, ["final_belief", "seconds"], statistic="mean")
        >>> list(cells.columns[4:9])
        ['runs', 'final_belief_mean', 'final_belief_std', 'seconds_mean', 'seconds_std']
    """
    measures = measure if isinstance(measure, Mapping) else dict.fromkeys(as_list(measure))
    keys = [*as_list(by), *as_list(where)] if by else []  # What `where` names is not pooled.
    cell_summary = Summary(open_sources(folder, list(measures), keys), measures, statistic, where)
    if out is not None:
        cell_summary.write(Path(out))
    return cell_summary.frame()


def plot(
    folder: Sources,
    y: str | None = None,
    x: str | None = None,
    by: str | None = None,
    where: Mapping[str, object] | None = None,
    ax: "Axes | None" = None,
    *,
    columns: int = 1,
    out: str | Path | None = None,
) -> "Axes":
    """Draw a measure against a setting with its law, curves over time, or a search's surface.

    Args:
        folder: A results folder, a DataFrame with a row for each run, or a list of these.
        y: A measure, by default the leading one; a curve such as `belief`; a reported name;
            `converged`, for the share of runs that have; a column of `summary`; or a searched
            setting.
        x: A setting, or a measure such as `parameters`. The default is the first swept number, or
            both of two that are crossed. For a curve, `episode` or `samples`: by default samples if
            episodes differ in length. For a reported name, `step`. For a surface, another searched
            setting.
        by: The setting that colours stand for. The default is the arm. Cells are never pooled:
            whatever else tells them apart gets dashes and markers. `trial` draws a search's curves.
        where: The cells to draw, as in `{"arm": "tuned", "categories": [10, 100]}`.
        ax: Matplotlib axes to draw into, which keep their own style.
        columns: The width of a new figure: 1 (3.25 inches) or 2 (6.75). Its text is 8 points.
        out: A `.pdf`, `.svg` or `.png` file to write too.

    Examples:
        >>> ax = metatransfer.plot("results/demo", "samples_to_converge", out="samples.pdf")
        >>> ax.get_xlabel()
        'categories'
    """
    from metatransfer.analysis.report.plot import plot_request, request_of

    studies = open_sources(folder, as_list(y), apart=[*as_list(x), *as_list(by)])
    return plot_request(request_of(studies, y, x, by, where), ax, columns, out)


def open_sources(
    sources: Sources,
    measures: Sequence[str] = (),
    by: Sequence[str] = (),
    apart: Sequence[str] = (),
) -> list[Results]:
    """Open each folder once, and present each DataFrame as results. See `open_frame`."""
    studies: dict[object, list[Results]] = {}
    for number, source in enumerate(sources if isinstance(sources, list | tuple) else [sources], 1):
        if isinstance(source, pd.DataFrame):
            studies[number] = open_frame(source, str(number), _builtin_tasks, measures, by, apart)
        elif not isinstance(source, str | PathLike):
            raise InputError(f"Expected a results folder or a DataFrame, not {source!r:.60}.")
        elif by:
            raise InputError("`by` is for a DataFrame. Give it metatransfer.load(folder).")
        else:
            studies[Folder(source).path()] = [Results(Folder(source))]
    if not studies:
        raise InputError("The list holds no results folder or DataFrame.")
    return [results for each in studies.values() for results in each]


def _builtin_tasks() -> Tasks:
    from metatransfer.tasks.core.registry import TASKS

    return {name: TASKS.load({"task": name}).description for name in TASKS.paths}
