import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from metatransfer.errors import SettingError
from metatransfer.tasks.files.bif import MAX_BYTES, STANDARD, read_network
from tests.tasks.graphs.oracle import LAWN


def read(tmp_path, text):
    (tmp_path / "net.bif").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_network("net.bif", tmp_path.joinpath)


def test_a_file_may_be_compressed_and_its_limit_is_on_what_it_unpacks_to(tmp_path):
    def read_packed(content):
        (tmp_path / "net.bif.GZ").write_bytes(content)
        return read_network("net.bif.GZ", tmp_path.joinpath)

    packed = gzip.compress(LAWN.encode())
    assert read_packed(packed) == read(tmp_path, LAWN)
    for damaged in (packed[:-20], packed[:12] + bytes(40)):
        with pytest.raises(SettingError, match="cannot read"):
            read_packed(damaged)
    with pytest.raises(SettingError, match="larger than the limit"):
        read_packed(gzip.compress(bytes(MAX_BYTES + 1)))


def test_rows_of_a_file_are_matched_by_label(tmp_path):
    rain, hose, wet = json.loads(read(tmp_path, LAWN))
    assert (rain["name"], wet["parents"]) == ("rain", ["hose", "rain"])
    np.testing.assert_allclose(hose["table"], [[0.1, 0.9], [0.6, 0.4]])
    np.testing.assert_allclose(
        wet["table"], [[0, 0.1, 0.9], [0.1, 0.7, 0.2], [0.1, 0.3, 0.6], [0.9, 0.1, 0]]
    )


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + LAWN.encode(),
        LAWN.replace("\n", "\r\n"),
        LAWN.replace("\n", " \t\n\n"),
        LAWN.rstrip(),
        "// The variable lawn {\n" + LAWN.replace("0.7;\n}", "0.7; /* a guess */\n} // rain"),
        "My lawn: each variable and its probability\n\n" + LAWN,
        LAWN.replace("\n", " "),
        LAWN.replace("( hose | rain )", "(HOSE|Rain)"),
        LAWN.replace("variable", "VARIABLE")
        .replace("table", "Table")
        .replace("probability", "Probability"),
        LAWN.replace("network lawn {", 'network variable_lawn {\n property  "a { b";'),
        LAWN.replace("no }", "no// when dry\n }"),
        LAWN.replace("(no) 0.6, 0.4;", "default 0.6, 0.4;"),
        LAWN.replace(",", " "),
        LAWN.replace("(yes) 0.1, 0.9;", "table 0.1 0.6 0.9 0.4;").replace("(no) 0.6, 0.4;", ""),
        LAWN.replace("hose | rain", "hose rain").replace("hose", '"hose"').replace("yes", '"y s"'),
        LAWN.replace("table", "property see = http://x.org/a, b; table"),
        LAWN.encode("utf-16"),
        gzip.compress(LAWN.encode()),
    ],
    ids=[
        "mark",
        "crlf",
        "spaces",
        "end",
        "comments",
        "title",
        "one-line",
        "case",
        "keywords",
        "property",
        "touching-comment",
        "default",
        "no-commas",
        "table",
        "quoted",
        "address",
        "utf-16",
        "gzip",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, LAWN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no variable"),
        ("a,b\n1,2\n", "no variable"),
        (b"\xff\x81\x00", "UTF-8"),
        (LAWN[:-20], "cut short"),
        (LAWN.replace("0.3, 0.7", "0.3, 0.9"), "'rain' are .* no distribution"),
        (LAWN.replace("0.3, 0.7", "-0.3, 1.3"), "'rain' are .* no distribution"),
        (LAWN.replace("0.3, 0.7", "0,3; 0,7"), "'rain' is malformed"),
        (LAWN.replace("0.3, 0.7", "0.3, 0.6, 0.1"), "malformed"),
        (LAWN.replace("  (on, yes) 0.0, 0.1, 0.9;\n", ""), "hose = on, rain = yes are missing"),
        (LAWN.replace("(on, yes)", "(on, maybe)"), "undeclared state"),
        (LAWN.replace("(no) 0.6, 0.4;", "(no) 0.6, 0.4; (no) 0.5, 0.5;"), "two rows"),
        (LAWN.replace("hose | rain", "hose | snow"), "snow"),
        (LAWN.replace("variable hose", "variable rain"), "hose|twice"),
        (LAWN + "probability ( rain ) {\n table 0.5, 0.5;\n}", "two probability blocks"),
        (LAWN.replace("probability ( rain ) {\n  table 0.3, 0.7;\n}", ""), "'rain' has no prob"),
        (LAWN.replace("( rain ) {\n  table", "( rain | hose ) {\n(on) 0, 1;\n(off)"), "the cycle"),
        ("x" * (MAX_BYTES + 1), "limit of 8 MB"),
    ],
    ids=lambda value: None if len(value) < 45 else "",
)
def test_a_broken_file_is_explained(tmp_path, text, message):
    with pytest.raises(SettingError, match=f"network: net.bif .*({message})"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "size"),
    list(zip(STANDARD, [(8, 8), (5, 4), (5, 4), (11, 17), (20, 25), (37, 46)], strict=True)),
)
def test_standard_networks(name, size):
    nodes = json.loads(read_network(name.title(), Path))
    assert (len(nodes), sum(len(node["parents"]) for node in nodes)) == size


def test_names_that_differ_in_letter_case_alone_are_two_variables(tmp_path):
    nodes = json.loads(read(tmp_path, LAWN.replace("hose", "RAIN")))
    assert [node["parents"] for node in nodes] == [[], ["rain"], ["RAIN", "rain"]]


def test_a_default_cannot_fill_a_huge_table(tmp_path):
    names = [f"v{number}" for number in range(40)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names)
    with pytest.raises(SettingError, match="over the limit of 4,194,304"):
        read(tmp_path, text + f"probability ( {' '.join(names)} ) {{ default 0.5 0.5; }}")
