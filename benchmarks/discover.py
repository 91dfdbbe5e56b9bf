"""Measure `discover` on known graphs: `python -m benchmarks.discover [PART...] [--data DIR]`.

The defaults were chosen on seeds from 10,000 on. The part `real` needs a folder that holds
`chambers/`, `sachs/` and `bif/sachs.bif`.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import metatransfer
from benchmarks.simulated import KINDS, simulate

SIZES = (
    (2, 3, 500, 20),
    (5, 2, 150, 20),
    (5, 5, 200, 16),
    (5, 5, 1500, 4),
    (8, 4, 60, 12),
    (10, 9, 800, 3),
)
"""Each size gives the variables, the environments, the rows in each, and the tables of a kind."""
ROUGH_SIZES = ((5, 5, 300, 12), (8, 6, 900, 8))
_BINS = [-1, 0.2, 0.4, 0.6, 0.8, 1]
_SEEDS = 5


def _judge(seed: int, kind: str, *design: Any) -> pd.DataFrame:
    table, truth, _ = simulate(seed, kind, *design)
    found = metatransfer.discover(table, "env", truth=truth, progress=False)
    return found.edges.assign(kind=kind, seed=seed, verdict=found.verdict.partition(":")[0])


def _show_calibration(kinds: tuple[str, ...], sizes: Any, is_rough: bool) -> None:
    designs = [(kind, *size, is_rough) for kind in kinds for *size, n in sizes for _ in range(n)]
    with multiprocessing.get_context("spawn").Pool() as pool:
        edges = pd.concat(pool.starmap(_judge, [(n, *rest) for n, rest in enumerate(designs)], 1))
    columns = {
        "edges": ("belief", "size"),
        "belief": ("belief", "mean"),
        "true": ("true_edge", "mean"),
    }
    print(edges.groupby(pd.cut(edges["belief"], _BINS)).agg(**columns).round(3))
    print("Above 0.9:", edges.query("belief > 0.9").groupby("kind").agg(**columns), sep="\n")
    print(edges.query("belief > 0.9")["true_edge"].agg(["size", "sum"]).to_dict())
    print(
        "True edges:",
        edges["true_edge"].sum(),
        "Confounded:",
        (edges["confounded"] > 0.5).sum() // 2,
    )
    print(edges.groupby("seed")["verdict"].first().value_counts().to_dict(), flush=True)


def calibration() -> None:
    _show_calibration(KINDS, SIZES, False)


def rough() -> None:
    _show_calibration(KINDS[:2], ROUGH_SIZES, True)


def _real_cases(folder: Path) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    tunnel = pd.read_csv(folder / "chambers" / "light-tunnel.csv.gz")
    options: dict[str, Any] = {"env": "environment", "truth": folder / "chambers" / "edges.csv"}
    yield "light tunnel", tunnel.drop(columns="target"), options
    yield "light tunnel, targets given", tunnel, options | {"target_column": "target"}
    truth = {"truth": folder / "bif" / "sachs.bif"}
    cells = pd.read_csv(folder / "sachs" / "interventions.csv.gz")
    yield "Sachs, targets given", cells, truth | {"target_column": "target"}
    cells = pd.read_csv(folder / "sachs" / "cells.tsv", sep="\t")
    yield "Sachs, nine conditions", cells, truth | {"env": list(cells.columns)[11:]}


def real(folder: Path, method: str | None) -> None:
    for name, table, options in _real_cases(folder):
        for seed in range(1 if method else _SEEDS):
            started = time.time()
            found = metatransfer.discover(
                table, method=method, seed=seed, progress=False, **options
            )
            assert found.scores is not None
            print(
                name,
                seed,
                found.scores.round(2).iloc[0].to_dict(),
                f"{time.time() - started:.0f} s",
            )
            print(found.verdict, flush=True)


def _write(folder: Path, *design: Any) -> set[tuple[str, str]]:
    table, truth, _ = simulate(0, "nonlinear", *design)
    table.round(4).to_csv(folder / "large.csv", index=False)
    return truth


def _measure(folder: Path, truth: set[tuple[str, str]]) -> str:
    started = time.time()
    found = metatransfer.discover(folder / "large.csv", "env", folder, truth=truth, progress=False)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    return f"{time.time() - started:.0f} s, {peak:.2f} GB\n{found.scores}"


def large() -> None:
    for design in ((200, 200, 500), (20, 10, 100_000)):
        context = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as name, context.Pool(1, maxtasksperchild=1) as pool:
            truth = pool.apply(_write, (Path(name), *design))
            result = pool.apply(_measure, (Path(name), truth))
        print("{} variables, {} environments of {:,} rows:".format(*design), result, flush=True)


if __name__ == "__main__":
    parts = {"large": large, "calibration": calibration, "rough": rough}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)} and real")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--method", help="another learner for the part real, on one seed")
    arguments = parser.parse_args()
    parts["real"] = lambda: real(arguments.data, arguments.method) if arguments.data else None
    for part in arguments.parts or parts:
        parts[part]()
