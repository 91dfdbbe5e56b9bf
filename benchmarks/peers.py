"""Our speed beside that of JAX and of built-in classes: `python -m benchmarks.peers [WORD]...`.

All sides share one core and take turns. Our time covers sampling, adaptation, the update of γ and
the trace. JAX is given its samples, computes only the gains, and has the best of several batch
sizes. Its gains must equal ours. Neither side counts compiling or pretraining. This needs `jax`.
"""

import os
import sys
from pathlib import Path
from statistics import median
from typing import Any, cast

import numpy as np
import torch

from benchmarks.engine import Work, episodes, figure, pretraining, ratio, take_turns
from benchmarks.runs import run_inputs
from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.task import RunContext

CPU, ROUNDS = Backend.on("cpu"), 11
OWN = Path(__file__).with_name("own_table.py")
WAVES = Path(__file__).parents[1] / "docs/examples/waves.py"
ROTATIONS = WAVES.with_name("rotations.py")
BESIDE_JAX = {
    **{
        f"built-in tables, N = {n}": ("tables", 200_000 // n, {"categories": n})
        for n in (10, 100, 1000)
    },
    **{
        f"a user's table, N = {n}": (
            "tables",
            20_000 // n,
            {"categories": n, "cpd": f"{OWN}:Table"},
        )
        for n in (10, 100)
    },
    "the CPD of `waves.py`": (
        "waves",
        8000,
        {"scm": "spline", "cpd": f"{WAVES}:Fourier", "inner_lr": 1e-3},
    ),
}
_OTHERS: dict[str, dict[str, Any]] = {
    "a user's method, and `meta_transfer`": {"method": f"{ROTATIONS}:Rotations", "starts": 1},
    "tables under Adam, and SGD": {"inner_optimizer": "adam"},
    "tables under RMSprop, and SGD": {"inner_optimizer": "rmsprop"},
}
BESIDE_BUILT_IN = {
    "the SCM of `waves.py` under the MDN, and the spline": (
        2000,
        {"scm": f"{WAVES}:Wave"},
        {"scm": "spline"},
    ),
    **{
        f"{name}, N = {n}": (10_000, {**given, "categories": n}, {"categories": n})
        for name, given in _OTHERS.items()
        for n in (10, 100)
    },
}


def in_jax(name: str, given: dict[str, Any]) -> Work:
    """JAX's side, on the model and the samples of our first replicate."""
    from jax import device_put

    from benchmarks import in_jax

    [run] = run_inputs(1, **given)
    [pair] = DirectionTask().prepare([run], RunContext(CPU, {}))
    transfer, model = pair.scm.transfer_model.of(run.settings), cast(Any, pair.model)
    samples = CPU.to_numpy(pair.scm.sample(pair.scm.key("episodes"), range(4096), transfer, CPU))
    if "cpd" in given:
        parameters, dtype = [[p.numpy() for p in module] for module in model.parameters], "float64"
    else:  # The built-in tables adapt in float32.
        parameters, dtype = [[model.log_tables[:, 0]], [model.log_tables[:, 1:]]], "float32"
    gains = in_jax.for_episodes(getattr(in_jax, name), parameters, run.settings["inner_lr"], dtype)
    [ours] = model.gains(EpisodeBatch([model], [samples[:16]], [run.settings], CPU))
    np.testing.assert_allclose(gains(samples[:16]), ours, atol=1e-8 if "cpd" in given else 1e-3)
    numbers = sum(p.size for module in parameters for p in module) if "grad" in name else 0

    def work(size: int, calls: int) -> Work:
        batch = device_put(samples[:size])
        return lambda: size * len([gains(batch) for _ in range(calls)])

    sizes = [size for size in (1, 4, 16, 64, 256, 1024, 4096) if size * numbers < 2**22]
    speeds = np.median(take_turns([work(size, 2) for size in sizes], 3), axis=0)
    best = speeds.argmax()
    return work(sizes[best], 1 + int(0.1 * speeds[best] / sizes[best]))


def row(name: str, sides: list[Work]) -> str:
    rounds = take_turns(sides, ROUNDS)
    speeds = [figure(median(each)) for each in zip(*rounds, strict=True)]
    ratios = [ratio([each[0] / each[side] for each in rounds]) for side in range(1, len(sides))]
    return f"| {' | '.join([name, *speeds, *ratios])} |"


def main() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)

    def wanted(rows: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in rows.items() if any(word in k for word in sys.argv[1:] or [""])}

    print(
        "| episodes a second | ours | `jax.grad` | JAX by hand | over `jax.grad` | over by hand |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name, (family, count, given) in wanted(BESIDE_JAX).items():
        theirs = (in_jax(f"{family}_by_{way}", given) for way in ("grad", "hand"))
        print(row(name, [episodes(count, CPU, **given), *theirs]), flush=True)
    print("\n| episodes a second | the first | the second | ratio |\n|---|--:|--:|--:|")
    for name, (count, *both) in wanted(BESIDE_BUILT_IN).items():
        print(row(name, [episodes(count, CPU, **given) for given in both]), flush=True)
    if wanted({"preparing": None}):
        rounds = take_turns([pretraining(4, CPU, categories=1000)], ROUNDS)
        print(f"\nReplicates prepared a second at N = 1000: {ratio([each for [each] in rounds])}")


if __name__ == "__main__":
    main()
