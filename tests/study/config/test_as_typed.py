"""Study files as people type them."""

import warnings
from pathlib import Path

import pytest
from typer.testing import CliRunner

import metatransfer
from metatransfer import InputError
from metatransfer.study.cli.app import app
from metatransfer.study.config.load import load_study
from metatransfer.study.config.yaml_reader import parse

CLEAN = "name: two words\nsettings:\n  episodes: 9\nsweep: {categories: [4, 5]}\narms:\n- name: a\n"


@pytest.fixture
def typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text):
        Path("study.yaml").write_text(text)
        return "study.yaml"

    return write


@pytest.mark.parametrize("space", ["\t", "\u00a0", "\u202f", " \t"])
@pytest.mark.parametrize("place", [": ", ", ", "- ", "\n"])
def test_a_tab_or_a_no_break_space_is_a_space(typed, space, place):
    odd = space + "\n" if place == "\n" else place[0] + space
    assert load_study(typed(CLEAN.replace(place, odd))) == load_study(typed(CLEAN))


def test_odd_spaces_indent_but_stay_within_a_name():
    text = "a:\n\u00a0\u00a0b: it's\u00a0me\n  c: ' \u00a0,\t'"
    assert parse(text, "text") == {"a": {"b": "it's\u00a0me", "c": " \u00a0,\t"}}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("[0,1, 0,5]", "line 1: 0,1 is read as two values"),
        ("[1,5, 2,7]", "1,5 is read as two values"),
        ("[0,5]", "0,5 is read as two values"),
        ("[2,000]", "2,000 is read as two values"),
        ("[0.1, 0.10]", "sweep.inner_lr lists 0.1 more than once"),
        ("[1,5,1,7]", "lists 1 more than once"),
        ("[Adam, adam]", "lists 'Adam' more than once"),
    ],
)
def test_decimal_commas_and_repeated_values_get_a_warning(typed, values, message):
    with pytest.warns(UserWarning) as caught:
        load_study(typed(f"sweep: {{inner_lr: {values}}}"))
    assert message in str(caught[0].message)


@pytest.mark.parametrize("values", ["[5,10,20]", "[0,1,2]", "[0.1,0.5, 1]", "[0, 5]", "[10,0]"])
def test_a_plain_list_gets_none(typed, values):
    with warnings.catch_warnings(action="error"):
        load_study(typed(f"sweep: {{inner_lr: {values}}}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%YAML 1.3\n---\nseed: 1", "asks for YAML 1.3"),
        ("%YAML 2.0\n---\nseed: 1", "asks for YAML 2.0"),
        ("settings:\n  inner_lr: 0,5", "Write a decimal with a point"),
        ("sweep:\n  inner_lr: 0,5", "Write a decimal with a point"),
        ("search: {space: {inner_lr: {low: 0,1, high: 2}}}", "Write a decimal as 0.1"),
        ("seed: 2026-13-45", "seed: .*'2026-13-45'"),
    ],
)
def test_the_cause_of_a_refusal_is_named(typed, text, message):
    with pytest.raises(InputError, match=message):
        metatransfer.plan(typed(text))


def test_a_file_that_asks_for_yaml_1_1_gets_it():
    assert parse("%YAML 1.1\n---\na: [010, yes]", "text") == {"a": [8, True]}


@pytest.mark.parametrize("name", ["007", "1.10", "2026-13-45", "1e3", "true", "0x1F", "1_000"])
def test_names_are_text(typed, name):
    spec = load_study(typed(f"Name: {name}\narms: [{{name: {name}}}, {{name: 1.1}}]"))
    assert [spec.name, *(arm.name for arm in spec.arms)] == [name, name, "1.1"]
    assert (
        f" {name} " in CliRunner().invoke(app, ["plan", "quickstart", f"--set=name={name}"]).output
    )
