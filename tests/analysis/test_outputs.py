"""No table, figure or report replaces an input, or a file that is not ours."""

import shutil
from pathlib import Path

import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.analysis.report.plot import default_path, request_of, write_plot
from metatransfer.analysis.tables.summary import Summary
from metatransfer.paper import open_sources
from tests.analysis.test_failed_runs import TASK
from tests.study.helpers import run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("toy.py").write_text(TASK)
    Path("study.yaml").write_text("replicates: 2\nsettings: {task: 'toy.py:Toy'}\n")
    return run("study.yaml", "out").folder


def test_a_table_or_a_figure_replaces_no_input(folder):
    [part], [copy] = folder.glob("runs/0*"), folder.glob("inputs/*")
    Path("link.pdf").symlink_to(part)
    shutil.copy(copy, "data.csv")  # as a study's data are, wherever they lie
    for path in (folder / "manifest.json", part, *map(Path, ("study.yaml", "toy.py", "data.csv"))):
        before = path.read_bytes()
        with pytest.raises(InputError, match="would replace"):
            Summary(open_sources(folder), {}).write(path, "csv")
        assert path.read_bytes() == before
    with pytest.raises(InputError, match="would replace the input"):
        metatransfer.plot(folder, out="link.pdf")
    (folder / "table.csv").write_text("named by the user")
    metatransfer.summary(folder, out=folder / "table.csv")
    assert (folder / "table.csv").read_text().startswith("cell_id")


def test_a_figures_default_name_replaces_only_our_own_figure(folder):
    request = request_of(open_sources(folder))
    write_plot(request, 1, default_path(request))
    assert default_path(request) == Path("loss.pdf")
    Path("loss.pdf").write_bytes(b"%PDF-1.4 /Creator (Matplotlib)")
    with pytest.raises(InputError, match=r"loss\.pdf exists already"):
        default_path(request)


@pytest.mark.parametrize("name", ["index.html", "fits.json", "figures/own_toy-outcomes.png"])
def test_a_report_replaces_no_file_of_the_users(folder, name):
    path = folder / "report" / name
    path.parent.mkdir(parents=True)
    path.write_text("[1]")
    for _ in range(2):
        with pytest.raises(InputError, match="no report wrote it"):
            metatransfer.report(folder)
    assert path.read_text() == "[1]"
