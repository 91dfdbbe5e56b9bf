"""What a report says of the code that computed its folder."""

import html
import json
import re
import shutil

import pytest

import metatransfer
from metatransfer.analysis.results.migrations import UPGRADE_STEPS
from tests.study.helpers import run, small

pytestmark = pytest.mark.usefixtures("blank_figures")
NEW = {"metatransfer": "0.2.0", "sources": "aaa", "numpy": "2.1"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    study = small(settings={"episodes": 20, "trace_every": 0})
    return run(study, tmp_path_factory.mktemp("study")).folder


@pytest.fixture
def page_with(folder, tmp_path):
    """The text of the first screen and of the whole page, after a change to the manifest."""

    def texts(change):
        copy = shutil.copytree(folder, tmp_path / "copy")
        manifest = json.loads((copy / "manifest.json").read_bytes())
        change(manifest)
        (copy / "manifest.json").write_text(json.dumps(manifest))
        page = metatransfer.report(copy).read_text()
        parts = page[: page.index('<details class="fold">')], page
        return [html.unescape(re.sub("<[^>]*>", "", part)) for part in parts]

    return texts


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"metatransfer": "0.1.0", "numpy": "2.1"}, "0.1.0"),
        (NEW | {"sources": "bbb"}, "0.2.0 (sources bbb)"),
    ],
)
def test_several_versions_are_named_on_the_first_screen(page_with, other, named):
    opening, page = page_with(lambda manifest: manifest.update(versions=[other, NEW]))
    assert (
        f"2 versions of metatransfer computed these results: {named} and 0.2.0 (sources aaa). "
        "Each cell still holds one revision of its components."
    ) in opening
    assert f"metatransfer {named}, numpy 2.1" in page


def test_another_library_is_listed_but_is_no_warning(page_with):
    _, page = page_with(lambda manifest: manifest.update(versions=[NEW, NEW | {"numpy": "2.2"}]))
    assert "metatransfer 0.2.0 (sources aaa), numpy 2.2" in page
    for text in ("versions of metatransfer", "has been removed", "computed again"):
        assert text not in page


@pytest.mark.parametrize("word", UPGRADE_STEPS)
def test_a_cell_whose_code_is_gone_is_named_with_its_upgrade_step(page_with, word):
    def remove(manifest):
        manifest["cells"][1]["removed"] = word
        manifest["tables"]["runs"]["node_losses"] = "str"  # A column's name is else set as prose.

    opening, _ = page_with(remove)
    assert "The code that computed 1 of 2 cells has been removed" in opening
    assert f"They are: categories = 9. {UPGRADE_STEPS[word].replace('`', '')}" in opening


def test_superseded_cells_and_kept_edits_are_in_the_provenance(page_with):
    def change(manifest):
        counts = {"change": 1, "stored_replicates": 1, "stored_trials": 0}
        cell = manifest["cells"][0]
        manifest["superseded"] = [cell | counts | {"measure_names": [], "table_names": []}]
        cell["kept"] = [{"edit": "mine.py was edited", "time": "noon", "before": {}, "after": {}}]

    opening, page = page_with(change)
    assert "mine.py was edited, for 1 of the cells, at noon" in page
    assert "changed or dropped: 1." in page and "superseded/" not in opening
