"""The nats of each generator's edges against N: `python -m benchmarks.edge_information`."""

import numpy as np

from metatransfer.schema import Value
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.registry import GRAPH_SCMS

GRAPHS, CATEGORIES = 10, (2, 5, 10, 20, 40, 160)


def cell(kind: str, categories: int) -> str:
    settings: dict[str, Value] = {"scm": kind, "graph": "er1", "variables": 40}
    settings["categories"] = categories
    replicates = (ReplicateId(0, "evaluation", number) for number in range(GRAPHS))
    scms = (GRAPH_SCMS.load(settings)(settings, each, {}) for each in replicates)
    nats = np.concatenate([scm.edge_information()[scm.edges] for scm in scms])
    return f"{np.quantile(nats, 0.1):.3f} / {np.median(nats):.3f}"


def main() -> None:
    print("| `scm` |", *(f"N = {size} |" for size in CATEGORIES))
    print("|---|" + "--:|" * len(CATEGORIES))
    for kind in ("neural", "equal_strength"):
        print(f"| `{kind}` |", *(f"{cell(kind, size)} |" for size in CATEGORIES), flush=True)


if __name__ == "__main__":
    main()
