"""Fit a predictor in some environments, and score it in another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from metatransfer.errors import SettingError
from metatransfer.schema import Measure, TaskDescription, Value
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.batching import GroupedTask
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.inputs import InputFiles, Locate
from metatransfer.tasks.core.registry import INVARIANCE_METHODS, INVARIANCE_SCMS
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.task import Composition, RunContext, RunInput, RunResult
from metatransfer.tasks.invariance import scores
from metatransfer.tasks.invariance.methods.base import FitResult, InvarianceMethod, MethodInput
from metatransfer.tasks.invariance.sources.base import InvarianceDataset, Labelled, Shape

_RISK = "squared error or nats"


class ValidationSettings(Settings):
    held_out: bool = Field(
        False,
        description="whether the last environment is kept from training, to give `validation_risk`",
    )


class InvarianceTask(GroupedTask):
    """Learns a predictor from several environments, and tests it in an unseen one."""

    choices = (INVARIANCE_SCMS, INVARIANCE_METHODS)
    per_run = frozenset({"penalty", "warmup_steps", "fit_lr", "weight_decay", "test_level"})
    description = TaskDescription(
        measures=(
            Measure(
                "train_risk",
                "float",
                _RISK,
                "lower",
                meaning="the mean squared error, or for labels the cross-entropy, on the "
                "training rows",
            ),
            Measure(
                "validation_risk",
                "float",
                _RISK,
                "lower",
                meaning="on other rows of the training environments, or on the one `held_out`",
            ),
            Measure(
                "test_risk",
                "float",
                _RISK,
                "lower",
                is_secret=True,
                meaning="in the test environment",
            ),
            Measure(
                "excess_risk",
                "float",
                "squared error",
                "lower",
                is_secret=True,
                meaning="`test_risk` minus that of the true causal weights",
            ),
            Measure(
                "train_accuracy",
                "float",
                "share",
                "higher",
                meaning="for labels: on the training rows",
            ),
            Measure(
                "validation_accuracy",
                "float",
                "share",
                "higher",
                meaning="on the rows of `validation_risk`",
            ),
            Measure(
                "test_accuracy",
                "float",
                "share",
                "higher",
                is_secret=True,
                meaning="in the test environment",
            ),
            Measure(
                "causal_error",
                "float",
                "squared weight",
                "lower",
                is_secret=True,
                meaning="the mean over the causal features, with any rotation undone",
            ),
            Measure(
                "noncausal_error",
                "float",
                "squared weight",
                "lower",
                is_secret=True,
                meaning="the same over the others",
            ),
            Measure(
                "transfer_bias",
                "float",
                "squared error",
                meaning="the mean square of the first term of equation 14: the regression's "
                "change from source to test",
            ),
            Measure(
                "information_bias",
                "float",
                "squared error",
                meaning="the mean square of the second term of equation 14: what the features "
                "left out would add",
            ),
            Measure(
                "chosen_set",
                "str",
                "features",
                meaning="the features that were chosen, separated by spaces",
            ),
            Measure(
                "abstained",
                "bool",
                "share",
                meaning="whether no set was supported. `icp` then predicts a constant, and "
                "`separating_set` nothing",
            ),
        ),
        objective="test_risk",
        tuned_on="validation_risk",
        shown=("train_risk", "test_accuracy", "causal_error", "noncausal_error", "abstained"),
        laws=("excess_risk",),
    )

    def compose(self, settings: Values) -> Composition:
        chosen = {registry.setting: registry.choose(settings) for registry in self.choices}
        source, method = INVARIANCE_SCMS.load(chosen), INVARIANCE_METHODS.load(chosen)
        if method.scms and chosen["scm"] not in method.scms:
            raise SettingError(
                f"method: {chosen['method']} does not work on scm '{chosen['scm']}'. Choose "
                f"{' or '.join(method.scms)}."
            )
        method_parts = method.parts(source.domain)
        return Composition(chosen, [source.settings_model, ValidationSettings, *method_parts])

    def load(self, settings: Values, locate: Locate) -> InputFiles:
        return INVARIANCE_SCMS.load(settings).load(settings, locate)

    def check(self, settings: Values) -> None:
        environments, _, features = _shape(settings)
        held_out = ValidationSettings.of(settings).held_out
        needed = 3 if held_out else 2
        if environments < needed:
            remedies = (
                [f"set environments to {needed} or more"] if "environments" in settings else []
            )
            if held_out:
                remedies.append("leave held_out out")
            raise SettingError(
                "There is only one environment to train on, or none, so nothing tells an invariant "
                f"feature from another: {', or '.join(remedies)}."
            )
        limit = INVARIANCE_METHODS.load(settings).max_features
        if features > limit:
            raise SettingError(f"dimensions: {settings['method']} takes {limit} features at most.")

    def preparation(self, settings: Values) -> str:
        return ""

    def footprint(self, settings: Values, backend: Backend) -> int:
        environments, rows, features = _shape(settings)
        hidden_units = int(settings.get("hidden_units") or 1)
        return 10 * (environments * rows + 5000) * (features + 2 * hidden_units)

    def cost(self, settings: Values) -> Cost:
        domain, shape = INVARIANCE_SCMS.load(settings).domain, _shape(settings)
        memory = 3 * self.footprint(settings, Backend.on("cpu"))
        data_cost = Cost(seconds=5e-8 * math.prod(shape), memory=memory, disk=300)
        return INVARIANCE_METHODS.load(settings).cost(settings, domain, shape) + data_cost

    def gpu_cost(self, settings: Values) -> Cost | None:
        uses_gpu = INVARIANCE_METHODS.load(settings).uses_gpu(INVARIANCE_SCMS.load(settings).domain)
        return self.cost(settings).on_gpu() if uses_gpu else None

    def run_group(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        settings, contents = runs[0].settings, runs[0].contents
        source, method = INVARIANCE_SCMS.load(settings), INVARIANCE_METHODS.load(settings)
        replicate_ids = {run.replicate_id for run in runs}
        drawn = {r: source.draw(settings, r, contents) for r in replicate_ids}
        datasets = [_with_validation(drawn[run.replicate_id], settings) for run in runs]
        inputs = []
        for run, dataset in zip(runs, datasets, strict=True):
            visible = _visible_features(method, dataset)
            training = Labelled(visible(dataset.training.x), dataset.training.y)
            random = np.random.default_rng(run.replicate_id.key("pretraining", "invariance"))
            inputs.append(MethodInput(training, visible(dataset.test.x), run.settings, random))
        fits = method.fit(inputs, source.domain, context.backend)
        return [_result(settings, *pair) for pair in zip(datasets, fits, strict=True)]


def _shape(settings: Values) -> Shape:
    return INVARIANCE_SCMS.load(settings).shape(settings)


def _visible_features(
    method: type[InvarianceMethod], dataset: InvarianceDataset
) -> Callable[[Floats], Floats]:
    return dataset.causal_features if method.is_oracle else np.asarray


def _with_validation(dataset: InvarianceDataset, settings: Values) -> InvarianceDataset:
    """With `held_out`, the last training environment becomes the validation set."""
    if not ValidationSettings.of(settings).held_out:
        return dataset
    x, y = dataset.training
    return replace(dataset, training=Labelled(x[:-1], y[:-1]), validation=Labelled(x[-1:], y[-1:]))


def _result(settings: Values, dataset: InvarianceDataset, fit: FitResult) -> RunResult:
    measures: dict[str, Value] = {m.name: None for m in InvarianceTask.description.measures}
    measures["abstained"] = fit.abstained
    if fit.chosen is not None:
        measures["chosen_set"] = " ".join(dataset.names[feature] for feature in fit.chosen)
    predict = fit.predict
    if predict is None:
        return RunResult(dataset.id, "done", measures, 0.0)
    visible = _visible_features(INVARIANCE_METHODS.load(settings), dataset)
    with np.errstate(over="ignore", invalid="ignore"):
        if INVARIANCE_SCMS.load(settings).domain == "images":
            scored = scores.classification(dataset, lambda x: predict(visible(x)))
        else:
            scored = scores.regression(dataset, lambda x: predict(visible(x)), fit.chosen)
    if not np.isfinite(list(scored.values())).all():
        return RunResult(dataset.id, "diverged", measures, 0.0)
    return RunResult(dataset.id, "done", measures | scored, 0.0)
