"""A user's CPD as a program, against the same class under autograd."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import (
    Categorical,
    Cauchy,
    Gumbel,
    Laplace,
    MixtureSameFamily,
    Normal,
    StudentT,
)
from torch.nn import functional

import metatransfer
from metatransfer.errors import FallbackWarning
from metatransfer.tasks.bivariate.cpds.base import TrainingData
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.kernels.cpu.networks.optimizers import SGD, StepRule
from metatransfer.tasks.kernels.cpu.programs import interpreter, training
from metatransfer.tasks.plugins.adapters import make_adapter
from metatransfer.tasks.plugins.tracing import operations, symbols
from tests.tasks.helpers import CPU, batch_at

PLAIN = replace(CPU, compiled=False)
SIZE = 6


def in_place(hidden):
    result = torch.ones(len(hidden), SIZE, dtype=hidden.dtype) + 0 * hidden[:, :1]
    result[:, 1:4] *= hidden[:, :3]
    result[:, 4:].zero_()
    return result.add_(hidden, alpha=0.5)


LAYERS = {
    **{name: getattr(functional, name) for name in ("relu", "gelu", "silu", "elu", "mish")},
    **{name: getattr(functional, name) for name in ("softplus", "hardtanh", "logsigmoid")},
    **{name: getattr(torch, name) for name in ("tanh", "sinh", "asinh", "erfc", "expm1")},
    "rounding": lambda h: h + h.round() - h.ceil() + h.trunc() + h % 0.7 + h.detach() // 0.3 / 9,
    "powers": lambda h: h.clamp(-1, 1).abs() ** 1.5 + 2**h + (h * h + 1).rsqrt() + h**3 / 9,
    "logarithms": lambda h: h.exp().log2() + h.exp().log10() + h.atan().tan() + h.exp().log1p(),
    "normalised": lambda h: functional.layer_norm(h, (SIZE,)) + h / h.std(1, keepdim=True),
    "extremes": lambda h: h - h.max(1, keepdim=True).values + h.min(1).values[:, None].minimum(h),
    "sums": lambda h: h.softmax(1).cumsum(1) + h.log_softmax(1) + h.logaddexp(-h).mean(1)[:, None],
    "moves": lambda h: functional.pad(h[:, 1:], (0, 1), value=0.5).flip(1) + h.roll(2, 1),
    "copies": lambda h: torch.cat([h[:, :2], h[:, :4]], 1).view(-1, 2, 3).mT.reshape(-1, SIZE),
    "choices": lambda h: h.where((h > 0) & ~(h >= 0.5) | (h <= -1), -h) * (h != 0),
    "products": lambda h: torch.einsum("ni,nj->ni", h, h).tanh(),
    "in place": in_place,
}
HEADS = {
    "mixture": lambda h: MixtureSameFamily(
        Categorical(logits=h[:, :2]), Normal(h[:, 2:4], h[:, 4:].exp())
    ),
    "Student": lambda h: StudentT(2 + h[:, 2].exp(), h[:, 0], h[:, 1].exp()),
    "Laplace": lambda h: Laplace(h[:, 0], h[:, 1].exp()),
    "Cauchy": lambda h: Cauchy(h[:, 0], h[:, 1].exp()),
    "Gumbel": lambda h: Gumbel(h[:, 0], 3 + h[:, 1].exp()),
}
ROWS = {
    "index": lambda table, x: table[x],
    "negative index": lambda table, x: table[-x] + table[x, x - 1][:, None] * table[:, x].T,
    "embedding": lambda table, x: functional.embedding(x, table),
    "index_select": lambda table, x: table.index_select(0, x) + table.T.index_select(1, x).T,
    "one_hot": lambda table, x: functional.one_hot(x.long(), SIZE).double() @ table,
    "buckets": lambda table, x: table[torch.bucketize(x * 0.5, torch.tensor([0.5, 1.0, 2.2]))],
}


def network(layer=torch.tanh, head=lambda h: Normal(h.mean(1), h[:, 1].tanh().exp())):
    class Network(metatransfer.CPD):
        def initial(self, random):
            shapes = {"first": (1, SIZE), "bias": SIZE, "second": (SIZE, SIZE)}
            weights = {name: random.normal(0, 0.4, shape) for name, shape in shapes.items()}
            return {"mean": 0.1, "scale": 0.9, "unused": [1, 2]}, weights

        def marginal(self, p):
            return Normal(p["mean"] * p["scale"], p["scale"])

        def conditional(self, p, parent):
            hidden = layer(parent[:, None] @ p["first"] + p["bias"])
            return head(functional.linear(hidden, p["second"], p["bias"]))

    return Network


def table(rows=ROWS["index"]):
    class Table(metatransfer.CPD):
        domain = "categories"

        def initial(self, random):
            return {"logits": np.zeros(SIZE)}, {"logits": random.normal(0, 1, (SIZE, SIZE))}

        def marginal(self, p):
            return Categorical(p["logits"].softmax(0))

        def conditional(self, p, parent):
            return Categorical(logits=rows(p["logits"], parent))

    return Table


def samples_for(cpd, *shape):
    random = np.random.default_rng(shape)
    is_categorical = cpd.domain == "categories"
    return (
        random.integers(SIZE, size=shape, dtype=np.int32)
        if is_categorical
        else random.normal(size=shape)
    )


def pretrained(cpd, backend, keys=(0,), steps=3):
    data = [TrainingData((key, 0), samples=samples_for(cpd, 2, 300 + key)[:, :300]) for key in keys]
    settings = {"pretrain_steps": steps, "categories": SIZE}
    return make_adapter(cpd, None).pretrain(data, settings, backend)


def scores(cpd, backend, **inner):
    [model] = pretrained(cpd, backend)
    batch = batch_at(
        [model], [samples_for(cpd, 3, 2, 7)], [0.02], InnerLoopSettings(**inner), backend
    )
    return np.stack([model.gains(batch), model.frozen_totals(batch)])


def compare(cpd, tolerance=1e-9, **inner):
    with warnings.catch_warnings(action="error", category=FallbackWarning):
        actual = scores(cpd, CPU, **inner)
    assert np.isfinite(actual).all() and actual.all()
    np.testing.assert_allclose(actual, scores(cpd, PLAIN, **inner), tolerance, tolerance)


@pytest.mark.parametrize("name", [*LAYERS, *HEADS, *ROWS])
def test_a_program_computes_what_autograd_does(name):
    compare(
        table(ROWS[name])
        if name in ROWS
        else network(LAYERS[name])
        if name in LAYERS
        else network(head=HEADS[name])
    )


def test_a_part_in_float32_is_rounded_as_in_pytorch():
    compare(network(lambda h: (h + 1e4).float().double() - 1e4), tolerance=1e-6)


@pytest.mark.parametrize("cpd", [network(), table()])
@pytest.mark.parametrize(("optimizer", "batch"), [("sgd", 3), ("adam", 1), ("rmsprop", 2)])
def test_it_does_so_under_any_inner_loop(cpd, optimizer, batch):
    compare(cpd, inner_optimizer=optimizer, batch_size=batch)


def test_episodes_that_just_fill_a_call_are_cut_rightly(monkeypatch):
    [model] = pretrained(network(), CPU)
    samples, program = samples_for(network(), 70, 2, 200), model._programs[0]
    packed, rule = model._packed_modules[0, 0], StepRule(SGD, 0.01, 1)
    expected = model.likelihoods(packed, samples[:, 0], samples[:, 0], rule)
    for spare in -1, 0, 1:
        monkeypatch.setattr(
            training, "_INSTRUCTIONS_PER_CALL", 200 * sum(map(len, program[:3])) + spare
        )
        actual = model.likelihoods(packed, samples[:, 0], samples[:, 0], rule)
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("cpd", [network(), table()])
def test_no_bit_depends_on_the_batch_or_on_how_the_work_is_cut(cpd, monkeypatch):
    def gains(model, episodes):
        inner = InnerLoopSettings(inner_optimizer="adam")
        return model.gains(batch_at([model], [episodes], [0.02], inner, CPU))[0]

    samples = samples_for(cpd, 150, 2, 9)
    whole = gains(pretrained(cpd, CPU, range(40))[37], samples)
    monkeypatch.setattr(training, "_INSTRUCTIONS_PER_CALL", 500)
    [alone] = pretrained(cpd, CPU, [37])
    parts = [gains(alone, part) for part in np.split(samples, [1, 4, 21])]
    np.testing.assert_array_equal(np.concatenate(parts), whole)


def test_a_step_of_a_table_moves_only_its_row():
    [model] = pretrained(table(), CPU)
    assert len(model._programs[1].ascent) == SIZE


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (lambda h: h.sort(1).values, "it uses the operation sort"),
        (lambda h: h - h.mean(0), "its samples affect each other"),
        (lambda h: h.half().double(), "it computes in torch.float16"),
    ],
)
def test_what_no_program_can_do_is_left_to_pytorch_with_a_reason(layer, reason):
    with pytest.warns(
        FallbackWarning, match=f"Network.conditional is computed by PyTorch.*{reason}"
    ):
        actual = scores(network(layer), CPU)
    np.testing.assert_allclose(actual, scores(network(layer), PLAIN), 1e-9, 1e-9)


@pytest.mark.parametrize(
    ("name", "rule"),
    [("tanh", lambda x: x), ("tanh_backward", lambda g, y: 1.01 * g * (1 - y * y))],
)
def test_a_wrong_rule_is_caught_before_its_program_is_used(monkeypatch, name, rule):
    monkeypatch.setitem(operations.RULES, name, rule)
    with pytest.warns(FallbackWarning, match="gives other values when traced"):
        actual = scores(network(), CPU)
    np.testing.assert_allclose(actual, scores(network(), PLAIN), 1e-9, 1e-9)


def test_a_class_that_is_too_large_is_left_to_pytorch(monkeypatch):
    monkeypatch.setattr(symbols, "MAX_SLOTS", 100)
    with pytest.warns(FallbackWarning, match="more than 100 numbers"):
        scores(network(), CPU)


def test_an_index_that_is_computed_from_diverged_parameters_gives_nan_and_no_error():
    cpd = network(lambda h: h * torch.arange(3)[h.long().clamp(0, 2)] + h)
    compare(cpd)
    [model] = pretrained(cpd, CPU)
    batch = batch_at([model], [np.full((1, 2, 3), np.inf)], [0.1], InnerLoopSettings(), CPU)
    assert np.isnan(model.gains(batch)).all()


@pytest.mark.parametrize("value", [SIZE, -SIZE - 1])
def test_an_index_out_of_range_is_an_error(value):
    [model] = pretrained(table(), CPU)
    samples = np.full((1, 2, 3), value, np.int32)
    with pytest.raises(IndexError, match=r"Table\.marginal .* out of range"):
        model.gains(batch_at([model], [samples], [0.1], InnerLoopSettings(), CPU))


@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos", "sqrt", "digamma", "lgamma"])
def test_the_elementary_functions_are_pytorchs_over_the_whole_range(name):
    random = np.random.default_rng(0)
    sizes = np.exp(random.uniform(-745, 709, 800)) * random.choice([-1, 1], 800)
    special = [0, 1, -1, np.inf, -np.inf, np.nan, 709.7, -745]
    x = np.concatenate([random.normal(0, [[1], [300]], (2, 800)).ravel(), sizes, special])
    memory, code = (
        np.tile(x, 2),
        np.array([[getattr(interpreter, name.upper()), 1, 0, 0, 0]], np.int32),
    )
    assert interpreter.execute(code, memory, len(x))
    expected = getattr(torch, name)(torch.tensor(x))
    tolerance = (1e-11, 1e-12) if "gamma" in name else (1e-15, 1e-320)
    np.testing.assert_allclose(memory[len(x) :], expected, *tolerance)
