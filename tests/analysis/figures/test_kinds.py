"""A new kind of figure needs only its functions and its place in the list."""

from matplotlib.figure import Figure

import metatransfer
from metatransfer.analysis.figures.kind import RUNS, FigureKind, ReportFigure
from metatransfer.analysis.report import plot, sections
from tests.study.helpers import run, small


def draw_counts(data):
    counts = [cell.finished for cell in data.cells]
    figure = Figure().add_subplot().bar(range(2), counts)[0].figure
    yield ReportFigure("counts", "Runs in each cell", f"There are {sum(counts)} in all.", figure)


def plot_counts(request, panel):
    panel.set_title(f"{request.y} of {len(request.cells)} cells")
    return True


def test_the_report_and_plot_both_draw_a_listed_kind(tmp_path, monkeypatch):
    for module in (sections, plot):
        monkeypatch.setattr(module, "KINDS", [FigureKind(RUNS, draw_counts, plot_counts)])
    study = small(settings={"episodes": 20, "trace_every": 0})
    page = run(study, tmp_path, report=True).report.read_text()
    assert "Runs in each cell" in page and "There are 8 in all." in page
    files = {path.name for path in (tmp_path / "report/figures").iterdir()}
    assert files == {"direction-counts.pdf", "direction-counts.png"}
    panel = metatransfer.plot(tmp_path, "counts", ax=Figure().add_subplot())
    assert panel.get_title() == "counts of 2 cells"
