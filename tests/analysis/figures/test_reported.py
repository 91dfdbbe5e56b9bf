"""Reported curves are drawn as they were reported, also from runs that have not finished."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from matplotlib.figure import Figure

import metatransfer
from metatransfer.analysis.cells import reported, tuning
from metatransfer.analysis.figures.kinds.surfaces import Trials
from metatransfer.analysis.results.running import SNAPSHOT, RunningRun
from metatransfer.analysis.tables.searches import search_tables
from metatransfer.errors import InputError
from tests.study.helpers import finished_cells, run

SOURCE = """
import metatransfer

class Fall(metatransfer.Task):
    class Settings(metatransfer.Settings):
        rate: float = 0.5
        is_ragged: bool = False
    measures = {"loss": "lower"}
    def run(self, random, device):
        rate, level = self.settings.rate, random.random()
        for step in range(1, 41 - self.settings.is_ragged * int(20 * level)):
            loss = (level + 1 + abs(rate - 0.3)) / step * (1e30 if rate == 2 and step > 5 else 1)
            self.report(step, loss=loss, flops=step * rate**8, **{"val/Top-1": -loss})
            if rate > 0.9 and rate != 2 and step == 3:
                raise ValueError
        return {"loss": loss}
"""


@pytest.fixture
def settings(tmp_path, without_child):
    (tmp_path / "fall.py").write_text(SOURCE)
    return {"task": f"{tmp_path}/fall.py:Fall"}


def draw(*arguments, **options):
    return metatransfer.plot(*arguments, ax=Figure().add_subplot(), **options)


def test_one_huge_loss_does_not_set_the_scale_of_the_medians(tmp_path, settings):
    source = tmp_path / "fall.py"
    source.write_text(SOURCE.replace("step > 5", "level > 0.5"))
    study = {"replicates": 5, "settings": settings, "sweep": {"rate": [-1.0, 2.0]}}
    panel = draw(run(study, tmp_path / "out").folder, "loss", "rate")
    assert max(np.nanmax(line.get_ydata(), initial=0) for line in panel.lines) > 1e28
    assert panel.get_ylim()[1] < 0.2


def test_the_curves_of_built_in_tasks_are_not_taken_for_reported_ones(tmp_path, settings):
    arms = [
        {"name": "own", "settings": settings},
        {"name": "adapting", "settings": {"task": "adaptation"}},
        {"name": "fitting", "settings": {"task": "identifiability"}},
    ]
    cells = finished_cells({"replicates": 2, "arms": arms}, folder := tmp_path / "out")
    assert reported.reported_names(cells) == ["loss", "flops", "val/Top-1"]
    assert [len(reported.reported_curves(cell, False)) for cell in cells] == [3, 0, 0]
    assert draw(folder, "train_gap", "step", where={"arm": "fitting"}).lines
    assert draw(folder, "loss", "step", where={"arm": "own"}).lines


def ends(panel, marker):
    lines = [line for line in panel.lines if line.get_marker() == marker and len(line.get_xdata())]
    return sorted(line.get_xdata()[-1] for line in lines)


def test_a_median_stops_with_the_shortest_run_and_no_bad_run_sets_the_scale(tmp_path, settings):
    out, sweep = tmp_path / "out", {"rate": [0.5, 1.0, 2.0]}
    run({"replicates": 3, "settings": settings | {"is_ragged": True}, "sweep": sweep}, out)
    rows = metatransfer.load(out, "curves").merge(metatransfer.load(out)[["run_id", "rate"]])
    wide = rows[rows["rate"] == 0.5].pivot(index="step", columns="run_id", values="loss")
    panel = draw(out, "loss", "step")
    [median] = (line for line in panel.lines if line.get_label() == "rate = 0.5")
    assert 20 < len(wide.dropna()) < len(wide)
    assert list(median.get_ydata()) == list(wide.dropna().median(axis=1))
    assert ends(panel, "None")[-1] == len(wide)
    assert ends(panel, "x") == [3, 3, 3] and 6 in ends(panel, "^")
    assert panel.get_yscale() == "log" and panel.get_ylim()[1] < 10
    panel = draw(out, "val/Top-1", where={"rate": 0.5})
    assert (panel.get_ylabel(), panel.get_yscale()) == ("val/Top-1", "linear")
    assert draw(out, "flops").get_ylim()[1] > 20 * 2**8
    assert draw(out, "loss").get_xlabel() == "rate"
    with pytest.raises(InputError, match="no axis for the curve val/Top-1 called 'rate'"):
        draw(out, "val/Top-1", "rate")


def test_a_first_run_is_drawn_thinned_with_its_updates_end_to_end(tmp_path, settings):
    out = tmp_path / "out"
    [cell] = finished_cells({"replicates": 1, "settings": settings}, out)
    for part in [*out.glob("runs/0*"), *out.glob("curves/0*")]:
        part.unlink()
    place = out / RunningRun(cell.record.cell_id, None, None, None, 0, "ab").place
    place.mkdir(parents=True)
    count = np.arange(30_000)
    columns = {"step": count % 10_000, "episodes_seen": count // 10_000, "loss": count + 1.0}
    pq.write_table(pa.table(columns), place / SNAPSHOT)
    x, y = draw(out).lines[-1].get_data()
    assert len(x) <= 100 and (x[0], x[-1]) == (0, 29_999) and list(y) == list(x + 1)
    x, y = draw(out, "loss", "episodes_seen").lines[-1].get_data()
    assert (list(x), list(y)) == ([0, 1, 2], [10_000, 20_000, 30_000])
    opening = metatransfer.report(out).read_text().partition('class="fold"')[0]
    assert "replicate 0: not finished yet" in opening


def test_a_stopped_trial_is_marked_counted_and_ranked_by_its_rungs(tmp_path, settings):
    search = {"trials": 20, "replicates": 1, "repeats": 1, "early_stop": True, "sampler": "random"}
    search["space"] = {"rate": {"low": 0, "high": 1}}
    out = tmp_path / "out"
    [cell] = finished_cells({"replicates": 1, "settings": settings, "search": search}, out)
    trials, stops = cell.trials, sorted(cell.trials["stopped_at_step"].dropna())
    panel = draw(out, "loss", by="trial")
    assert len(stops) > 5 and ends(panel, "o") == stops and ends(panel, "*") == [40]
    assert len(ends(panel, "x")) == trials["failed"].sum()
    [row] = search_tables([cell])[-1].rows
    assert row["stopped early"] == len(stops)
    assert row["share of steps saved"] == pytest.approx(sum(40 - s for s in stops) / (20 * 40))
    tips = Trials(cell).tips(np.zeros(20), np.zeros(20))
    assert sum("stopped early" in tip.text for tip in tips) == len(stops)
    curves = [
        [np.inf] * 9 if failed else [value for _, value in json.loads(text)]
        for failed, text in zip(trials["failed"], trials["rung_values"], strict=True)
    ]
    lost = [
        [np.sign(np.nan_to_num(a[: len(b)][-1]) - np.nan_to_num(b[: len(a)][-1])) for b in curves]
        for a in curves
    ]
    assert tuning._ranks(cell, trials) == pytest.approx(0.5 + np.mean(lost, axis=1) / 2)
