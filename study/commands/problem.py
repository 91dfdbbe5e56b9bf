"""`problem` gives a stored run's data, true graph and beliefs."""

from dataclasses import replace

import pyarrow.compute as pc

from metatransfer.analysis.results.folder import Location
from metatransfer.errors import InputError
from metatransfer.study.commands.stored_code import NamedCode, StoredCode, as_names
from metatransfer.study.config.resolve import task_of
from metatransfer.study.storage.stored_run import find_run, split_by_run
from metatransfer.tasks.core.data_files import copy_files
from metatransfer.tasks.core.graph_data import Problem
from metatransfer.tasks.graphs.base import GraphTask


def problem(folder: Location, run_id: str, code: NamedCode = ()) -> Problem:
    """Return the `data`, `truth` and `beliefs` of a run of a graph task, in one order of columns.

    The data are drawn again, and no learner is called. A unique prefix of its id names a run.

    Args:
        code: Your own SCM, if the run used one that you have not run on this machine.

    Examples:
        >>> settings = {"task": "observational", "method": "sort_regress", "variables": 4}
        >>> study = {"replicates": 1, "settings": settings | {"samples": 50}}
        >>> _ = metatransfer.run(study, "results/graphs", report=False, progress=False)
        >>> run_id = metatransfer.load("results/graphs")["run_id"][0]
        >>> problem = metatransfer.problem("results/graphs", run_id)
        >>> problem.data.values.shape, problem.truth.shape, problem.beliefs.probability.shape
        ((50, 4), (4, 4), (4, 4))
    """
    run = find_run(folder, run_id)
    settings = run.settings
    task = None if settings["task"] in run.cell.code else task_of(settings)
    if not isinstance(task, GraphTask):
        raise InputError(
            f"This is a run of the task {settings['task']}. Only the tasks graph and observational "
            "have a table of data and a true graph."
        )
    if (scm := str(settings["scm"])) in run.cell.code:
        stored = StoredCode(run, scm, run.cell.code[scm], as_names(code))
        if not (stored.install_marked() or stored.install_named()) or stored.is_edited:
            raise stored.ask_for("as it was then")
    run_id, tables = run.row["run_id"], {}
    for name in run.results.manifest.tables.keys() & task.problem_tables:
        rows = run.results.arrow(name, where=pc.field("run_id") == run_id)
        tables[name] = split_by_run(rows).get(run_id, {})
    run_input = run.run_input(settings)
    copies = copy_files(settings | {"method": None}, run_input.contents)
    row = {"scm_id": None, "status": "failed", **run.row}
    return task.problem(replace(run_input, settings=settings | copies), row, tables)
