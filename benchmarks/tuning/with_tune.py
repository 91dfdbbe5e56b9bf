"""This is all that a user writes for Ray Tune, but for the stop at a number of steps in `run`."""

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.tuning.training import train


def search(seed, run):
    def trainable(config):
        train(**config, seed=seed, report=lambda step, **values: tune.report(values))

    space = {
        "lr": tune.loguniform(1e-4, 1),
        "batch": tune.lograndint(16, 257),
        "decay": tune.loguniform(1e-4, 1),
    }
    config = tune.TuneConfig(
        metric="loss",
        mode="min",
        search_alg=OptunaSearch(seed=seed),
        scheduler=ASHAScheduler(max_t=20, grace_period=4),
        num_samples=-1,
        reuse_actors=True,
    )
    return tune.Tuner(trainable, param_space=space, tune_config=config, run_config=run).fit()
