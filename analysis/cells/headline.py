"""Which measure a task's tables, figures and laws lead with, and why."""

from collections.abc import Sequence
from dataclasses import replace

from metatransfer.analysis.results.manifest import measure_column
from metatransfer.analysis.results.reader import Results
from metatransfer.names import list_in_words
from metatransfer.schema import Lead, TaskDescription


def task_as_shown(name: str, studies: Sequence[Results]) -> TaskDescription:
    """Describe a task for folders that are shown together, with their headline as its objective.

    The headline is what the study asked to tune, or else the task's `lead`, or else its objective.
    The result's `lead` is None in the last case, and otherwise gives the reason.
    """
    studies = [results for results in studies if name in results.manifest.tasks]
    tasks = [results.manifest.tasks[name] for results in studies]
    measures = {measure.name: measure for task in tasks for measure in task.measures}
    task = replace(tasks[0], measures=tuple(measures.values()))
    cells = [cell for results in studies for cell in results.manifest.cells if cell.task == name]
    searches = [cell.search for cell in cells if cell.search]
    tuned = list(dict.fromkeys(measure_column(task, search.objective) for search in searches))
    is_named = any(search.names_objective for search in searches) or any(
        task.reported_as(measure) != task.objective for measure in tuned
    )
    lead = _tuned_lead(task, tuned) if is_named else _declared_lead(task, tuned, studies)
    is_known = lead and all(lead.measure in (m.name for m in each.measures) for each in tasks)
    if not (lead and is_known) or any(lead.measure in cell.lacks for cell in cells):
        return replace(task, lead=None)
    shown = tuple(dict.fromkeys([*tuned, task.headline.name, *task.shown]))
    laws = (task.headline.name, *task.laws) if is_named else task.laws
    return replace(task, objective=lead.measure, lead=lead, shown=shown, laws=laws)


def _tuned_lead(task: TaskDescription, tuned: Sequence[str]) -> Lead | None:
    """Lead with what was tuned. Of several measures, take the task's objective or the first."""
    reported = list(dict.fromkeys(map(task.reported_as, tuned)))
    if reported == [task.objective]:
        return None
    measure = task.headline.name if task.objective in reported else reported[0]
    reason = f"The searches were tuned on {list_in_words(tuned)}."
    if len(reported) > 1:
        reason += f" All are compared in {measure}, which favours those that were tuned for it."
    return Lead(measure, reason)


def _declared_lead(
    task: TaskDescription, tuned: Sequence[str], studies: Sequence[Results]
) -> Lead | None:
    lead = task.lead
    if not lead or (lead.flag and not any((s.column(lead.flag) > 0).any() for s in studies)):
        return None
    tuning = f" The searches were tuned on {list_in_words(tuned)}." if tuned else ""
    return replace(lead, reason=lead.reason + tuning)
