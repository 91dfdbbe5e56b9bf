"""The columns and words by which other tools, and people, say whether a run has finished."""

import re
from collections.abc import Collection

import pandas as pd

from metatransfer.errors import InputError
from metatransfer.names import as_list, canonical_name, list_in_words, quoted_list
from metatransfer.reading import Reading, Words
from metatransfer.schema import FAILED_STATUSES

UNFINISHED = "unfinished"
"""This is the outcome of a run that is still going, or was stopped before its end."""
NO_RESULT = (*FAILED_STATUSES, UNFINISHED)
_WORDS = {
    "converged": "converged",
    "wrong": "wrong",
    "censored": "censored",
    "done": "done ok success successful succeeded finished complete completed terminated",
    "diverged": "diverged",
    "failed": "failed fail failure error errored crashed crash killed oom out_of_memory",
    "timed_out": "timed_out timeout",
    UNFINISHED: "running pruned waiting pending paused scheduled queued preempted preempting "
    "cancelled canceled aborted interrupted incomplete unfinished in_progress not_done",
}
OUTCOME_OF = {word: outcome for outcome, words in _WORDS.items() for word in words.split()}
"""These are the words of Optuna, Ray Tune, MLflow, Weights & Biases and Slurm, and a few more."""
_OF_RUNS = ("finished", "crashed", "pruned", "running", "oom", "complete fail", "terminated error")
"""Each of these words, or pairs of words, is said of runs, and hardly of patients or payments."""
_MAY_BE_STATUS = re.compile(r".*status|((run|trial|job|info|attributes?)[\W_])?state")
_STATUS = re.compile(r"((run|trial|job|info|attributes?)[\W_])?status")
"""In a table of runs, such a column is a status whatever its words are."""
TRUE = ("1", "1.0", "true", "t", "yes", "y")
FALSE = ("0", "0.0", "false", "f", "no", "n")


def find_statuses(
    cells: pd.DataFrame, reading: Reading, of_runs: bool = True, data: Collection[str] = ()
) -> pd.DataFrame:
    """Return the words in each column that says how runs ended, spelt as in `OUTCOME_OF`.

    Args:
        of_runs: Whether the rows are known to be runs. If not, a status may be a patient's, and
            only words that are said of runs count.
        data: Columns that the user has given another role.
    """
    columns = {canonical_name(name): name for name in cells.columns if name not in data}
    given, found = _given_outcomes(reading), {}
    for key in filter(_MAY_BE_STATUS.fullmatch, columns):
        words = _spell(cells[columns[key]])
        # OK is also one of the United States.
        is_usual = _STATUS.fullmatch(key) or words[words != "ok"].isin(OUTCOME_OF).any()
        is_status = is_usual if of_runs else _are_of_runs(words)
        if words.notna().any() and (is_status or words.isin(given).any()):
            found[columns[key]] = words
    trials = cells[columns["trial_id"]] if "trial_id" in columns else None
    flags = [columns[key] for key in ("done", "finished", "completed") if key in columns]
    if not found and (of_runs or trials is not None):
        found = _read_flags(cells[flags], trials)
    for key in columns.keys() & {"error", "error_file"} if trials is not None else ():
        errors = _spell(cells[columns[key]]).replace(["none", *FALSE], None)
        if pd.to_numeric(errors.str.replace(",", "."), errors="coerce").isna().all():
            found[columns[key]] = errors.where(errors.isna(), "error")
    if given and not found:
        raise InputError("--finished and --unfinished need a column called 'status' or 'state'.")
    return pd.DataFrame(found, cells.index)


def _read_flags(cells: pd.DataFrame, trials: "pd.Series | None") -> dict[str, pd.Series]:
    """Return the first column that holds flags of finished runs, as words."""
    for name in cells.columns:
        flags = _spell(cells[name])
        is_done = flags.isin(TRUE)
        # Ray Tune flags only a trial's last row, and none if the trial's function just returns.
        if flags.dropna().isin(TRUE + FALSE).all() and is_done.any():
            is_done = is_done if trials is None else trials.isin(trials[is_done])
            return {name: is_done.map({True: "finished", False: "not_done"})}
    return {}


def read_outcomes(statuses: pd.DataFrame, reading: Reading) -> tuple[pd.Series, pd.Series]:
    """Return each row's outcome and the word for it, or ask about words that are not known."""
    outcomes, words = (pd.Series("done", statuses.index) for _ in range(2))
    for name, column in statuses.items():
        ends = {word for word in column.dropna().unique() if OUTCOME_OF.get(word) == "done"}
        known = OUTCOME_OF | ({} if ends else {"blank": "done"})
        if len(ends) > 1:  # Beside `finished`, it is not Ray Tune's word for the same.
            del known["terminated"]
        column = column.fillna("blank")
        meanings = column.map(known | _given_outcomes(reading))
        if unknown := list(column[meanings.isna()].unique()):
            raise InputError(
                f"The column '{name}' holds {quoted_list(unknown)}. Have such runs finished? Give "
                "--finished WORD to use them or --unfinished WORD to leave them out, for each word."
            )
        is_open = (outcomes == "done") & ((column != "blank") | (meanings != "done"))
        outcomes, words = outcomes.mask(is_open, meanings), words.mask(is_open, column)
    return outcomes, words


def count_left_out(words: pd.Series, runs: int) -> list[str]:
    """Return a sentence that counts the runs without a result by their `words`, or nothing."""
    counts = words.value_counts().items()
    parts = [f"{count:,} of {runs:,} {str(word)[:60].replace('_', ' ')}" for word, count in counts]
    listed = list_in_words(parts, 12, last=", ")
    return [f"Runs that gave no result are left out: {listed}."] if parts else []


def _are_of_runs(words: pd.Series) -> bool:
    """Tell whether most words are known, with one for a finished run and one of `_OF_RUNS`."""
    distinct = set(words.dropna())
    is_telling = any(set(each.split()) <= distinct for each in _OF_RUNS)
    has_end = any(OUTCOME_OF.get(word) == "done" for word in distinct)
    return is_telling and has_end and words.isin(OUTCOME_OF).mean() > 0.5


def _given_outcomes(reading: Reading) -> dict[str, str]:
    def spell(words: Words) -> set[str]:
        return set(_spell(pd.Series(as_list(words), dtype=object)).fillna("blank"))

    finished, unfinished = spell(reading.finished), spell(reading.unfinished)
    if both := finished & unfinished:
        raise InputError(f"{quoted_list(sorted(both))} cannot be both finished and unfinished.")
    return dict.fromkeys(finished, "done") | dict.fromkeys(unfinished, UNFINISHED)


def _spell(column: pd.Series) -> pd.Series:
    """Spell words alike: `Timed out` is `timed_out`, and `TrialState.FAIL` is `fail`."""
    text = column.astype("str")
    words = {w: canonical_name(w).removeprefix("trialstate.") for w in text.dropna().unique()}
    return text.map(words).replace(["", "na", "n/a", "nan", "null"], None).astype("str")
