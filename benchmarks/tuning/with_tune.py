"""This is all that a user writes for Ray Tune, who would give `num_samples` and no `run`."""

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
    asha = ASHAScheduler(max_t=20, grace_period=4)
    config = tune.TuneConfig("min", "loss", OptunaSearch(seed=seed), asha, -1, 2, reuse_actors=True)
    return tune.Tuner(trainable, param_space=space, tune_config=config, run_config=run).fit()
