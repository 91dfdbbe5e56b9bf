"""The names by which tools and people mark seeds, runs, settings and metrics in a table of runs."""

import re
from collections.abc import Iterable

from metatransfer.schema import Better

_OF_SETTINGS = re.compile(r"(params?|config|hparams?) (?=.)")
"""Optuna, MLflow and Ray Tune put one of these words before a setting's name."""
_NO_SETTING = re.compile(r"(metrics|values|summary|tags|(user|system) attrs) ")
RUN_NAMES = (
    *("run id", "run uuid", "trial id", "run", "run name", "tags mlflow run name", "trial name"),
    *("trial", "curve", "logdir"),
)
OTHER_NAMES = ("id", "name", "model", "model name", "experiment")
"""These columns may name a run, or else something that many runs share."""
SEED = "seed replicate rep repeat fold"
STEPS = "step epoch iter iteration timestep checkpoint ckpt"
PROGRESS = f"{STEPS} token example sample flop compute"
TUNED = (
    "lr learning wd decay momentum dropout batch warmup alpha beta gamma lambda eps epsilon "
    "temperature clip width depth layer head"
)
_BOOKKEEPING = (
    "id uuid index unnamed date datetime time timestamp created updated user host hostname pid ip "
    "note comment path dir url commit source restore"
)
_LOWER = (
    "loss error err perplexity ppl bpb bpc nll entropy mse rmse mae wer cer fid shd sid regret "
    "time runtime duration elapsed latency second minute hour cost memory"
)
_HIGHER = (
    "acc accuracy f1 auc auroc precision recall score reward return bleu rouge r2 top1 top5 "
    "success correct throughput"
)
_OTHER_METRICS = "best final mean std norm val test eval converged diverged solved failed stopped"


def words_of(name: str) -> str:
    """Return a column's name as words in lower case: `config/batchSize` is `config batch size`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def has_word(name: str, words: str) -> bool:
    """Tell whether a column's name has one of the `words`, also in the plural or with a number."""
    return bool(re.search(rf"\b({words.replace(' ', '|')})(s|\d*)\b", words_of(name)))


def is_seed(name: str) -> bool:
    return has_word(name, SEED) or words_of(name).endswith("random state")


def is_marked_as_setting(name: str) -> bool:
    return bool(_OF_SETTINGS.match(words_of(name)))


def may_be_setting(name: str, holds_numbers: bool) -> bool:
    """Tell whether a column's name leaves open that it is a setting."""
    if is_seed(name) or words_of(name) in RUN_NAMES or _NO_SETTING.match(words_of(name)):
        return False
    is_metric = holds_numbers and has_word(name, f"{_LOWER} {_HIGHER} {_OTHER_METRICS}")
    return is_marked_as_setting(name) or not (is_metric or has_word(name, _BOOKKEEPING))


def direction_of(measure: str) -> Better:
    """Return which way a measure is better, if its name tells."""
    is_lower, is_higher = has_word(measure, _LOWER), has_word(measure, _HIGHER)
    is_lower |= not is_higher and has_word(measure, f"{PROGRESS} episode")
    if is_lower == is_higher or has_word(measure, "neg negative per"):
        return None
    return "lower" if is_lower else "higher"


def columns_named(columns: Iterable[str], names: Iterable[str]) -> list[str]:
    """Return the columns whose words are one of `names`, in the order of `names`."""
    by_words = {words_of(column): column for column in columns}
    return [by_words[name] for name in names if name in by_words]
