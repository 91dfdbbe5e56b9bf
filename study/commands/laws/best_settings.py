"""Each size of a table keeps the runs of its best settings, and those settings get laws too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from metatransfer.analysis.cells.caveats import first_few
from metatransfer.analysis.laws.fitting.law import Law, law_of_optima
from metatransfer.analysis.laws.fitting.optimum import locate_optimum
from metatransfer.analysis.laws.fitting.screening import describe_sizes
from metatransfer.analysis.laws.fitting.single_runs import MAX_CELLS
from metatransfer.analysis.laws.fitting.table_laws import Runs
from metatransfer.analysis.stats.bootstrap import Ints
from metatransfer.analysis.stats.estimates import format_number
from metatransfer.analysis.stats.survival import Floats
from metatransfer.names import list_in_words, quoted_list
from metatransfer.tasks.files.values import is_numeric


@dataclass(frozen=True)
class Tuning:
    """Ranks the combinations of some `settings` at each size, by the median of their `runs`.

    A combination loses if most of its runs have `failed`. A censored run counts as the longest.
    """

    settings: pd.DataFrame
    runs: Runs
    failed: np.ndarray
    better: str
    why_better: str

    @cached_property
    def is_best(self) -> np.ndarray:
        """Flag the runs of each size's best combination."""
        winners = self._ranked.groupby("cell")["row"].first().to_numpy()
        return np.asarray(self._choices == self._choices[winners][self.runs.cells])

    def caveats(self, axes: Sequence[str]) -> list[str]:
        """Say which the best combinations are, and where a better one may not have been tried."""
        settings, winners = self.settings, self._winners
        values = [", ".join(map(_show, row)) for row in settings.to_numpy(object)[winners]]
        listed = list_in_words(values, 30, "; ", "; ")
        caveats = [
            self.why_better,
            f"Each size keeps the runs of its best {quoted_list(settings.columns)}, by their "
            f"median. In the order of {' and then '.join(axes)}, those are {listed}.",
        ]
        for name in (name for name in settings.columns if is_numeric(settings[name])):
            if len(edges := self._edges(name)):
                caveats.append(
                    f"The best '{name}' is at an end of those tried, so a better one may lie "
                    f"beyond, at {first_few(describe_sizes(axes, sizes) for sizes in edges)}."
                )
        return caveats

    def add_laws(self, law: Law, order: Sequence[int]) -> Law:
        """Give a law its winners and the laws of its best settings, with the axes in `order`."""
        sizes, laws = self.runs.sizes[:, order], []
        for name, logs in self._log_optima.items():
            rows, edges = logs.dropna().index, self._edges(str(name))[:, order]
            optima = sizes[rows], logs[rows].to_numpy()
            laws.append(law_of_optima(str(name), law.series, *optima, edges, self.runs.origin))
        chosen = self.settings.convert_dtypes().iloc[self._winners].to_dict("records")
        winners = dict(zip(map(tuple, sizes[self._winners]), chosen, strict=True))
        return replace(law, settings=laws, winners=winners)  # type: ignore[arg-type]

    @cached_property
    def _choices(self) -> Ints:
        return self.settings.groupby(list(self.settings), dropna=False).ngroup().to_numpy()

    @cached_property
    def _ranked(self) -> pd.DataFrame:
        """Return a row for each size and combination, best first. `row` is one of its runs."""
        runs, failed, sign = self.runs, self.failed, -1 if self.better == "higher" else 1
        losses = np.where(failed, np.nan, sign * np.where(runs.censored, np.inf, runs.values))
        rows = pd.DataFrame({"cell": self.runs.cells, "choice": self._choices, "loss": losses})
        rows = rows.assign(row=rows.index, failed=failed, censored=runs.censored)
        statistics = {"failed": "mean", "loss": "median", "censored": "mean", "row": "first"}
        scores = rows.groupby(["cell", "choice"]).agg(statistics)
        scores["failed"] = scores["failed"] > 0.5
        return scores.sort_values(["failed", "loss", "censored"])

    @cached_property
    def _winners(self) -> Ints:
        """Return a run of the best combination, for each size at which some run has not failed."""
        winners = self._ranked.groupby("cell")["row"].first().to_numpy()
        return winners[np.bincount(self.runs.cells, ~self.failed) > 0]

    def _edges(self, name: str) -> Floats:
        """Return the sizes at which a setting's best value is the least or greatest one tried."""
        values, winners = self.settings[name], self._winners
        ends = (values.groupby(self.runs.cells).transform(end) for end in ("min", "max"))
        is_on_edge = np.any([values == end for end in ends], axis=0)
        return self.runs.sizes[winners[is_on_edge[winners]]]

    @cached_property
    def _log_optima(self) -> pd.DataFrame:
        """Locate the settings that have three positive values at a size, by a run of that size.

        Any other setting is held at its winner's value.
        """
        usable = self._ranked[~self._ranked["failed"] & np.isfinite(self._ranked["loss"])]
        by_size, optima = list(usable.groupby("cell")), {}
        for _, trials in by_size[:: 1 + len(by_size) // MAX_CELLS]:
            tried = self.settings.iloc[trials["row"].to_numpy()]
            numbers = tried.select_dtypes("number")
            free = numbers.columns[(numbers > 0).all() & (numbers.nunique() > 2)]
            held = tried.drop(columns=free)
            is_alike = (held.eq(held.iloc[0]) | held.isna() & held.iloc[0].isna()).all(axis=1)
            if len(free):
                points, losses = np.log(tried[free].to_numpy(float)), trials["loss"].to_numpy()
                located = locate_optimum(points[is_alike], losses[is_alike])
                optima[tried.index[0]] = dict(zip(free, located, strict=True))
        return pd.DataFrame.from_dict(optima, orient="index")


def _show(value: object) -> str:
    return format_number(None if pd.isna([value])[0] else value)[:60]
