"""Interventions on single nodes, a learner that sees their samples, and scores of its beliefs."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from metatransfer.errors import SettingError
from metatransfer.schema import (
    Choices,
    Curve,
    Decision,
    FlagWarning,
    Matrix,
    Measure,
    TaskDescription,
    Value,
)
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.batching import GroupedTask
from metatransfer.tasks.core.checkpoint import Checkpoint
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.inputs import InputFiles, Locate
from metatransfer.tasks.core.registry import GRAPH_LEARNERS, GRAPH_SCMS
from metatransfer.tasks.core.settings import Values, digest
from metatransfer.tasks.core.task import Composition, RunContext, RunInput, RunResult
from metatransfer.tasks.graphs.description import with_variable_types
from metatransfer.tasks.graphs.experiment import Experiment, slice_values
from metatransfer.tasks.graphs.learners.choice import choose_learner, load_learner
from metatransfer.tasks.graphs.learners.refitting import (
    RefitSettings,
    Refitting,
    refit_episodes,
    refitting_cost,
)
from metatransfer.tasks.graphs.learners.schedule import FIXED_POLICIES, ScheduleSettings
from metatransfer.tasks.graphs.learners.sequential import SequentialLearner
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM, ScaleSettings
from metatransfer.tasks.graphs.scoring import RunScorer

_EPISODES, _SAMPLES = ("episodes",), ("episodes", "episode_length")
_DEFAULT_METHOD, _DEFAULT_CONTINUOUS_METHOD = "oriented", "order_search"
_FITTED_ONCE = FlagWarning(
    True, "A learner that is fitted only at the end has its budget for a time, so read its SHD"
)
_PARTLY_SCREENED = FlagWarning(
    True,
    "Only the larger graphs were learnt with screened candidates, which need fewer samples. For "
    "one law over all sizes, give `candidates` one value",
)
_CHOICES = Choices(
    "traces",
    "episode",
    "intervened_position",
    "episodes_to_converge",
    title="The targets that were chosen",
    label="target's place in the true causal order",
)


class InterventionalTask(GroupedTask):
    """The task `graph`: learn a DAG from episodes of interventions."""

    choices = (GRAPH_SCMS, GRAPH_LEARNERS)
    per_run = frozenset({"inner_lr", "threshold", "hold", "trace_every"})
    description = TaskDescription(
        measures=(
            Measure(
                "episodes_to_converge",
                "int",
                "episodes",
                "lower",
                _EPISODES,
                meaning="null unless [converged](graphs.md#outcomes). A run that diverged has "
                "only the measures of its SCM and its budget",
            ),
            Measure(
                "samples_to_converge",
                "int",
                "transfer samples",
                "lower",
                _SAMPLES,
                meaning="episodes times T; null unless converged",
            ),
            Measure(
                "total_samples_to_converge",
                "int",
                "samples",
                meaning="the same with the observational samples",
            ),
            Measure(
                "episodes_to_settle",
                "int",
                "episodes",
                "lower",
                _EPISODES,
                meaning="from when half of the true edges stay right; null if they do not",
            ),
            Measure(
                "samples_to_settle",
                "int",
                "transfer samples",
                "lower",
                _SAMPLES,
                meaning="the same in samples",
            ),
            Measure(
                "shd",
                "int",
                "pairs",
                "lower",
                meaning="the pairs that are joined wrongly; a reversed edge counts 1",
            ),
            Measure(
                "mean_shd", "float", "pairs", "lower", meaning="the SHD averaged over the episodes"
            ),
            Measure(
                "hamming",
                "int",
                "edges",
                "lower",
                meaning="the wrong ordered pairs, so a reversed edge counts 2",
            ),
            Measure(
                "sid",
                "int",
                "ordered pairs",
                "lower",
                meaning="the structural intervention distance (by gadjid), after dropping "
                "`cycles`; for a class, of its worst member",
            ),
            Measure(
                "auprc",
                "float",
                "area",
                "higher",
                meaning="the average precision of the beliefs over ordered pairs; null with "
                "no true edge",
            ),
            Measure(
                "cycles",
                "int",
                "edges dropped",
                meaning="edges dropped, weakest first, to leave no cycle",
            ),
            Measure(
                "learnt_edges",
                "int",
                "edges",
                meaning="how many beliefs are above 0.5; an undirected edge counts 1",
            ),
            Measure(
                "target_accuracy",
                "float",
                "share",
                "higher",
                meaning="the share of episodes whose target was guessed right, and no other; "
                "null if none was guessed. A refitted learner's last guesses count",
            ),
            Measure("true_edges", "int", "edges", meaning="the SHD of the empty graph"),
            Measure("observational_samples", "int", "samples", meaning="all that the run saw"),
            Measure("interventional_samples", "int", "samples", meaning="all that the run saw"),
            Measure("total_samples", "int", "samples", meaning="the sum of both"),
            Measure(
                "varsortability",
                "float",
                "share of paths",
                meaning="how often the variance rises along a directed path, in all the run's "
                "rows together; null with categories",
            ),
            Measure(
                "r2_sortability",
                "float",
                "share of paths",
                meaning="the same for a variable's R² on all the others; also null if that is 1",
            ),
            Measure(
                "fitted_once",
                "bool",
                "share",
                warning=_FITTED_ONCE,
                meaning="whether the learner's only fit was at the end, so that a time is "
                "just the budget",
            ),
            Measure(
                "screened",
                "bool",
                "share",
                meaning="whether `oriented` screened its candidates; null for other learners",
            ),
            Measure(
                "stopped",
                "bool",
                "share",
                meaning="whether the stopping rule fired within the budget",
            ),
            Measure("samples_at_stop", "int", "transfer samples", meaning="when it fired"),
            Measure("shd_at_stop", "int", "pairs", meaning="the SHD when the stopping rule fired"),
            Measure(
                "right_at_stop",
                "bool",
                "share",
                meaning="whether the graph was right when the [stopping "
                "rule](graphs.md#knowing-when-to-stop) fired; null if it did not",
            ),
        ),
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
            "edges": {"source": "str", "target": "str", "true_edge": "bool", "belief": "float"},
            "stages": {
                "episode": "int",
                "source": "str",
                "target": "str",
                "true_edge": "bool",
                "belief": "float",
            },
        },
        meanings={
            "episode": "from 1",
            "shd": "the pairs that are joined wrongly; a reversed edge counts 1",
            "edge_belief": "the mean over the true edges",
            "certainty": "of the least certain belief, from 0.5 to 1; NaN for a learner that "
            "is refitted",
            "intervened": "the episode's target",
            "intervened_position": "the target's place in the true causal order, from 0",
            "source": "where the edge starts. Nodes are listed in the true causal order",
            "target": "where it ends",
            "true_edge": "whether the true graph has this edge",
            "belief": "in this edge: at the end in `edges`, and after 1%, 10% and all of "
            "the budget in `stages`",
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

    def describe(self, runs: Sequence[Values]) -> TaskDescription:
        """If all runs are fitted once, their times and curves say nothing, and the SHD leads."""
        description = with_variable_types(self.description, GRAPH_SCMS, runs)
        if any(ScheduleSettings.of(run).policy != "random" for run in runs):
            shown = ("shd", "samples_at_stop", "right_at_stop")
            description = replace(description, choices=_CHOICES, shown=shown)
        if _screens_only_larger_graphs(runs):
            measures = [
                replace(measure, warning=_PARTLY_SCREENED)
                if measure.name == "screened"
                else measure
                for measure in description.measures
            ]
            description = replace(description, measures=tuple(measures))
        if not all(map(_is_fitted_once, runs)):
            return description
        return replace(
            description,
            measures=tuple(replace(measure, warning=None) for measure in self.description.measures),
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
        if min(schedule.pretrain_samples, schedule.episode_length) < learner.min_rows:
            raise SettingError(
                f"{method} needs episode_length and pretrain_samples of {learner.min_rows} or more."
            )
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

    def is_vectorised(self, settings: Values) -> bool:
        return not issubclass(load_learner(settings), SequentialLearner)

    def preparation(self, settings: Values) -> str:
        scm_settings = GRAPH_SCMS.load(settings).settings_model.of(settings)
        return digest(settings["scm"], settings["method"], scm_settings.model_dump())

    def footprint(self, settings: Values, backend: Backend) -> int:
        schedule, learner = ScheduleSettings.of(settings), load_learner(settings).variant(settings)
        rows, size = schedule.rows_after(schedule.budget), schedule.variables
        memory = learner.footprint(settings, rows, size, backend)
        if not learner.updates:
            memory += Refitting.footprint(settings, rows, size, backend)
        value_bytes = 8 if "continuous" in GRAPH_SCMS.load(settings).variable_types else 2
        observations = value_bytes * (size + 1) * schedule.pretrain_samples
        return (
            memory
            + observations
            + 64 * schedule.budget
            + 12 * slice_values(settings)
            + 40 * size**2
        )

    def cost(self, settings: Values) -> Cost:
        schedule, learner = ScheduleSettings.of(settings), load_learner(settings).variant(settings)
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

    def gpu_cost(self, settings: Values) -> Cost | None:
        return self.cost(settings).on_gpu() if load_learner(settings).uses_gpu else None

    def run_group(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        shared = runs[0].settings
        scms = [GRAPH_SCMS.load(shared)(shared, run.replicate_id, run.contents) for run in runs]
        schedule = ScheduleSettings.of(shared)
        if ScaleSettings.of(shared).standardised:
            for scm in scms:
                scm.standardise(schedule.intervention_kind == "hard")
        checkpoint = Checkpoint(runs, context.backend.device)
        run_settings = [run.settings for run in runs]
        experiment = checkpoint.load() or Experiment(run_settings, scms, context.backend)
        while experiment.episodes < schedule.budget:
            checkpoint.save_if_due(experiment)
            experiment.advance(scms)
        results = map(_result, runs, scms, experiment.scorers, experiment.learner.diverged)
        seconds = checkpoint.earlier_seconds / len(runs)
        finished = [replace(result, seconds=seconds) for result in results]
        checkpoint.remove()
        return finished


def _is_fitted_once(settings: Values) -> bool:
    return not load_learner(settings).updates and len(refit_episodes(settings)) == 1


def _screens_only_larger_graphs(runs: Sequence[Values]) -> bool:
    flags = [(load_learner(run).is_screened(run), ScheduleSettings.of(run)) for run in runs]
    plain = [schedule.variables for flag, schedule in flags if flag is False]
    screened = [schedule.variables for flag, schedule in flags if flag]
    return bool(plain and screened) and max(plain) < min(screened)


def _result(run: RunInput, scm: BatchedGraphSCM, scorer: RunScorer, diverged: bool) -> RunResult:
    status = "diverged" if diverged else scorer.status
    measures: dict[str, Value] = {m.name: None for m in InterventionalTask.description.measures}
    if status != "diverged":
        measures |= scorer.learner_measures()
    measures |= scorer.problem_measures()
    measures["fitted_once"] = _is_fitted_once(run.settings)
    measures["screened"] = load_learner(run.settings).is_screened(run.settings)
    return RunResult(scm.id, status, measures, 0.0, {} if run.objective else scorer.tables())
