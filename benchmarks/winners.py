"""Measures how often studies name a winner: `python -m benchmarks.winners [STUDIES] [FIRST_SEED]`.

Most studies are simulated tables of runs. Those with real searches run the task `direction`.
Simulated searches try the warning of two optima.
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
import pandas as pd
from scipy.stats import qmc

import metatransfer
from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.cells.groups import Contests
from metatransfer.analysis.cells.verdicts import Verdicts, judge
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.frames import open_frame
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.results.search_records import Range, SearchRecord
from metatransfer.analysis.searches.selection import Selection, Trial
from metatransfer.analysis.tables.summary import Summary
from metatransfer.analysis.tables.table import markdown
from metatransfer.schema import Measure, TaskDescription

_TIME = Measure("steps", "float", "steps", "lower", budget=("budget",))
_OTHERS = tuple(Measure(name, "float", "nats", "lower") for name in ("second", "third"))
_TASKS = {"toy": TaskDescription((_TIME, *_OTHERS), _TIME.name)}


@dataclass(frozen=True)
class Design:
    """Describes a study whose arms are one method, unless the first has a `gap`.

    Attributes:
        gap: The factor by which the other arms are slower than the first.
        wrong: The share of the first arm's runs that end wrong. No other arm's do.
        luck: The mean of what a search loses in the logarithm of the time.
        is_coarse: Whether times are skewed small whole numbers, of which a fifth are censored.
        measures: How many measures the summary has.
    """

    replicates: int = 64
    sizes: int = 10
    arms: int = 2
    gap: float = 1.0
    wrong: float = 0.0
    searches: int = 1
    luck: float = 0.0
    is_coarse: bool = False
    measures: int = 1


DESIGNS = {
    "the same: 10 sizes, 64 replicates": Design(),
    "the same: 6 replicates": Design(6),
    "the same: 1 size": Design(sizes=1),
    "the same: 4 arms, 12 replicates, ties and censoring": Design(12, 5, 4, is_coarse=True),
    "the same: 12 arms, 3 sizes, 16 replicates": Design(16, 3, 12),
    "the same: 3 measures, 5 sizes": Design(sizes=5, measures=3),
    "the same: 2 searches at each of 5 sizes": Design(sizes=5, searches=2, luck=0.2),
    "the same: 4 searches at 1 size": Design(sizes=1, searches=4, luck=0.2),
    "20% quicker: 10 sizes, 64 replicates": Design(gap=1.2),
    "20% quicker: 12 replicates": Design(12, gap=1.2),
    "20% quicker: 1 size": Design(sizes=1, gap=1.2),
    "20% quicker: 2 searches at each of 5 sizes": Design(sizes=5, gap=1.2, searches=2, luck=0.05),
    "3 times quicker: 6 replicates": Design(6, gap=3),
    "3 times quicker, and wrong in 11%: 1 size": Design(sizes=1, gap=3, wrong=0.11),
    "3 times quicker, and wrong in 11%: 5 sizes": Design(sizes=5, gap=3, wrong=0.11),
}

LANDSCAPES: dict[str, Callable[[float, float], float]] = {
    "one optimum, and a setting without effect": lambda x, _: (x - 0.3) ** 2,
    "one optimum": lambda x, y: (x - 0.3) ** 2 + (y - 0.6) ** 2,
    "two optima, and a setting without effect": lambda x, _: (abs(x - 0.5) - 0.35) ** 2,
}


def simulate(design: Design, seed: int) -> list[Results]:
    """Draw a study's runs. The logarithm of a time has a standard deviation of 0.3."""
    random = np.random.default_rng(seed)
    shape = design.arms, design.sizes, design.replicates
    arm, size, replicate = np.indices(shape).reshape(3, -1)
    repeat = replicate % design.searches
    luck = design.luck * random.standard_exponential((*shape[:2], design.searches))
    times = np.exp(0.3 * random.standard_normal(len(arm)) + luck[arm, size, repeat])
    times, budget = times * np.where(arm, design.gap, 1), 1e9
    if design.is_coarse:
        times, budget = np.ceil(times**4), 3
    status = np.where(times > budget, "censored", "converged")
    status[(arm == 0) & (random.random(len(arm)) < design.wrong)] = "wrong"
    runs = pd.DataFrame({"task": "toy", "size": 2**size, "replicate": replicate, "repeat": repeat})
    runs["arm"], runs["cell_id"] = (
        [f"arm {n}" for n in arm],
        (arm * design.sizes + size).astype(str),
    )
    runs["status"], runs["budget"] = status, budget
    runs[_TIME.name] = np.where(status == "converged", times, np.nan)
    for measure in _OTHERS:
        runs[measure.name] = random.standard_normal(len(arm))
    return open_frame(runs, "toy", lambda: _TASKS, by=["arm", "size"])


def names_winner(verdicts: Verdicts) -> bool:
    """Tell whether any rival that a report sets against another beats it, anywhere."""
    contests = verdicts.contests
    names, settings = contests.names, [*contests.by_setting, None]
    pairs = [pair for pair in permutations(names, 2) if len(names) <= 4 or names[0] in pair]
    wins = (verdicts.beats(*pair, setting) for pair, setting in product(pairs, settings))
    return bool(verdicts.winners or verdicts.overall) or any(wins)


def count_wins(design: Design, seed: int) -> tuple[bool, int]:
    """Tell whether a study's report or summary names any winner, and count the bold entries."""
    [results] = simulate(design, seed)
    names = [measure.name for measure in (_TIME, *_OTHERS)][: design.measures]
    bold = Summary([results], dict.fromkeys(names)).text("markdown").count("**") // 2
    return bool(bold) or names_winner(*judge([Contests(cells_of(results), _TIME)])), bold


def tuned_twins_have_winner(seed: int) -> bool:
    """Tune two arms that differ only in a budget that they do not reach, each by a short search."""
    space = {
        "inner_lr": {"low": 0.01, "high": 30, "log": True},
        "episode_length": {"low": 2, "high": 50, "log": True},
    }
    study = {
        "seed": seed,
        "replicates": 64,
        "settings": {"categories": 5, "trace_every": 0},
        "arms": [{"name": f"arm {n}", "settings": {"episodes": n}} for n in (200, 201)],
        "search": {"trials": 24, "replicates": 16, "repeats": 1, "space": space},
    }
    with tempfile.TemporaryDirectory() as folder:
        metatransfer.run(study, folder, workers=0, device="cpu", progress=False, report=False)
        cells = cells_of(Results(Folder(folder)))
        return names_winner(*judge([Contests(cells, cells[0].task.headline)]))


def measure_rates(design: Design, seeds: Sequence[int]) -> tuple[float, float]:
    """Return the share of studies that name a winner, and that of their entries' rows in bold."""
    named, bold = np.mean([count_wins(design, seed) for seed in seeds], axis=0)
    return named, bold / (design.sizes * design.measures)


def has_two_optima(loss: Callable[[float, float], float], seed: int) -> bool:
    """Tell whether 32 evenly spread trials, with a little noise, warn of two far-apart optima."""
    random, unit = np.random.default_rng(seed), Range(low=0.0, high=1.0, log=False)
    options = {"replicates": 4, "repeats": 1, "sampler": "qmc", "race": False, "trials": 32}
    search = SearchRecord.model_validate(
        options | {"objective": "second", "space": dict.fromkeys("xy", unit)}
    )
    trials = {
        number: Trial({"x": x, "y": y}, loss(x, y) + 0.001 * random.normal())
        for number, (x, y) in enumerate(qmc.Sobol(2, seed=seed).random(search.trials))
    }
    return Selection(search, _TASKS["toy"], trials, {}).rival is not None


def main(studies: int = 400, first_seed: int = 10_000) -> None:
    seeds = range(first_seed, first_seed + studies)
    rates = {name: measure_rates(design, seeds) for name, design in DESIGNS.items()}
    print(
        markdown(
            [
                {"study": name, "names a winner": f"{named:.1%}", "sizes in bold": f"{bold:.1%}"}
                for name, (named, bold) in rates.items()
            ]
        )
    )
    print(f"the same, with real searches: {np.mean([*map(tuned_twins_have_winner, seeds)]):.1%}")
    for name, loss in LANDSCAPES.items():
        print(f"{name}: {np.mean([has_two_optima(loss, seed) for seed in seeds]):.1%} warn of two")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
