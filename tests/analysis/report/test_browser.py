"""The page of a small quickstart without its graphs, as Chromium lays it out and it is used."""

import base64
import re

import pytest

from metatransfer.study.config.yaml_reader import parse
from metatransfer.study.presets import locate
from tests.analysis.report.chromium import CHROMIUM, Browser
from tests.study.helpers import run, small

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
NAME = "<i>" + "unbroken" * 12 + "</i><script>alert(1)</script>"
MAIN = ".opening figure"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture(scope="module")
def status(tmp_path_factory):
    smaller = {"replicates": 24, "search.trials": 8, "search.replicates": 3}
    smaller["sweep.categories"] = [8, 12, 20, 30]
    study = parse(locate("quickstart").read_text(), "quickstart")
    study["arms"] = study["arms"][:2]
    return run(study, tmp_path_factory.mktemp("out"), overrides=smaller, report=True)


@pytest.fixture
def page(browser, status):
    browser.open(status.report)
    yield browser
    assert browser.seen("Runtime.exceptionThrown") == []
    urls = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [status.report.as_uri()]


def overflow(browser):
    return browser.value("document.documentElement.scrollWidth - innerWidth")


def test_the_first_screen_answers_and_the_rest_is_folded(page):
    for part in (".opening h2", ".answer", ".warning", f"{MAIN} svg"):
        assert 0 < page.box(part)["top"] < page.box(part)["bottom"] <= 800
    sentences = page.each(".answer p", "node.textContent")
    assert len(sentences) == 3 and all(re.search(r"\d \[.*, .*\]", text) for text in sentences)
    errors = page.each(".answer p:first-child + ul li", "node.textContent")
    assert len(errors) == 2 and all("ended wrong" in e and "decided falsely" in e for e in errors)
    drawn = page.each(f"{MAIN} text", "node.textContent")
    assert {"meta-transfer", "certified", "floor", "wrong", "categories"} <= set(drawn)
    assert page.value("document.documentElement.scrollHeight") <= 4 * 800
    assert page.each("details[open]", "1") == [] and overflow(page) <= 0


def test_labels_are_words_and_terms_are_explained_once(page):
    page.each("details:not(:last-of-type)", "node.open = true")
    texts = page.each("section :is(h2, h3, th, td, li, text, figcaption)", "node.textContent")
    assert [text for text in texts if re.search(r"(?<![.\w])[a-z]+_[a-z]", text)] == []
    terms = page.each("dfn", "node.textContent")
    assert len(terms) == len(set(terms))
    assert {"[a, b]", "SCM", "floor", "control", "categories"} <= set(
        page.each(".opening dfn", "node.textContent")
    )


def test_a_point_shows_its_value_and_a_series_can_be_switched_off(page, status):
    first = status._cells[0]
    page.point_at(f"{MAIN} [data-tip]")
    expected = f"meta-transfer, categories = 8\nmedian {first.headline}"
    assert page.each("#tip:not([hidden])", "node.textContent") == [expected]
    sizes = "node.getBoundingClientRect().width + node.getBoundingClientRect().height > 0"
    page.point_at(f"{MAIN} [data-key]", click=True)
    assert not any(page.each(f"{MAIN} [data-series='0']", sizes))
    assert all(page.each(f"{MAIN} [data-series='1']", sizes))
    page.point_at(f"{MAIN} [data-key]", click=True)
    assert all(page.each(f"{MAIN} [data-series='0']", sizes))


def test_a_points_target_lies_on_its_marker(page):
    centre = "(b => [b.x + b.width / 2, b.y + b.height / 2])(node.getBoundingClientRect())"
    markers = page.each(f"{MAIN} g[data-series] use", centre)
    for target in page.each(f"{MAIN} [data-tip*='median']", centre):
        assert any(target == pytest.approx(marker, abs=1) for marker in markers)


def test_the_keyboard_reaches_points_series_columns_and_folds(page):
    def tab_to(selector):
        for _ in range(40):
            page.press("Tab")
            if page.value(f"document.activeElement.matches({selector!r})"):
                return
        raise AssertionError(f"{selector} was not reached")

    def medians():
        entries = page.each("section > .scroll td:nth-child(3)", "node.textContent")
        return [int(re.search(r"[\d,]+", entry)[0].replace(",", "")) for entry in entries]

    tab_to(f"{MAIN} svg")
    page.press("ArrowRight")
    page.press("ArrowRight")
    assert "categories = 12" in page.each("#tip:not([hidden])", "node.textContent")[0]
    tab_to("[role=switch]")
    page.press("Enter")
    assert page.value("document.activeElement.ariaChecked") == "false"
    tab_to("th:nth-child(3) button")
    unsorted = medians()
    assert sorted(unsorted) != unsorted
    for is_descending in (False, True):
        page.press("Enter")
        assert medians() == sorted(unsorted, reverse=is_descending)
    tab_to(".fold > summary")
    page.press("Enter")
    assert page.each(".fold[open]", "1") == [1]


def test_print_has_every_fold_open_and_nothing_cut_off(page):
    pdf = base64.b64decode(page.send("Page.printToPDF")["data"])
    assert len(re.findall(rb"/Type\s*/Page\b", pdf)) >= 6
    assert page.each("details[open]", "1") == []
    page.send("Emulation.setEmulatedMedia", media="print")
    metrics = {"width": 700, "height": 1000, "deviceScaleFactor": 1, "mobile": False}
    page.send("Emulation.setDeviceMetricsOverride", **metrics)
    page.each("details", "node.open = true")
    is_cut_off = overflow(page) > 0
    page.send("Emulation.setEmulatedMedia", media="")
    assert not is_cut_off


def test_it_fits_a_phone_and_names_stay_text(browser, status, tmp_path):
    arms = [{"name": '<b>"><i>'}, {"name": "</svg>", "settings": {"inner_lr": 1}}]
    study = small(name=NAME, arms=arms, settings={"episodes": 60, "trace_every": 0})
    for path in (status.report, run(study, tmp_path, report=True).report):
        browser.open(path, 375, 667)
        browser.each("details", "node.open = true")
        assert overflow(browser) <= 0 and browser.box(f"{MAIN} svg")["right"] <= 375
        assert min(browser.each(f"{MAIN} text", "node.getBoundingClientRect().height")) >= 8
    assert browser.each("h1", "node.textContent") == [NAME]
    assert browser.each("script, i, b", "node.localName") == ["script"]
    assert browser.each(f"{MAIN} [role=switch]", "node.textContent") == ['<b>"><i>', "</svg>"]
