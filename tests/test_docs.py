import math
import re
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import metatransfer
from study.document import parse
from study.presets import descriptions
from study.reproduce import CATALOGUE
from study.resolve import every_setting, task_of
from tasks.registry import TASKS
from tests.study.helpers import run, small

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def names_in(page):
    return set(re.findall(r"`(\w+)`", (ROOT / "docs" / page).read_text()))


def test_every_setting_and_column_is_in_the_reference():
    assert every_setting() <= names_in("settings.md")
    for task in TASKS.paths:
        description = task_of({"task": task}).description
        columns = {column for table in description.tables.values() for column in table}
        assert {measure.name for measure in description.measures} | columns <= names_in("tables.md")


def test_the_example_studies_are_valid():
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/study-file.md").read_text(), re.S)
    assert [len(metatransfer.plan(parse(text, "docs")).cells) for text in examples] == [5, 4]


def test_the_pandas_and_duckdb_examples_agree_with_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = run(small(replicates=6, settings={"episodes": 39}), "results/quickstart")._cells
    examples = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/reports.md").read_text(), re.S))
    exec(examples["python"], names := {})
    pd.testing.assert_frame_equal(names["answer"], duckdb.sql(examples["sql"]).df())
    assert names["answer"]["median"].tolist() == [
        c.headline.value if c.headline else math.inf for c in cells
    ]
    assert 0 < names["answer"]["converged"].mean() < 1


def test_every_preset_is_a_valid_study():
    for name in descriptions():
        assert metatransfer.plan(name).runs


def test_the_replication_page_covers_every_reproduction():
    page = (ROOT / "docs/replication.md").read_text()
    assert re.findall(r"^## (.*)", page, re.M) == list(CATALOGUE)
    assert all(choice in page for entry in CATALOGUE.values() for choice in entry.choices)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
