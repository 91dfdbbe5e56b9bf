"""One tiny stored run of each component, which fails if its results move and its revision does not.

After raising a revision or adding a component, store its run: `python -m tests.test_revisions`.
That leaves alone every run whose revisions are the same, so it cannot hide a change.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from metatransfer.analysis.searches.selection import Trial
from metatransfer.study.config.load import load_study
from metatransfer.study.config.resolve import Resolver, compositions, revisions_of, task_of
from metatransfer.study.planning.manifest import plan_study
from metatransfer.study.search.samplers import SAMPLERS
from metatransfer.study.search.tuning import Search
from metatransfer.tasks.bivariate.methods.meta_transfer import MetaTransfer
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.task import RunContext, RunInput

HOME = Path(__file__).with_name("revisions")
STORED = HOME / "runs.json"
EXAMPLES = "../../docs/examples"
PAIR = {"categories": 4, "dimensions": 3, "episodes": 12, "episode_length": 8, "components": 2}
PAIR |= {"pretrain_samples": 200, "pretrain_steps": 10, "test_samples": 100}
DECISION = {"threshold": 0.55, "hold": 2}
GRAPH = {"variables": 5, "graph": "er1", "fit_steps": 20, "fit_epochs": 2, "selection_trees": 2}
TINY = {
    "direction": PAIR | DECISION,
    "adaptation": PAIR | {"episodes": 2},
    "identifiability": PAIR | {"steps": 12},
    "encoder": PAIR | {"episodes": 3, "episode_length": 40, "batch_size": 20, "hidden_units": 8},
    "graph": GRAPH
    | {"categories": 3, "episodes": 8, "episode_length": 32, "hold": 1, "graph_steps": 2}
    | {"pretrain_samples": 200, "pretrain_steps": 20, "refits_per_doubling": 0}
    | {"targets": "known"},
    "observational": GRAPH | {"samples": 100, "data": "table.csv", "reference": "reference.csv"},
    "invariance": {"dimensions": 4, "samples": 100, "fit_steps": 20, "warmup_steps": 5},
}
"""Small settings for each task. A run takes those that its components have."""
OWN_CLASSES = [
    {
        "task": "direction",
        "scm": f"{EXAMPLES}/waves.py:Wave",
        "cpd": f"{EXAMPLES}/waves.py:Fourier",
    },
    {"task": "direction", "method": f"{EXAMPLES}/rotations.py:Rotations"},
    {"task": "graph", "scm": f"{EXAMPLES}/saturating.py:Saturating", "method": "sort_regress"},
]


def choices_by_component():
    """For each built-in component of each task, the first choice of components that has it."""
    cases = {}
    for task in TASKS.paths:
        seen = set()
        for chosen, _ in compositions(task):
            if not seen.issuperset(chosen.items()):
                seen.update(chosen.items())
                cases[" ".join(chosen.values())] = chosen
    for chosen in OWN_CLASSES:
        cases[" ".join(name.rpartition(":")[2] for name in chosen.values())] = chosen
    return cases | {f"sampler {name}": {"sampler": name} for name in SAMPLERS}


CASES = choices_by_component()


def compute_run(chosen):
    resolved = Resolver(home=HOME)(TINY.get(chosen["task"], {}) | chosen)
    run = RunInput(resolved.values, ReplicateId(0, "evaluation", 0), None, resolved.inputs.contents)
    [result] = task_of(resolved.values).run([run], RunContext(Backend.on("cpu"), {}))
    results = {"scm_id": result.scm_id, "status": result.status, **result.measures}
    for table, columns in result.tables.items():
        for name, values in columns.items():
            if len(values) and values.dtype.kind in "biuf":  # The weights make the order count.
                weighted = np.nan_to_num(values.astype(float)) * np.linspace(1, 2, len(values))
                results[f"{table}.{name}"] = float(weighted.mean())
    return revisions_of(resolved.values), results


def compute_search(chosen):
    """Twelve trials in a bowl, of which the last four are steered by the scores."""
    space = {"inner_lr": {"low": 0.1, "high": 4, "step": 0.1}, "episode_length": [2, 5, 10, 20]}
    study = {"search": {"trials": 12, "space": space, **chosen}}
    manifest = plan_study(load_study(study)).manifest
    cell = manifest.cells[0]
    seeded = cell.model_copy(update={"search": cell.search.model_copy(update={"seed": "0"})})
    search = Search(manifest, seeded, 0, {}, {})
    while len(search.finished) < 12:
        for number, (point, _) in search._ask([], lambda point: None).items():
            score = 1 + (point["inner_lr"] - 1) ** 2 + abs(point["episode_length"] - 5)
            search.finished[number] = Trial(point, score)
    results = {name: [trial.params[name] for trial in search.finished.values()] for name in space}
    return {f"sampler: {chosen['sampler']}": SAMPLERS[chosen["sampler"]].revision}, results


def compute(case):
    chosen = CASES[case]
    revisions, results = (compute_search if "sampler" in chosen else compute_run)(chosen)
    return json.loads(json.dumps({"revisions": revisions, "results": results}))


def moved(stored, computed):
    """The results that differ by more than another processor's rounding. New measures may come."""
    differing = {}
    for name, then in stored["results"].items():
        now, is_real = computed["results"].get(name), isinstance(then, float | list)
        if now != (pytest.approx(then, rel=1e-3, abs=1e-4) if is_real else then):
            differing[name] = then, now
    return differing


def check(case):
    stored, computed = json.loads(STORED.read_bytes()).get(case), compute(case)
    is_current = stored and stored["revisions"] == computed["revisions"]
    assert is_current, "Store this run, with: python -m tests.test_revisions"
    assert not moved(stored, computed), "Raise the `revision` of the component that has changed."


@pytest.mark.parametrize("case", CASES)
def test_results_move_only_with_a_revision(case):
    check(case)


def test_a_changed_method_is_caught(monkeypatch):
    def evidence(*arguments, before=MetaTransfer.evidence):
        found = before(*arguments)
        return found._replace(delta=1.01 * found.delta)

    monkeypatch.setattr(MetaTransfer, "evidence", evidence)
    with pytest.raises(AssertionError, match="Raise the `revision`"):
        check("direction categorical tabular meta_transfer")


if __name__ == "__main__":
    old, new = json.loads(STORED.read_bytes()), {}
    for case in CASES:
        new[case] = compute(case)
        if old.get(case, {}).get("revisions") == new[case]["revisions"]:
            new[case] = old[case]
    lines = (f"{json.dumps(case)}: {json.dumps(run)}" for case, run in new.items())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
