import re

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image
from typer.testing import CliRunner

import metatransfer
from metatransfer import InputError, plot
from metatransfer.analysis.figures import fonts
from metatransfer.study.cli.app import app
from tests.study.helpers import SPACE, run, small, table

pytestmark = pytest.mark.filterwarnings("error")
ARMS = [
    {"name": "short", "settings": {"episode_length": 10, "inner_lr": 1}},
    {"name": "long", "settings": {"episode_length": 30, "inner_lr": 1}},
    {"name": "tuned", "search": {"trials": 6, "replicates": 2, "repeats": 2, "space": SPACE}},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    study = small(replicates=9, arms=ARMS, sweep={"categories": [4, 9, 16]})
    return run(study, tmp_path_factory.mktemp("plots")).folder


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def series(panel):
    return {line.get_label(): line for line in panel.lines}


def test_the_points_are_the_stored_medians_and_the_line_is_the_law(folder):
    panel = plot(folder, where={"arm": ["short", "long"]})
    runs = table(folder, "runs")
    times = runs["samples_to_converge"].astype(float).fillna(np.inf)
    medians = times.groupby([runs["arm"], runs["categories"]]).median()
    for arm in ("short", "long"):
        np.testing.assert_array_equal(series(panel)[arm].get_xydata(), medians[arm].reset_index())
    assert panel.get_xlabel() == "categories" and "transfer samples" in panel.get_ylabel()
    laws = [line for line in panel.lines if len(line.get_xdata()) > 20]
    for exponent, law in zip(metatransfer.fit(folder)["exponent"][:2], laws, strict=True):
        steps = np.diff(np.log(law.get_xydata()), axis=0)
        np.testing.assert_allclose(steps[:, 1] / steps[:, 0], exponent)


def test_a_law_of_another_measure_passes_through_its_means(folder):
    panel = plot(folder, "Evidence per sample", "categories", where={"arm": "short"})
    runs = table(folder, "runs").query("arm == 'short'")
    means = runs.groupby("categories")["evidence_per_sample"].mean().reset_index()
    np.testing.assert_allclose(series(panel)["short"].get_xydata(), means)
    assert panel.get_ylabel().replace("\n", " ") == "mean evidence per sample (nats)"


def test_curves_of_unequal_episodes_run_over_samples(folder):
    panel = plot(folder, "belief", where={"categories": 4})
    assert panel.get_xlabel() == "transfer samples"
    traces = table(folder, "traces").merge(table(folder, "runs").query("categories == 4"))
    traces["samples"] = traces["episode"] * traces["episode_length"]
    assert traces.query("arm == 'tuned'")["episode_length"].nunique() == 2
    for arm, rows in traces.groupby("arm"):
        beliefs = rows.pivot(index="samples", columns="run_id", values="belief")
        medians = beliefs.ffill(limit_area="inside").quantile(0.5, axis=1, interpolation="lower")
        x, y = series(panel)[arm].get_data()
        assert len(x) >= 100 and x[0] == rows["episode_length"].max()
        np.testing.assert_array_equal(y, medians[x])
    assert plot(folder, "belief", where={"arm": "long"}).get_xlabel() == "episode"
    assert plot(folder, "belief", "episode", where={"categories": 4}).get_xlabel() == "episode"


def test_a_surface_has_every_trial(folder):
    where = {"arm": "TUNED", "categories": "9"}
    trials = table(folder, "trials").query("categories == 9")
    surface = plot(folder, "episode_length", "inner_lr", where=where)
    dots = surface.collections[-1].get_offsets()
    np.testing.assert_allclose(dots, trials[["inner_lr", "episode_length"]].to_numpy(float))
    scores = plot(folder, "score", "inner_lr", where=where).lines[0].get_ydata()
    np.testing.assert_allclose(scores, np.exp(trials["score"]))


def test_an_arm_looks_the_same_in_every_figure_and_differs_in_grey(folder):
    def look(line):
        return line.get_color(), line.get_marker()

    looks = {arm["name"]: look(series(plot(folder))[arm["name"]]) for arm in ARMS}
    tuned = looks["tuned"]
    assert all(len(set(part)) == 3 for part in zip(*looks.values(), strict=True))
    for y in ("belief", "converged", "wrong_share", "best_inner_lr", "seconds"):
        lines = series(plot(folder, y, where={"arm": "tuned"}))
        assert {look(lines[name]) for name in lines if "tuned" in name or "=" in name} == {tuned}
    by_size = series(plot(folder, "converged", by="categories", where={"arm": "long"}))
    assert len({str(by_size[f"categories = {size}"].get_color()) for size in (4, 9, 16)}) == 3


def test_it_draws_into_the_users_own_axes(folder):
    panel = Figure().add_subplot()
    assert plot(folder, x="arm", where={"categories": 4}, ax=panel) is panel
    assert [label.get_text() for label in panel.get_xticklabels()] == ["short", "long", "tuned"]
    assert pyplot.get_fignums() == []


def test_a_legend_keeps_the_users_error_bars(folder):
    panel = Figure().add_subplot()
    panel.errorbar([4], [100], yerr=[10], label="published")
    plot(folder, ax=panel)
    assert {"published", "short"} <= {text.get_text() for text in panel.get_legend().get_texts()}


@pytest.mark.parametrize(("columns", "points"), [(1, 234), (2, 486)])
def test_a_file_has_the_width_of_a_column_and_8_point_truetype(folder, tmp_path, columns, points):
    figure = plot(folder, columns=columns).figure
    figure.savefig(tmp_path / "saved.pdf")
    texts = [text for text in figure.findobj(Text) if text.get_text() and text.get_visible()]
    assert {text.get_fontsize() for text in texts} == {8}
    boxes = [figure.axes[0].get_legend().get_window_extent(), figure.axes[0].get_tightbbox()]
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 + 1 for box in boxes)
    for name in ("a.pdf", "a.svg", "new/a.PNG"):
        command = ["plot", str(folder), "--columns", str(columns), "--out", str(tmp_path / name)]
        assert CliRunner().invoke(app, command).exit_code == 0
    for name in ("saved.pdf", "a.pdf"):
        pdf = (tmp_path / name).read_bytes()
        assert f"/MediaBox [ 0 0 {points} ".encode() in pdf
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert f'width="{points}pt"' in (tmp_path / "a.svg").read_text()
    with Image.open(tmp_path / "new/a.PNG") as image:
        assert image.width == 300 * points / 72


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("beleif", "no measure or curve 'beleif'.*belief"),
        ("belief categories", "choices are episode, samples"),
        ("seconds size", "no setting 'size'.*arm, categories"),
        ("--by size", "no setting 'size'"),
        ("--where categories=5", "choices are 4, 9, 16"),
        ("--where categories", "KEY=VALUE"),
        ("episode_length inner_lr", "of one cell, and 3 are chosen"),
        ("best_inner_lr --where arm=long", "no measure or curve"),
        ("both_rejected", "None of these cells has a value"),
        ("--columns 3", "1 or 2 columns"),
        ("--out figure.jpg", r"must end in \.pdf"),
    ],
)
def test_a_bad_request_is_explained(folder, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["plot", str(folder), *arguments.split()])
    assert result.exit_code == 2 and re.search(message, result.output)
    assert list(tmp_path.iterdir()) == []


def test_a_refused_plot_leaves_no_window(folder):
    with pytest.raises(InputError):
        plot(folder, "nothing")
    assert pyplot.get_fignums() == []


@pytest.fixture
def chinese(tmp_path, monkeypatch):
    """A study with an arm in Chinese, on a machine with only the fonts in `tmp_path`."""
    monkeypatch.setattr(fonts, "_installed", lambda: list(map(str, tmp_path.glob("*.ttf"))))
    arms = [{"name": "快速", "settings": {"inner_lr": 1}}, {"name": "plain"}]
    fonts._family_with.cache_clear()
    yield run(small(arms=arms, sweep={}, settings={"episodes": 60}), tmp_path / "out").folder
    fonts._family_with.cache_clear()


def test_a_name_that_no_font_has_gets_one_note(chinese, tmp_path):
    with pytest.warns(UserWarning, match="No installed font") as caught:
        panel = plot(chinese, out=tmp_path / "a.pdf")
    assert len(caught) == 1 and panel.get_yticklabels()[0].get_text() == "[5FEB][901F]"
    page = metatransfer.report(chinese).read_text()
    assert page.count("No installed font") == 1 and ">快速</text>" in page


def test_a_name_is_drawn_in_an_installed_font_that_has_it(chinese, tmp_path):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, 800), (800, 800)):
        pen.lineTo(corner)
    pen.closePath()
    font = FontBuilder(1000, isTTF=True)
    font.setupGlyphOrder([".notdef", "a", "b"])
    font.setupCharacterMap({ord("快"): "a", ord("速"): "b"})
    font.setupGlyf(dict.fromkeys([".notdef", "a", "b"], pen.glyph()))
    font.setupHorizontalMetrics(dict.fromkeys([".notdef", "a", "b"], (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Wedges", "styleName": "Regular", "psName": "Wedges"})
    font.setupOS2()
    font.setupPost()
    font.save(tmp_path / "wedges.ttf")
    plot(chinese, out=tmp_path / "a.pdf")
    assert b"+Wedges" in (tmp_path / "a.pdf").read_bytes()
    assert "No installed font" not in metatransfer.report(chinese).read_text()
