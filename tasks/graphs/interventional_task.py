"""The task `graph` shows a learner interventions on single nodes, and scores its beliefs."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from metatransfer.errors import InputError, InputWarning, SettingError
from metatransfer.schema import (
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
from metatransfer.tasks.graphs.certified_scoring import TIMES
from metatransfer.tasks.graphs.experiment import Experiment, draw_data, slice_values
from metatransfer.tasks.graphs.interventional_description import DESCRIPTION, fit_description
from metatransfer.tasks.graphs.learners.certified.learner import Certified
from metatransfer.tasks.graphs.learners.choice import (
    choose_learner,
    is_tested,
    load_learner,
    load_variant,
)
from metatransfer.tasks.graphs.learners.refitting import (
    RefitSettings,
    Refitting,
    is_fitted_once,
    refitting_cost,
)
from metatransfer.tasks.graphs.learners.schedule import (
    FIXED_POLICIES,
    CertifiedDesignSettings,
    CertifySettings,
    ControlSettings,
    ScheduleSettings,
    max_states,
)
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM, ScaleSettings
from metatransfer.tasks.graphs.scoring import RunScorer

_DEFAULT_METHOD, _DEFAULT_CONTINUOUS_METHOD = "oriented", "order_search"


class InterventionalTask(base.GraphTask):
    """Learn a causal graph over many variables from interventions.

    The learner first sees observational samples, and then episodes that each intervene on one
    variable. A run measures how many samples it takes until the learnt graph stays the true one
    or, under `method: certified`, until 90% of the true edges have a certified direction.
    """

    choices = (GRAPH_SCMS, GRAPH_LEARNERS)
    per_run = frozenset({"inner_lr", "threshold", "hold", "trace_every"})
    problem_tables = ("edges", "choices", "traces")
    scored_columns = ("belief", "belief")
    description = DESCRIPTION

    def compose(self, settings: Values) -> Composition:
        scm = GRAPH_SCMS.load(settings)
        is_categorical = scm.variable_types == ("categorical",)
        default = _DEFAULT_METHOD if is_categorical else _DEFAULT_CONTINUOUS_METHOD
        method = choose_learner(settings, default, scm.variable_types, "episodes")
        chosen = {"scm": GRAPH_SCMS.choose(settings), "method": method}
        learner = load_learner(chosen)
        models = *scm.sampling_models, scm.settings_model, learner.settings_model
        if learner.certifies:
            return Composition(chosen, [CertifiedDesignSettings, *models, ControlSettings])
        refitting = [] if learner.updates else [RefitSettings]
        controls = [ControlSettings] if CertifySettings.of(settings).certify else []
        return Composition(
            chosen, [ScheduleSettings, CertifySettings, *controls, *models, *refitting]
        )

    def describe_builtin(self, runs: Sequence[Values]) -> TaskDescription:
        return fit_description(super().describe_builtin(runs), runs)

    def check(self, settings: Values) -> None:
        schedule, learner = ScheduleSettings.of(settings), load_learner(settings)
        method = f"method: {settings['method']}"
        if schedule.hold > schedule.budget and not learner.certifies:
            raise SettingError(
                f"hold ({schedule.hold}) is above episodes ({schedule.budget}), so no run could "
                "converge. Unless it is set, episodes is samples_per_variable × variables / "
                "episode_length."
            )
        has_no_controls = not ControlSettings.of(settings).controls_per_sample
        if is_tested(settings) and has_no_controls and schedule.intervention_kind == "soft":
            raise SettingError(
                "A soft intervention shows only beside controls. Raise controls_per_sample."
            )
        if learner.needs_targets and schedule.targets != "known":
            raise SettingError(f"{method} must be told the targets. Set targets: known.")
        if GRAPH_SCMS.load(settings).redraw_every(settings) and not learner.reobserves:
            raise SettingError(f"{method} needs mechanisms that stay. Leave redraw_every out.")
        if schedule.policy == "open" and not is_tested(settings):
            raise SettingError("policy: open follows the certified test. Set certify: true.")
        if schedule.policy in (*FIXED_POLICIES, "open"):
            return
        if schedule.policy == "ait" and not learner.simulates:
            raise SettingError(f"{method} has no model to sample from, which policy: ait needs.")
        if schedule.policy == "learner" and not learner.proposes:
            raise SettingError(f"{method} has no propose_target, which policy: learner needs.")
        if schedule.policy == "learner" and schedule.targets != "known":
            raise SettingError(
                "policy: learner needs targets: known, since a learner knows what it has chosen."
            )
        if is_fitted_once(settings):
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
        if is_tested(settings) and not learner.certifies:
            memory += Certified.footprint(settings, rows, size, backend)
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
        if is_tested(settings) and not learner.certifies:
            learning += Certified.cost(settings, rows, size)
        sampling_seconds = (3e-8 + 2e-9 * max_states(settings)) * rows * size
        scoring_seconds = schedule.budget * (4e-4 + 4e-7 * size * min(size, 64))
        trace_rows = schedule.budget // schedule.trace_every if schedule.trace_every else 0
        return Cost(
            seconds=learning.seconds + sampling_seconds + scoring_seconds,
            memory=self.footprint(settings, Backend.on("cpu")),
            disk=300 + 18 * trace_rows + 30 * size * min(size, 100),
            overhead=learning.overhead,
        )

    def is_vectorised(self, settings: Values) -> bool:
        return super().is_vectorised(settings) and not load_learner(settings).certifies

    def run_group(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        if len(runs) > 1 and load_learner(runs[0].settings).certifies:  # Each may end early.
            return [result for run in runs for result in self.run_group([run], context)]
        schedule, scms = ScheduleSettings.of(runs[0].settings), list(map(_make_scm, runs))
        checkpoint = Checkpoint([run.id for run in runs], context.backend.device)
        run_settings = [run.settings for run in runs]
        experiment = checkpoint.load() or Experiment(run_settings, scms, context.backend)
        scorer = experiment.scorers[0]
        ends_at_stop = runs[0].settings.get("run_until") == "certified"
        while experiment.episodes < schedule.budget:
            checkpoint.save_if_due(experiment)
            experiment.advance(scms)
            may_end = _ends_early(runs[0]) or (ends_at_stop and scorer.has_stopped)
            if may_end and scorer.statements and scorer.statements.episodes_to_certify():
                break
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
        learner = load_learner(run.settings)
        if _ends_early(run) and scorer.statements:
            times = scorer.statements.time_measures()
            return RunResult(scm.id, status, self.pick_measures(times), 0.0)
        measures = {} if status == "diverged" else scorer.learner_measures()
        measures |= scorer.problem_measures()
        measures["fitted_once"] = is_fitted_once(run.settings)
        measures["screened"] = learner.is_screened(run.settings)
        measures["guaranteed"] = learner.certifies or None
        if run.objective and not run.own_measures:
            return RunResult(scm.id, status, self.pick_measures(measures), 0.0)
        information = scm.edge_information()
        if scm.edges.any():
            measures["edge_information"] = float(np.median(information[scm.edges]))
        tables = scorer.tables(information)
        return RunResult(scm.id, status, self.pick_measures(measures), 0.0, tables)

    def draw_again(self, run: RunInput, tables: Tables, with_data: bool) -> base.Drawn:
        scm = _make_scm(run, is_sampled=with_data)
        names = tuple(scm.nodes[index].name for index in scm.columns.argsort())
        settings = run.settings
        data = draw_data(settings, scm, _read_choices(settings, scm, tables)) if with_data else None
        return base.Drawn(scm.id, names, scm.edges, data)


def _ends_early(run: RunInput) -> bool:
    """Tell whether only a run's time to certify will be read, so that it can end with that."""
    return run.objective in TIMES and not run.own_measures and load_learner(run.settings).certifies


def _make_scm(run: RunInput, is_sampled: bool = True) -> BatchedGraphSCM:
    scm = GRAPH_SCMS.load(run.settings)(run.settings, run.replicate_id, run.contents)
    if is_sampled and ScaleSettings.of(run.settings).standardised:
        scm.standardise(ScheduleSettings.of(run.settings).intervention_kind == "hard")
    return scm


def _read_choices(settings: Values, scm: BatchedGraphSCM, tables: Tables) -> Ints | None:
    """Return the column of each episode's target from a run's rows, or None if none is needed."""
    schedule = ScheduleSettings.of(settings)
    columns = {node.name: node.column for node in scm.nodes}
    for table in ("choices", "traces"):
        names = tables.get(table, {}).get("intervened", ())
        if len(names) == schedule.budget or (len(names) and table == "choices"):
            return np.array([columns[name] for name in names])
    if schedule.policy in FIXED_POLICIES:
        return None
    unknown = f"Under policy: {schedule.policy} the targets depend on the learner, and"
    if len(tables.get("edges", {}).get("source", ())):
        raise InputError(
            f"{unknown} the version that made this run stored them only with trace_every: 1. Run "
            "the study into a new folder."
        )
    message = f"{unknown} this run left no rows. So the data hold only the observational ones."
    warnings.warn(message, InputWarning, stacklevel=6)
    return np.empty(0, int)
