"""The task `graph` shows a learner interventions on single nodes, and scores its beliefs."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from metatransfer.errors import InputError, InputWarning, SettingError
from metatransfer.schema import (
    ChoiceTable,
    Curve,
    Decision,
    FlagWarning,
    Kind,
    Matrix,
    Measure,
    TaskDescription,
)
from metatransfer.tasks.core.backend import Backend, Ints
from metatransfer.tasks.core.checkpoint import Checkpoint
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.inputs import InputFiles, Locate
from metatransfer.tasks.core.registry import GRAPH_LEARNERS, GRAPH_SCMS
from metatransfer.tasks.core.settings import Values, digest
from metatransfer.tasks.core.task import Composition, RunContext, RunInput, RunResult, Tables
from metatransfer.tasks.graphs import base
from metatransfer.tasks.graphs.experiment import Experiment, draw_data, slice_values
from metatransfer.tasks.graphs.learners.choice import choose_learner, load_learner, load_variant
from metatransfer.tasks.graphs.learners.refitting import (
    RefitSettings,
    Refitting,
    refit_episodes,
    refitting_cost,
)
from metatransfer.tasks.graphs.learners.schedule import FIXED_POLICIES, ScheduleSettings
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM, ScaleSettings
from metatransfer.tasks.graphs.scoring import RunScorer

_DEFAULT_METHOD, _DEFAULT_CONTINUOUS_METHOD = "oriented", "order_search"
_FITTED_ONCE = FlagWarning(
    True, "A learner that is fitted only at the end has its budget for a time, so read its SHD"
)
_PARTLY_SCREENED = FlagWarning(
    True,
    "Only the larger graphs were learnt with screened candidates, which need fewer samples. For "
    "one law over all sizes, give `candidates` one value",
)
_CONFIDENTLY_WRONG = FlagWarning(
    True,
    "Some runs end sure of a graph that is not the true one. They count as censored, since more "
    "samples may correct it",
)
_CHOICES = ChoiceTable(
    "traces",
    "episode",
    "intervened_position",
    "episodes_to_converge",
    title="The targets that were chosen",
    label="target's place in the true causal order",
)
_in_episodes = partial(Measure, kind="int", unit="episodes", better="lower", budget=("episodes",))
_in_samples = partial(_in_episodes, unit="transfer samples", budget=("episodes", "episode_length"))
_count_of_samples = partial(Measure, kind="int", unit="samples")
_flag = partial(Measure, kind="bool", unit="share")
_MEASURES = (
    _in_episodes(
        "episodes_to_converge",
        meaning="the episode from which the graph stayed right; null unless the run "
        "[converged](graphs.md#outcomes)",
    ),
    _in_samples("samples_to_converge", meaning="`episodes_to_converge` times `episode_length`"),
    _count_of_samples(
        "total_samples_to_converge",
        budget=("total_samples",),
        meaning="`samples_to_converge` plus the observational samples",
    ),
    _in_episodes(
        "episodes_to_settle",
        meaning="the episode from which half of the true edges stayed right; null if they did not",
    ),
    _in_samples("samples_to_settle", meaning="`episodes_to_settle` times `episode_length`"),
    base.SHD,
    Measure("mean_shd", "float", "pairs", "lower", meaning="the SHD averaged over the episodes"),
    Measure("hamming", "int", "edges", "lower", meaning="the wrong edges; a reversed one counts 2"),
    base.SID,
    base.AUPRC,
    *base.BENCHMARK_MEASURES,
    base.CYCLES,
    base.LEARNT_EDGES,
    base.share(
        "target_accuracy",
        meaning="the share of episodes whose target was guessed right, and no other; null if none "
        "was guessed. A refitted learner's last guesses count",
    ),
    base.TRUE_EDGES,
    _count_of_samples("observational_samples", meaning="the rows without an intervention"),
    _count_of_samples("interventional_samples", meaning="the rows of all episodes"),
    _count_of_samples("total_samples", meaning="all the rows that the learner saw"),
    base.VARSORTABILITY,
    base.R2_SORTABILITY,
    _flag(
        "fitted_once",
        warning=_FITTED_ONCE,
        meaning="whether the learner's only fit was at the end, so that a time is just the budget",
    ),
    _flag(
        "confidently_wrong",
        warning=_CONFIDENTLY_WRONG,
        meaning="whether the last graph is not the true one, with every belief past `threshold` "
        "either way; false for a refitted learner",
    ),
    _flag("screened", meaning="whether `oriented` screened its inputs; null for other learners"),
    _flag("stopped", meaning="whether the [stopping rule](graphs.md#knowing-when-to-stop) fired"),
    _in_samples("samples_at_stop", better=None, meaning="when the stopping rule fired, if it did"),
    Measure("shd_at_stop", "int", "pairs", meaning="the SHD when the stopping rule fired"),
    _flag("right_at_stop", meaning="whether `shd_at_stop` is 0; null if the rule never fired"),
)
_EDGE_COLUMNS: dict[str, Kind] = {
    "source": "str",
    "target": "str",
    "true_edge": "bool",
    "belief": "float",
}


class InterventionalTask(base.GraphTask):
    """Learn a causal graph over many variables from interventions.

    The learner first sees observational samples, and then episodes that each intervene on one
    variable. A run measures how many samples it takes until the learnt graph stays the true one.
    """

    choices = (GRAPH_SCMS, GRAPH_LEARNERS)
    per_run = frozenset({"inner_lr", "threshold", "hold", "trace_every"})
    problem_tables = ("edges", "choices", "traces")
    scored_columns = ("belief", "belief")
    description = TaskDescription(
        measures=_MEASURES,
        objective="samples_to_converge",
        shown=("shd", "true_edges"),
        laws=("episodes_to_converge", "samples_to_settle"),
        decision=Decision(
            "traces",
            "episode",
            "shd",
            "certainty",
            "last",
            times=("episodes_to_converge", "samples_to_converge"),
            lost=("total_samples_to_converge", "episodes_to_settle", "samples_to_settle"),
            flag="confidently_wrong",
        ),
        tables={
            "traces": {
                "episode": "int",
                "shd": "int",
                "edge_belief": "float",
                "certainty": "float",
                "intervened": "str",
                "intervened_position": "int",
            },
            "edges": {**_EDGE_COLUMNS, "weight": "float"},
            "stages": {"episode": "int", **_EDGE_COLUMNS},
            "choices": {"episode": "int", "intervened": "str"},
        },
        meanings={
            **base.EDGE_MEANINGS,
            "episode": "the episode's number, from 1",
            "shd": base.SHD_MEANING,
            "edge_belief": "the mean belief in the true edges",
            "certainty": "the least certain belief, from 0.5 to 1; NaN for a refitted learner",
            "intervened": "the episode's target. `choices` has each one, unless the policy is "
            "`random` or `round_robin`",
            "intervened_position": "the target's place in the true causal order, from 0",
            "belief": "the belief in this edge: at the end in `edges`, and after 1%, 10% and all "
            "of the budget in `stages`",
        },
        curves=(Curve("traces", "episode", "shd", "structural Hamming distance"),),
        matrices=(Matrix("stages", "episode", "source", "target", "belief", "true_edge"),),
        data="rows, and then episodes that each follow an intervention on one node",
    )

    def compose(self, settings: Values) -> Composition:
        scm = GRAPH_SCMS.load(settings)
        is_categorical = scm.variable_types == ("categorical",)
        default = _DEFAULT_METHOD if is_categorical else _DEFAULT_CONTINUOUS_METHOD
        method = choose_learner(settings, default, scm.variable_types, "episodes")
        chosen = {"scm": GRAPH_SCMS.choose(settings), "method": method}
        learner = load_learner(chosen)
        models = *scm.sampling_models, scm.settings_model, learner.settings_model
        refitting = [] if learner.updates else [RefitSettings]
        return Composition(chosen, [ScheduleSettings, *models, *refitting])

    def describe_builtin(self, runs: Sequence[Values]) -> TaskDescription:
        """Fit the description to the runs. If all are fitted once, the SHD replaces the times."""
        description = super().describe_builtin(runs)
        if any(ScheduleSettings.of(run).policy != "random" for run in runs):
            shown = ("shd", "samples_at_stop", "right_at_stop")
            description = replace(description, choices=_CHOICES, shown=shown)
        if _screens_only_larger_graphs(runs):
            screened = replace(description.measure("screened"), warning=_PARTLY_SCREENED)
            measures = (screened if each.name == screened.name else each for each in _MEASURES)
            description = replace(description, measures=tuple(measures))
        if not all(map(_is_fitted_once, runs)):
            return description
        return replace(
            description,
            measures=tuple(
                replace(measure, warning=None) if measure.kind == "bool" else measure
                for measure in _MEASURES
            ),
            objective="shd",
            shown=("sid", "true_edges"),
            laws=(),
            decision=None,
            curves=(),
            choices=None,
            matrices=(Matrix("edges", None, "source", "target", "belief", "true_edge"),),
        )

    def check(self, settings: Values) -> None:
        schedule, learner = ScheduleSettings.of(settings), load_learner(settings)
        method = f"method: {settings['method']}"
        if schedule.hold > schedule.budget:
            raise SettingError(
                f"hold ({schedule.hold}) is above episodes ({schedule.budget}), so no run could "
                "converge. Unless it is set, episodes is samples_per_variable × variables / "
                "episode_length."
            )
        if learner.needs_targets and schedule.targets != "known":
            raise SettingError(f"{method} must be told the targets. Set targets: known.")
        if GRAPH_SCMS.load(settings).redraw_every(settings) and not learner.reobserves:
            raise SettingError(f"{method} needs mechanisms that stay. Leave redraw_every out.")
        if schedule.policy in FIXED_POLICIES:
            return
        if schedule.policy == "ait" and not learner.simulates:
            raise SettingError(f"{method} has no model to sample from, which policy: ait needs.")
        if schedule.policy == "learner" and not learner.proposes:
            raise SettingError(f"{method} has no propose_target, which policy: learner needs.")
        if schedule.policy == "learner" and schedule.targets != "known":
            raise SettingError(
                "policy: learner needs targets: known, since a learner knows what it has chosen."
            )
        if _is_fitted_once(settings):
            raise SettingError(
                f"policy: {schedule.policy} needs a fit before the end. Raise refits_per_doubling."
            )

    def ignored(self, settings: Values) -> Collection[str]:
        schedule = ScheduleSettings.of(settings)
        ignored = [] if schedule.policy == "ait" else ["ait_graphs", "ait_samples"]
        return ignored if schedule.intervention_kind == "hard" else [*ignored, "hard_values"]

    def load(self, settings: Values, locate: Locate) -> InputFiles:
        return GRAPH_SCMS.load(settings).load(settings, locate)

    def preparation(self, settings: Values) -> str:
        scm_settings = GRAPH_SCMS.load(settings).settings_model.of(settings)
        return digest(settings["scm"], settings["method"], scm_settings.model_dump())

    def footprint(self, settings: Values, backend: Backend) -> int:
        schedule, learner = ScheduleSettings.of(settings), load_variant(settings, backend.compiled)
        rows, size = schedule.rows_after(schedule.budget), schedule.variables
        memory = learner.footprint(settings, rows, size, backend)
        if not learner.updates:
            memory += Refitting.footprint(settings, rows, size, backend)
        value_bytes = 8 if "continuous" in GRAPH_SCMS.load(settings).variable_types else 2
        observations = value_bytes * (size + 1) * schedule.pretrain_samples
        scoring = 64 * schedule.budget + 40 * size**2
        return memory + observations + scoring + 12 * slice_values(settings)

    def cost(self, settings: Values) -> Cost:
        schedule, learner = ScheduleSettings.of(settings), load_variant(settings, compiled=True)
        rows, size = schedule.rows_after(schedule.budget), schedule.variables
        if learner.updates:
            learning = learner.cost(settings, rows, size)
        else:
            learning = refitting_cost(learner, settings)
        sampling_seconds = 2e-7 * rows * size
        scoring_seconds = schedule.budget * (4e-4 + 4e-7 * size * min(size, 64))
        trace_rows = schedule.budget // schedule.trace_every if schedule.trace_every else 0
        return Cost(
            seconds=learning.seconds + sampling_seconds + scoring_seconds,
            memory=self.footprint(settings, Backend.on("cpu")),
            disk=300 + 18 * trace_rows + 30 * size * min(size, 100),
            overhead=learning.overhead,
        )

    def run_group(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        schedule, scms = ScheduleSettings.of(runs[0].settings), list(map(_make_scm, runs))
        checkpoint = Checkpoint(runs, context.backend.device)
        run_settings = [run.settings for run in runs]
        experiment = checkpoint.load() or Experiment(run_settings, scms, context.backend)
        while experiment.episodes < schedule.budget:
            checkpoint.save_if_due(experiment)
            experiment.advance(scms)
        results = map(self._result, runs, scms, experiment.scorers, experiment.learner.diverged)
        seconds = checkpoint.earlier_seconds / len(runs)
        finished = [replace(result, seconds=seconds) for result in results]
        checkpoint.remove()
        return finished

    def _result(
        self, run: RunInput, scm: BatchedGraphSCM, scorer: RunScorer, diverged: bool
    ) -> RunResult:
        """Return a run's result. One that diverged has only the measures of its SCM and budget."""
        status = "diverged" if diverged else scorer.status
        measures = {} if status == "diverged" else scorer.learner_measures()
        measures |= scorer.problem_measures()
        measures["fitted_once"] = _is_fitted_once(run.settings)
        measures["screened"] = load_learner(run.settings).is_screened(run.settings)
        tables = scorer.tables() if run.own_measures or not run.objective else {}
        return RunResult(scm.id, status, self.pick_measures(measures), 0.0, tables)

    def draw_again(self, run: RunInput, tables: Tables, with_data: bool) -> base.Drawn:
        scm = _make_scm(run, is_sampled=with_data)
        names = tuple(scm.nodes[index].name for index in scm.columns.argsort())
        settings = run.settings
        data = draw_data(settings, scm, _read_choices(settings, scm, tables)) if with_data else None
        return base.Drawn(scm.id, names, scm.edges, data)


def _make_scm(run: RunInput, is_sampled: bool = True) -> BatchedGraphSCM:
    scm = GRAPH_SCMS.load(run.settings)(run.settings, run.replicate_id, run.contents)
    if is_sampled and ScaleSettings.of(run.settings).standardised:
        scm.standardise(ScheduleSettings.of(run.settings).intervention_kind == "hard")
    return scm


def _read_choices(settings: Values, scm: BatchedGraphSCM, tables: Tables) -> Ints | None:
    """Return the column of each episode's target from a run's rows, or None for a fixed policy."""
    schedule = ScheduleSettings.of(settings)
    if schedule.policy in FIXED_POLICIES:
        return None
    columns = {node.name: node.column for node in scm.nodes}
    for table in ("choices", "traces"):
        names = tables.get(table, {}).get("intervened", ())
        if len(names) == schedule.budget:
            return np.array([columns[name] for name in names])
    unknown = f"Under policy: {schedule.policy} the targets depend on the learner, and"
    if len(tables.get("edges", {}).get("source", ())):
        raise InputError(
            f"{unknown} the version that made this run stored them only with trace_every: 1. Run "
            "the study into a new folder."
        )
    message = f"{unknown} this run left no rows. So the data hold only the observational ones."
    warnings.warn(message, InputWarning, stacklevel=6)
    return np.empty(0, int)


def _is_fitted_once(settings: Values) -> bool:
    return not load_learner(settings).updates and len(refit_episodes(settings)) == 1


def _screens_only_larger_graphs(runs: Sequence[Values]) -> bool:
    flags = [(load_learner(run).is_screened(run), ScheduleSettings.of(run)) for run in runs]
    plain = [schedule.variables for flag, schedule in flags if flag is False]
    screened = [schedule.variables for flag, schedule in flags if flag]
    return bool(plain and screened) and max(plain) < min(screened)
