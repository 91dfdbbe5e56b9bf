"""Runs the `direction` task. Evidence does not depend on the belief, so it is computed in bulk.

The calls of `DirectionTask` come in this order. A plan calls `compose` for a cell's settings, and
`cost` and `footprint` for its price. A worker calls `run`, which hands each group of like runs to
`run_group`. That calls `prepare` for the SCMs and pretrained models, and then draws one slice of
episodes after another. The method scores each slice, and a `Tracker` turns the scores into
decisions and gives the results. On a GPU, `fused.advance_to_end` may do all slices at once.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from metatransfer.schema import (
    Control,
    Curve,
    Decision,
    FlagWarning,
    Measure,
    TaskDescription,
    Value,
    Yardstick,
)
from metatransfer.tasks.bivariate.base import BivariateTask, PreparedPair, pair_cost
from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch, PretrainingSettings
from metatransfer.tasks.bivariate.direction.belief import DirectionBeliefs, OuterLoopSettings
from metatransfer.tasks.bivariate.direction.rejections import Rejections
from metatransfer.tasks.bivariate.direction.tracker import (
    CONVERGENCE_TIMES,
    DecisionSettings,
    Tracker,
)
from metatransfer.tasks.bivariate.methods.base import SequentialTest
from metatransfer.tasks.bivariate.scms.base import BatchedSCM, TransferSettings
from metatransfer.tasks.bivariate.scms.categorical import CategorySettings
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Array, Backend, Flags
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.registry import CPDS, DIRECTION_METHODS, SCMS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import Composition, RunContext, RunInput, RunResult

_FIRST_SLICE_SAMPLES = 640
"""A tuning run may first stop after this many samples (chosen by hand), then at each doubling."""
_RUN_SECONDS, _SCAN_SECONDS, _FUSED_SPEEDUP = 1e-4, 5e-7, 100
"""These are the host's seconds for a run, and guesses of a GPU's seconds for a step of γ and of
its speed relative to one core."""
_TYPICAL_GPU = Backend("cuda", compiled=False, workspace=2**31, triton=True)
_Advance = Callable[[Tracker, Sequence[RunInput], Sequence[PreparedPair], Flags, RunContext], None]
_NO_GUARANTEE = FlagWarning(False, "The rate of wrong decisions is not guaranteed")
_BOTH_REJECTED = FlagWarning(
    True, "An assumption fails: both directions were rejected more often than chance", "threshold"
)
_episodes = partial(Measure, kind="int", unit="episodes")
_samples = partial(Measure, kind="int", unit="transfer samples")
_belief = partial(Measure, kind="float", unit="probability", better="higher")
_nats = partial(Measure, kind="float", unit="nats")
_evidence = partial(_nats, better="higher")
_flag = partial(Measure, kind="bool", unit="runs")
_MEASURES = (
    _episodes(
        "episodes_to_converge",
        better="lower",
        budget=("episodes",),
        floor="episodes_floor",
        meaning="episodes until the run decided for the truth; null unless converged",
    ),
    _samples(
        "samples_to_converge",
        better="lower",
        budget=("episodes", "episode_length"),
        floor="samples_floor",
        meaning="episodes times T, or the very sample at which a sequential test decided; null "
        "unless converged",
    ),
    _belief("final_belief", meaning="the last belief in the truth; null if diverged"),
    _evidence("mean_delta", meaning="the mean finite Δ; null if diverged"),
    _nats("delta_std", meaning="the standard deviation of the finite Δ; null if diverged"),
    _evidence("evidence_per_sample", meaning="`mean_delta` / T"),
    _evidence("signal_to_noise", unit="of one sample", meaning="`mean_delta` / (`delta_std` · √T)"),
    _belief(
        "resting_belief",
        meaning="the [resting point](method.md#the-resting-point); null if every Δ is 0",
    ),
    _evidence(
        "mean_gain",
        meaning="the true model's mean [gain](method.md#methods) in an episode; null for a method "
        "that has none",
    ),
    _nats("mean_rival_gain", meaning="the reversed model's mean gain"),
    _episodes("nonfinite_episodes", meaning="episodes with no finite Δ"),
    _episodes(
        "episodes_floor",
        meaning="episodes to converge under perfect evidence; null if beyond the budget",
    ),
    _samples("samples_floor", meaning="`episodes_floor` times T"),
    _flag(
        "guaranteed",
        warning=_NO_GUARANTEE,
        meaning="whether the chance of ever rejecting the true direction is at most 1 − "
        "`threshold`. That assumes that one variable causes the other: with a hidden common cause, "
        "a test still decides",
    ),
    _flag(
        "both_rejected",
        warning=_BOTH_REJECTED,
        meaning="whether a sequential test rejected both directions within the budget, after "
        "which `certified` gives none, and the run is `censored`; null for a score",
    ),
    _samples(
        "observational_samples",
        unit="samples",
        meaning="samples used for pretraining, and as references until the decision; null if there "
        "were none",
    ),
)


class DirectionTask(BivariateTask):
    """Finds which of two variables is the cause, and counts the samples that the decision takes.

    Each episode intervenes on the SCM and draws T samples. Two pretrained models, one for each
    direction, are scored on them. The scores move a belief, or feed a test, until it decides.
    """

    choices = (SCMS, CPDS, DIRECTION_METHODS)
    per_run = frozenset({"inner_lr", *OuterLoopSettings.model_fields}) - {"episodes"}
    description = TaskDescription(
        measures=_MEASURES,
        objective="samples_to_converge",
        shown=("observational_samples",),
        controls=(  # A run that rejects both directions has rejected the truth, so it counts too.
            Control(
                "no intervention", {"intervention": "none"}, ("converged", "wrong"), "both_rejected"
            ),
            Control(
                "effect intervened on", {"intervention": "effect"}, ("wrong",), "both_rejected"
            ),
        ),
        assumption="one variable causes the other",
        yardstick=Yardstick(
            "bayes_optimal",
            ("scm", "categories", "prior", "intervention", "intervention_kind", "threshold"),
        ),
        laws=("episodes_to_converge", "evidence_per_sample", "signal_to_noise"),
        decision=Decision(
            "traces",
            "episode",
            "belief",
            "delta",
            "first",
            CONVERGENCE_TIMES,
            ("episodes_floor", "samples_floor"),
        ),
        tables={"traces": {"episode": "int", "belief": "float", "delta": "float"}},
        meanings={
            "episode": "the episode's number, from 1",
            "belief": "the belief in the truth after that episode; under `certified`, from an "
            "[anytime p-value](method.md#certified)",
            "delta": "Δ: the true model's score minus the reversed one's, in nats",
        },
        curves=(Curve("traces", "episode", "belief", "belief in the true direction", "threshold"),),
    )

    def compose(self, settings: Values) -> Composition:
        pair = self.compose_pair(settings)
        method = DIRECTION_METHODS.load(settings)
        decision = DecisionSettings if issubclass(method, SequentialTest) else OuterLoopSettings
        return Composition(
            {**pair.chosen, "method": DIRECTION_METHODS.choose(settings)},
            [*method.pair_parts(pair), *method.parts(CPDS.load(pair.chosen)), decision],
        )

    def check(self, settings: Values) -> None:
        DIRECTION_METHODS.load(settings).references(settings)  # It raises if there are too few.

    def ignored(self, settings: Values) -> Collection[str]:
        is_bayes = settings.get("meta_optimizer") == "bayes"
        return ("meta_lr", "meta_lr_decay", "mixture") if is_bayes else ()

    def may_differ(self, settings: Values, backend: Backend) -> Collection[str]:
        return {*self.per_run, "episode_length"} if _is_fused(settings, backend) else self.per_run

    def footprint(self, settings: Values, backend: Backend) -> int:
        if _is_fused(settings, backend):
            return _fused_bytes(settings)
        return _episode_cost(settings, backend).peak()

    def cost(self, settings: Values) -> Cost:
        outer = DecisionSettings.of(settings)
        cost = _episode_cost(settings, Backend.on("cpu"))
        trace_rows = outer.episodes // outer.trace_every if outer.trace_every else 0
        return Cost(
            seconds=_RUN_SECONDS + outer.episodes * cost.seconds,
            preparation_seconds=cost.preparation_seconds,
            memory=cost.peak() + 64 * trace_rows,
            disk=200 + 18 * trace_rows,
        )

    def gpu_cost(self, settings: Values) -> Cost | None:
        if _is_fused(settings, _TYPICAL_GPU):
            cost, episodes = self.cost(settings), DecisionSettings.of(settings).episodes
            seconds = _RUN_SECONDS + (cost.seconds - _RUN_SECONDS) / _FUSED_SPEEDUP
            return replace(cost, seconds=seconds, overhead=1e-3 + _SCAN_SECONDS * episodes)
        uses_gpu = DIRECTION_METHODS.load(settings).uses_gpu(settings)
        return super().gpu_cost(settings) if uses_gpu else None

    def run_group(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        if not _is_fused(runs[0].settings, context.backend):
            return self._run_by(_advance_in_slices, runs, context)
        from metatransfer.tasks.bivariate.direction import fused
        from metatransfer.tasks.kernels.gpu import fallback
        from metatransfer.tasks.kernels.gpu.runs import row_options

        def compute(probes: Sequence[RunInput], backend: Backend) -> list[RunResult]:
            advance = fused.advance_to_end if backend.triton else _advance_in_slices
            return self._run_by(advance, probes, replace(context, backend=backend))

        def check() -> None:
            [pair] = self.prepare(runs[:1], replace(context, backend=Backend.on("cpu")))
            fused.check(runs[0], pair, compute, context.backend)

        shared = runs[0].settings
        width = row_options(CategorySettings.of(shared).categories)["WIDTH"]
        variant = shared["method"], width, TransferSettings.of(shared).kernel_codes
        if fallback.is_trusted("The fused run", variant, check):
            return compute(runs, context.backend)
        plain = replace(context, backend=replace(context.backend, triton=False))
        return self.run(runs, plain)

    def _run_by(
        self, advance: _Advance, runs: Sequence[RunInput], context: RunContext
    ) -> list[RunResult]:
        # Tables are counted on the host, so samples from the device would only make it wait.
        is_tabular = runs[0].settings["cpd"] == "tabular" and context.backend.triton
        pairs = self.prepare(
            runs, replace(context, backend=Backend.on("cpu")) if is_tabular else context
        )
        tracker = _tracker(runs, [pair.scm.cause for pair in pairs])
        may_stop = np.array([run.objective in CONVERGENCE_TIMES for run in runs])
        advance(tracker, runs, pairs, may_stop, context)
        return _results(runs, tracker, [pair.scm.id for pair in pairs])


def _is_fused(settings: Values, backend: Backend) -> bool:
    if not backend.triton or (settings["scm"], settings["cpd"]) != ("categorical", "tabular"):
        return False
    size, length = CategorySettings.of(settings).categories, _length(settings)
    return (
        DIRECTION_METHODS.load(settings).is_fused(settings)
        and InnerLoopSettings.of(settings).is_single_sample_sgd
        and backend.uses_triton(size, length)
        and _fused_bytes(settings) <= backend.workspace
    )


def _fused_bytes(settings: Values) -> int:
    """Return the bytes of a fused run, which holds all its episodes, and a test's e-values too."""
    is_test = issubclass(DIRECTION_METHODS.load(settings), SequentialTest)
    episode_bytes = 48 + (32 if is_test else 8) * _length(settings)
    tables = 16 * CategorySettings.of(settings).categories ** 2
    return tables + DecisionSettings.of(settings).episodes * episode_bytes


def _length(settings: Values) -> int:
    return TransferSettings.of(settings).episode_length


def _advance_in_slices(
    tracker: Tracker,
    runs: Sequence[RunInput],
    pairs: Sequence[PreparedPair],
    may_stop: Flags,
    context: RunContext,
) -> None:
    """Give the runs their episodes. One that `may_stop` gets no more once it is decided."""
    shared, backend = runs[0].settings, context.backend
    budget = DecisionSettings.of(shared).episodes
    episodes_in_workspace = backend.workspace // _episode_cost(shared, backend).memory
    first_slice = min(32, math.ceil(_FIRST_SLICE_SAMPLES / _length(shared)))
    active = np.arange(len(runs))
    done = 0
    while len(active) and done < budget:
        heartbeat()
        slice_size = max(1, episodes_in_workspace // len(active))
        if may_stop.any():
            slice_size = min(slice_size, max(first_slice, done))
        episodes = range(done, min(budget, done + slice_size))
        indices = active.tolist()
        batch = _draw([runs[i] for i in indices], [pairs[i] for i in indices], episodes, context)
        tracker.advance(active, batch)
        active = np.flatnonzero(~(may_stop & tracker.decided))
        done = episodes.stop


def _episode_cost(settings: Values, backend: Backend) -> Cost:
    return DIRECTION_METHODS.load(settings).cost(pair_cost(settings, backend), settings, backend)


def _tracker(runs: Sequence[RunInput], causes: Sequence[int]) -> Tracker:
    """Return the tracker that suits the runs' method. A tuning run keeps no trace."""
    settings = [
        {**run.settings, "trace_every": 0} if run.objective else run.settings for run in runs
    ]
    method = DIRECTION_METHODS.load(settings[0])
    if issubclass(method, SequentialTest):
        return Rejections(method, list(map(DecisionSettings.of, settings)), causes)
    return DirectionBeliefs(list(map(OuterLoopSettings.of, settings)), causes)


def _draw(
    runs: Sequence[RunInput], pairs: Sequence[PreparedPair], episodes: range, context: RunContext
) -> EpisodeBatch:
    """Draw some episodes for each run. Runs on one SCM share their samples."""
    shared = runs[0].settings
    scms = {pair.scm for pair in pairs}
    transfer = SCMS.load(shared).transfer_model.of(shared)
    budget = DecisionSettings.of(shared).episodes

    def draw(how: TransferSettings, *labels: str) -> dict[BatchedSCM, Array]:
        keys = {scm: scm.key("episodes", *labels) for scm in scms}
        return {scm: scm.sample_once(keys[scm], episodes, how, budget, context) for scm in scms}

    samples, references = draw(transfer), {}
    if count := DIRECTION_METHODS.load(shared).references(shared):
        unchanged = transfer.model_copy(update={"episode_length": count, "intervention": "none"})
        references = draw(unchanged, "references")
    return EpisodeBatch(
        [pair.model for pair in pairs],
        [samples[pair.scm] for pair in pairs],
        [run.settings for run in runs],
        context.backend,
        [references[pair.scm] for pair in pairs if references],
        episodes.start,
    )


def _results(runs: Sequence[RunInput], tracker: Tracker, scm_ids: list[str]) -> list[RunResult]:
    shared = runs[0].settings
    method = DIRECTION_METHODS.load(shared)
    defaults: dict[str, Value] = {m.name: None for m in _MEASURES}
    defaults["guaranteed"] = method.is_guaranteed(shared)
    pretrain_samples = PretrainingSettings.of(shared).pretrain_samples or 0
    references = method.references(shared)
    lengths = np.array([run.settings["episode_length"] for run in runs])
    budgets = (DecisionSettings.of(shared).episodes * lengths).tolist()
    results = []
    outcomes = tracker.results(lengths, [run.objective for run in runs])
    for index, (status, measures) in enumerate(outcomes):
        used = tracker.samples_used(index) or budgets[index]
        spent = pretrain_samples + references * used // int(lengths[index])
        measures = defaults | measures | {"observational_samples": spent or None}
        is_traced = runs[index].settings["trace_every"] and not runs[index].objective
        tables = {"traces": tracker.trace(index)} if is_traced else {}
        results.append(RunResult(scm_ids[index], status, measures, 0.0, tables))
    return results
