"""A winner on the edge of its range is starred only if a wider range could do better."""

import json
from dataclasses import replace

import numpy as np

from tests.study.helpers import finished_cells, small


def with_scores(cell, scores):
    """The cell as if its trials had tried these episode lengths, with these geometric means."""
    params = [json.dumps({"episode_length": length}) for length in scores]
    trials = cell.trials.assign(params=params, score=np.log(list(scores.values())))
    return replace(cell, trials=trials)


def searched(folder, high, **settings):
    search = {"trials": 4, "replicates": 2}
    search["space"] = {"episode_length": {"low": 2, "high": high, "log": True}}
    study = small(replicates=8, sweep={}, search=search, settings={"categories": 5, **settings})
    return finished_cells(study, folder)[0]


def test_a_plateau_is_no_edge(tmp_path):
    cell = searched(tmp_path, 100, episodes=60)
    assert with_scores(cell, {2: 900, 20: 600, 50: 450, 100: 400}).edges == ["episode_length"]
    assert with_scores(cell, {2: 900, 20: 600, 90: 401, 100: 400}).edges == ["episode_length"]
    assert with_scores(cell, {2: 900, 20: 600, 50: 403, 100: 400}).edges == []


def test_an_episode_that_outlasts_most_decisions_is_long_enough(tmp_path):
    for high, edges in ((20, ["episode_length"]), (3000, [])):
        cell = searched(tmp_path / str(high), high, method="certified", episodes=50, inner_lr=0.4)
        assert with_scores(cell, {2: 900, 4: 600, 8: 500, high: 400}).edges == edges
