"""The race among a search's trials, on planted scores."""

import math

import pytest

from metatransfer.analysis.results.search_records import Constraint, Range, SearchRecord
from metatransfer.analysis.searches.selection import Selection, Trial, stage_replicates
from metatransfer.schema import Measure, TaskDescription

TASK = TaskDescription(
    (Measure("loss", "float", "", "lower"), Measure("gain", "float", "", "higher")), "loss"
)
RARELY_WRONG = {"wrong_share": Constraint(max=0.1, status="wrong")}


def search_of(trials, **changes):
    fields = {"replicates": 4, "repeats": 1, "objective": "loss", "sampler": "grid", "race": True}
    space = {"x": Range(low=0.0, high=1.0, log=False)}
    return SearchRecord(**fields | changes, trials=trials, space=space)


def race(trials, score, fields=lambda number, stage: {}, **changes):
    """Race trials that lie evenly on a range. Return the selection, and who ran in each round."""

    def result(number, stage):
        return Trial({"x": number / (trials - 1)}, score(number, stage), **fields(number, stage))

    scored, races, rounds = {number: result(number, 0) for number in range(trials)}, {}, []
    while True:
        selection = Selection(search_of(trials, **changes), TASK, scored, races)
        if not (pending := selection.outcome.pending):
            return selection, rounds
        assert not selection.outcome.winners and not races.keys() & pending
        rounds.append([number for number, _ in pending])
        races |= {key: result(*key) for key in pending}


def lucky_first(number, stage):
    """Trial 0 leads by luck alone, and trial 4 is truly the best."""
    return abs(number - 4) if stage else number / 100


def test_each_stage_keeps_the_better_half_and_a_lucky_leader_loses():
    selection, rounds = race(64, lucky_first)
    assert [len(field) for field in rounds] == [8, 4, 2]
    assert set(rounds[0]) > set(rounds[1]) > set(rounds[2])
    assert selection.ranking[0] == 0 and selection.winner == 4
    assert selection.final_score(4) == pytest.approx(0.04 / 15)


def test_the_finalists_are_spread_over_the_range():
    _, [finalists, *_] = race(64, lucky_first)
    assert finalists == [0, 19, 38, 4, 8, 12, 23, 27]


@pytest.mark.parametrize(("trials", "changes"), [(64, {"race": False}), (7, {})])
def test_without_a_race_the_best_trial_wins_at_once(trials, changes):
    selection, rounds = race(trials, lucky_first, **changes)
    assert (selection.winner, rounds) == (0, [])


@pytest.mark.parametrize(("later", "winner"), [(0.4, 0), (0.6, 5)])
def test_a_stage_weighs_as_much_as_its_scms(later, winner):
    """Trial 0 leads by 1 on four SCMs, and trails on eight more."""
    planted = {(0, 0): 0, (5, 0): 1, (0, 1): later, (5, 1): 0}
    selection, rounds = race(16, lambda *key: planted.get(key, 9))
    assert rounds == [[0, 5]] and selection.winner == winner


def test_a_measure_of_which_more_is_better_races_alike():
    selection, rounds = race(64, lambda *key: -lucky_first(*key), objective="gain")
    assert selection.winner == 4 and rounds == race(64, lucky_first)[1]


def test_trials_that_all_tie_do_not_race_and_name_no_best():
    selection, rounds = race(64, lambda *_: 1.0)
    assert rounds == [] and not selection.has_best


def test_a_finalist_with_a_failed_run_loses_to_a_slower_one():
    def score(number, stage):
        return math.inf if (number, stage) == (0, 1) else number

    def failure(number, stage):
        return {"failed": 1, "finished_score": 0.0} if (number, stage) == (0, 1) else {}

    selection, [finalists] = race(16, score, failure)
    assert finalists == [0, 1] and selection.winner == 1


def test_finalists_that_break_a_constraint_give_their_places_to_the_next():
    def shares(number, stage):
        return {"metrics": {"wrong_share": 0.5 if stage and number < 3 else 0.0}}

    selection, rounds = race(16, lambda number, _: number, shares, constraints=RARELY_WRONG)
    assert rounds == [[0, 1], [2, 3], [4], [3], [3]] and selection.winner == 3


@pytest.mark.parametrize(("share", "winner"), [(0.05, 0), (0.09, 1)])
def test_the_winner_is_a_standard_error_inside_its_bound(share, winner):
    """Over the race's 60 runs, the standard errors of these shares are 0.028 and 0.037."""

    def shares(number, stage):
        return {"metrics": {"wrong_share": 0.0 if number else share}}

    selection, _ = race(16, lambda number, _: number, shares, constraints=RARELY_WRONG)
    assert selection.winner == winner


def test_a_front_keeps_only_the_trials_that_stay_unbeaten():
    def gains(number, stage):
        return {"metrics": {"gain": ([1, 0, 5, 6], [1, 0, -5, 6])[stage][number % 4]}}

    selection, rounds = race(8, lambda number, _: number, gains, second_objective="gain")
    assert selection.outcome.winners == [0, 3] and rounds == [[0, 2, 3]]


@pytest.mark.parametrize(("between", "rival"), [(5, 15), (0.01, None)])
def test_a_far_optimum_is_a_rival_only_beyond_a_ridge(between, rival):
    scores = {0: 0, 15: 0.005, **dict.fromkeys(range(6, 10), between)}
    selection, _ = race(16, lambda number, _: scores.get(number, 5), race=False)
    assert (selection.winner, selection.rival) == (0, rival)


def test_no_two_stages_or_repeats_share_a_tuning_scm():
    search = search_of(64, repeats=3)
    parts = [stage_replicates(search, repeat, stage) for repeat in range(3) for stage in range(4)]
    assert [len(part) for part in parts] == [4, 8, 16, 32] * 3
    assert sorted(number for part in parts for number in part) == list(range(180))
