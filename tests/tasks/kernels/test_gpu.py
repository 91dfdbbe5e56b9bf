"""The GPU's own paths: on a GPU if there is one, and else in Triton's interpreter."""

import os
import subprocess
import sys
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from metatransfer.errors import FallbackWarning
from metatransfer.tasks.bivariate.cpds import tabular_torch
from metatransfer.tasks.bivariate.cpds.tabular import Tabular
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from metatransfer.tasks.common.draws_torch import philox_words
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.kernels.gpu import cuda_graphs, fallback, planted
from tests.study.helpers import SPACE
from tests.tasks.bivariate import oracle
from tests.tasks.helpers import (
    CPU,
    batch_at,
    draw,
    make_model,
    make_scm,
    replicate_id,
    run,
    settings_for,
)
from tests.tasks.kernels.stand_in import BACKEND, standing_in

PLAIN = Backend("cuda" if torch.cuda.is_available() else "cpu", False, 2**25)
COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from metatransfer.tasks.kernels.gpu import belief, betting, categorical, e_values, philox, tabular

kinds = dict.fromkeys(["tables", "gains", "log_ratios"], "*fp32") | {"streams": "*i64"}
kinds |= dict.fromkeys(["runs", "states", "e_values"], "*fp64")
kinds |= dict.fromkeys(["samples", "aliases", "repeats"], "*i32")
for kernel, out, constants in [
    (tabular.gains_kernel, "*fp32", {"WIDTH": 128}),
    (e_values.e_values_kernel, "*fp64", {"WIDTH": 32}),
    (categorical.sample_kernel, "*i32", {"BLOCK": 128}),
    (philox.words_kernel, "*i64", {"BLOCK": 256}),
    (belief.scan_kernel, None, {}),
    (betting.bet_kernel, None, {}),
]:
    known = kinds | {"out": out} | dict.fromkeys(constants, "constexpr")
    signature = {name: known.get(name, "i32") for name in kernel.arg_names}
    source = ASTSource(kernel, signature, constants)
    code = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 1}).asm
    print(".target sm_90" in code["ptx"], code["cubin"][1:4].decode())
"""


@pytest.fixture
def fused(monkeypatch):
    """A backend with Triton, on which falling back is an error."""
    pytest.importorskip("triton")
    monkeypatch.setattr(fallback, "_trusted", {})
    if PLAIN.device == "cpu":  # The interpreter would take minutes for the checks of first use.
        monkeypatch.setattr(planted, "LENGTH", 4)
        monkeypatch.setattr("metatransfer.tasks.bivariate.direction.fused._FIRST_EPISODES", 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield replace(PLAIN, triton=True)


@pytest.mark.parametrize("prior", ["dense", "sparse"])
@pytest.mark.parametrize("kind", ["soft", "hard"])
@pytest.mark.parametrize("intervention", ["none", "cause", "effect", "either"])
def test_the_sampler_gives_the_very_samples_of_the_cpu(
    fused, monkeypatch, intervention, kind, prior
):
    monkeypatch.setattr("metatransfer.tasks.kernels.gpu.categorical._SORTED_AT_ONCE", 500)
    overrides = {"intervention": intervention, "intervention_kind": kind, "prior": prior}
    scm, settings = make_scm(int(kind == "hard"), categories=5, episode_length=7, **overrides)
    np.testing.assert_array_equal(
        draw(scm, settings, range(9, 150), fused), draw(scm, settings, range(9, 150))
    )
    assert {name for name, _ in fallback._trusted} == {"The Triton sampler", "The Triton generator"}


@pytest.mark.parametrize(
    "overrides",
    [
        {"categories": 2, "inner_lr": 0.5, "episode_length": 16},
        {"categories": 10, "inner_lr": 1e-4},
        {"categories": 17, "inner_lr": 60.0, "episode_length": 8},
        {"categories": 300, "inner_lr": 5000.0, "episode_length": 6},
        {"categories": 60, "inner_lr": 9.0, "prior": "sparse", "intervention": "effect"},
        {"categories": 4, "inner_lr": 1.0, "episode_length": 1},
    ],
)
def test_the_episode_agrees_with_the_oracle(fused, overrides):
    scms, [settings, _] = zip(*(make_scm(r, **overrides) for r in range(2)), strict=True)
    models = [make_model(s, settings) for s in scms]
    samples = [draw(s, settings, 2) for s in scms]
    rates = [settings["inner_lr"], 0.0]
    run_gains = Tabular.gains(batch_at(models, samples, rates, InnerLoopSettings(), fused))
    assert list(fallback._trusted.values()) == [True]
    assert not run_gains[1].any()
    for episode, gains in zip(samples[0], run_gains[0], strict=True):
        online, frozen = (oracle.model_online("tabular", models[0], episode, r) for r in rates)
        np.testing.assert_allclose(gains, (online - frozen).sum(axis=2), rtol=1e-4, atol=1e-4)


def test_the_generator_gives_the_very_words_of_the_cpu(fused):
    arguments = (2**32 - 5, 2**31 + 9), range(3, 40), 11, 4
    assert torch.equal(philox_words(*arguments, fused).cpu(), philox_words(*arguments, CPU))


@pytest.mark.parametrize(
    "overrides",
    [
        {"meta_lr": 8.0, "hold": 2},
        {"meta_optimizer": "adam", "meta_lr_decay": 0.3, "threshold": 0.8, "hold": 1},
        {
            "meta_optimizer": "rmsprop",
            "mixture": "losses",
            "threshold": 0.7,
            "trace_every": 2,
            "hold": 1,
        },
        {"meta_optimizer": "bayes", "evidence_scale": 2.0, "pretrain_samples": 40, "hold": 1},
        {"method": "certified", "threshold": 0.6, "intervention": "either"},
        {"method": "certified", "threshold": 0.51, "assume": "cause", "prior": "sparse"},
    ],
)
def test_a_round_of_trials_on_the_device_ends_as_on_the_cpu(fused, monkeypatch, overrides):
    """Its trials differ in their rates and T, and a tuning run stops after the third episode."""
    monkeypatch.setattr("metatransfer.tasks.bivariate.direction.fused._FIRST_EPISODES", 3)
    runs = [
        RunInput(
            settings_for(categories=4, episodes=5, inner_lr=lr, episode_length=length, **overrides),
            replicate_id(replicate),
            objective,
        )
        for lr, length, objective in [(0.6, 9, None), (1.5, 5, "samples_to_converge")]
        for replicate in range(2)
    ]
    waits = []
    monkeypatch.setattr(
        Backend,
        "to_numpy",
        staticmethod(lambda x, read=Backend.to_numpy: waits.append(torch.is_tensor(x)) or read(x)),
    )
    monkeypatch.setattr(fallback, "is_trusted", lambda *_: True)
    actual, expected = (DirectionTask().run(runs, RunContext(b, {})) for b in (fused, CPU))
    assert sum(waits) == 1
    assert {result.status for result in expected} != {"censored"}
    for run_input, ours, theirs in zip(runs, actual, expected, strict=True):
        assert ours.status == theirs.status
        names = [run_input.objective] if run_input.objective else theirs.measures
        for name in names:
            values = (np.array(result.measures[name], float) for result in (ours, theirs))
            np.testing.assert_allclose(*values, 1e-3, 1e-4, err_msg=name)
        for column, values in theirs.tables.get("traces", {}).items():
            np.testing.assert_allclose(ours.tables["traces"][column], values, 1e-3, 1e-4)


@pytest.mark.parametrize("fault", [lambda gains: gains[..., 0, 0].add_(0.01), lambda gains: 1 / 0])
@pytest.mark.parametrize(("epochs", "name"), [(1, "The fused run"), (2, "The Triton episode")])
def test_a_kernel_that_fails_its_check_gives_way_with_one_warning(
    fused, monkeypatch, fault, epochs, name
):
    from metatransfer.tasks.kernels.gpu import tabular

    def faulty(*arguments, fill=tabular.fill_gains):
        fill(*arguments)
        fault(arguments[-1])

    overrides = {"episodes": 3, "episode_length": 4, "hold": 1, "inner_epochs": epochs}
    monkeypatch.setattr(tabular, "fill_gains", faulty)
    with pytest.warns(FallbackWarning, match=f"{name} is not used") as caught:
        results = [run(1, backend, **overrides)[0] for backend in (fused, fused, PLAIN)]
    assert sum(warning.category is FallbackWarning for warning in caught) == 1
    assert results[0].measures == results[1].measures == results[2].measures


@pytest.mark.parametrize("method", ["meta_transfer", "certified"])
def test_the_kernels_pass_their_check(fused, method):
    """On a GPU the rows are wide enough for several warps."""
    size, prior = 1000 if PLAIN.device == "cuda" else 40, {"prior": "sparse"}
    settings = {"categories": size, "episodes": 1, "episode_length": 2, "intervention": "either"}
    run(1, fused, method=method, **settings, **prior if method == "certified" else {"hold": 1})
    assert list(fallback._trusted.values()) == [True]


def faulty_gains(fault, tables, samples, runs, states, episodes, out):
    """What a kernel with this `fault` would write. The interpreter would be too slow."""
    tables, samples, rates = tables.double(), samples.long(), runs[:, 2].tolist()
    episode = 0 if fault == "ignores its first episode's number" else episodes.start
    if fault == "loses the last warp's entries":
        tables[..., -tables.shape[-1] // 4 :] -= 1
    if fault == "stops after 128 samples":
        samples = samples[..., :128]
    inputs = tables.repeat(2, 1, 1, 1), samples[:, [episode]].repeat(2, 1, 1, 1)
    out[:, episodes] = tabular_torch.gains(*inputs, rates, InnerLoopSettings()).float()
    if fault == "has no conditional":
        out[..., 1] = 0


@pytest.mark.parametrize("size", [2, 1000])
@pytest.mark.parametrize(
    "fault",
    [
        None,
        "has no conditional",
        "stops after 128 samples",
        "loses the last warp's entries",
        "ignores its first episode's number",
    ],
)
def test_the_planted_samples_show_a_wrong_kernel_at_any_size(monkeypatch, size, fault):
    pytest.importorskip("triton")
    monkeypatch.setattr(
        "metatransfer.tasks.kernels.gpu.tabular.fill_gains", partial(faulty_gains, fault)
    )
    tables = PLAIN.tensor(make_model(*make_scm(categories=size)).log_tables)
    with pytest.raises(AssertionError) if fault else nullcontext():
        tabular_torch.check_triton_gains(tables, PLAIN)


@pytest.mark.slow
def test_the_kernels_compile_for_an_h100(fused, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, "-c", COMPILE],
        cwd=Path(__file__).parents[3],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.stdout == "True ELF\n" * 6, process.stderr


@pytest.mark.skipif(PLAIN.device == "cpu", reason="needs a CUDA device")
@pytest.mark.parametrize(
    "overrides",
    [
        {"scm": "categorical", "inner_optimizer": "adam", "batch_size": 2},
        {"scm": "categorical"},
        {"scm": "neural", "pretrain_steps": 12, "inner_optimizer": "rmsprop", "inner_lr": 0.01},
        {"scm": "spline", "pretrain_steps": 12, "pretrain_samples": 300, "batch_size": 2},
        {"scm": "gaussian", "dimensions": 3, "inner_optimizer": "adam"},
    ],
)
def test_recorded_steps_give_the_results_of_launched_ones(monkeypatch, overrides):
    deltas, tapes, record = [], [], cuda_graphs.record
    monkeypatch.setattr(cuda_graphs, "_MIN_STEPS", 8)

    def record_and_keep(step):
        tapes.append(record(step))
        return tapes[-1]

    monkeypatch.setattr(cuda_graphs, "record", record_and_keep)
    for records in (False, True):
        monkeypatch.setattr(cuda_graphs, "can_record", lambda device, records=records: records)
        with warnings.catch_warnings():
            warnings.simplefilter("error", FallbackWarning)
            [result] = run(1, PLAIN, **overrides, episodes=3, episode_length=19, hold=1)
        deltas.append(result.tables["traces"]["delta"])
    assert len(tapes) == 2 + ("pretrain_steps" in overrides)
    np.testing.assert_allclose(*deltas, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"graphs": 2, "targets": "known", "acyclic": True, "rehearsal": 5},
        {"graphs": 2, "policy": "adaptive"},
        {"method": "meta_transfer", "acyclicity": 0.5, "sparsity": 0.1, "meta_lr_decay": 0.2},
        {
            "method": "meta_transfer",
            "estimator": "rao_blackwell",
            "meta_optimizer": "rmsprop",
            "meta_lr": 0.05,
            "targets": "known",
        },
    ],
)
def test_recorded_graph_episodes_learn_what_the_host_does(monkeypatch, overrides):
    monkeypatch.setattr("metatransfer.tasks.graphs.learners.neural.captured._MAX_EPISODES", 5)
    settings = {"task": "graph", "variables": 5, "categories": 3, "episodes": 12, "hold": 1}
    settings |= {"pretrain_steps": 40, "pretrain_samples": 200, "rehearsal": 3} | overrides
    expected = run(2, CPU, **settings)
    backend, device = (BACKEND, standing_in) if PLAIN.device == "cpu" else (PLAIN, nullcontext)
    with warnings.catch_warnings(action="error", category=FallbackWarning), device():
        actual = run(2, backend, **settings)
    for ours, theirs in zip(actual, expected, strict=True):
        assert np.ptp(theirs.tables["edges"]["belief"]) > 0.05
        assert ours.measures["target_accuracy"] == theirs.measures["target_accuracy"]
        for table, column in ("edges", "belief"), ("traces", "edge_belief"):
            np.testing.assert_allclose(
                ours.tables[table][column], theirs.tables[table][column], atol=2e-3
            )


def test_a_round_is_a_few_launches_and_a_graph_episode_has_no_wait():
    pytest.importorskip("triton")
    from benchmarks import launches

    search = {"trials": 8, "replicates": 4, "race": False, "space": SPACE}
    counts = launches.of_study({"replicates": 4, "search": search})
    # Two rounds of four trials, and the fresh runs.
    assert counts["synchronisations"] == 3 and 9 <= counts["launches"] <= 17
    episode = launches.of_one_more_episode(task="graph", variables=4, pretrain_steps=0)
    assert episode == {"launches": 2}
