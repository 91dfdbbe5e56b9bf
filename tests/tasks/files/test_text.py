"""Every kind of file is decoded alike, and any encoding but UTF-8 is named."""
# ruff: noqa: RUF001

import pytest

from metatransfer.errors import InputError, InputWarning
from metatransfer.study.config.yaml_reader import read_document
from metatransfer.tasks.files.reference_graph import read_edges
from metatransfer.tasks.files.tables import read_table
from metatransfer.tasks.files.text import decode_text

NUMBERS = "0.25,1.75,3\n" * 30_000
BIF = """variable рост { type discrete [ 2 ] { низкий, высокий }; }
variable вес { type discrete [ 2 ] { малый, большой }; }
probability ( рост ) { table 0.5, 0.5; }
probability ( вес | рост ) { default 0.5, 0.5; }
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    "text",
    [
        *(f"{name},b\n1,2\n" for name in ("plain", "½", "ÄÖÜ", "доза", "😀", "ID3", "~{ab~}")),
        "",
        "hit,x\nraf+MEKKINASE-,1\n",
        "# -*- coding: cp1252 -*-\nname: café\n",
        pytest.param(f"a,b,c\n{NUMBERS}1,2,café\n", id="late"),
    ],
)
def test_utf_8_is_never_misread_and_gets_no_note(text, encoding):
    notes = []
    assert decode_text(text.encode(encoding), "t.csv", notes) == text and notes == []


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("½,b\n1,2\n", "UTF-16"),
        ("Größe in m,Höhe,Städte\n1,2,Zürich\n", "Windows-1252"),
        ("wysokość,ciśnienie,miejscowość\n1,2,Łódź\n", "Windows-1250"),
        ("доза,уровень,город\n1,2,Москва\n", "Windows-1251"),
        ("温度,データ,サイト\n1,2,東京\n", "CP932"),
        ("身高,体重,地点\n1,2,北京\n", "GB18030"),
    ],
)
def test_another_encoding_is_read_and_named(text, encoding):
    notes = []
    assert decode_text(text.encode(encoding), "t.csv", notes) == text
    # German has the same bytes in Windows-1250 and 1252.
    assert len(notes) == 1 and notes[0].startswith(f"Read t.csv as {encoding[:-1]}")


def test_one_accent_at_the_end_of_a_large_file_is_noticed():
    """The library guesses the code page from the start of a file, so the letter may be wrong."""
    before, notes = f"a,b,c\n{NUMBERS}1,2,Z", []
    text = decode_text(f"{before}ürich\n".encode("cp1252"), "t.csv", notes)
    assert text.startswith(before) and text.endswith("rich\n") and len(notes) == 1


@pytest.mark.parametrize(
    ("name", "text", "read"),
    [
        ("t.csv", "рост,вес\n1,2\n", lambda path: read_table(path).cells.columns[0]),
        ("e.csv", "source,target\nрост,вес\n", lambda path: read_edges(path).edges[0][0]),
        ("e.txt", "рост -> вес\n", lambda path: read_edges(path).edges[0][0].strip()),
        ("e.bif", BIF, lambda path: read_edges(path).edges[0][0]),
        ("s.yaml", "# Скорость роста\nname: рост\n", lambda path: read_document(path)["name"]),
    ],
    ids=["table", "edges", "arrows", "network", "study"],
)
def test_every_reader_warns_once_if_it_keeps_no_notes(tmp_path, name, text, read):
    (tmp_path / name).write_text(text, "cp1251")
    with pytest.warns(InputWarning, match=f"{name} as Windows-1251") as caught:
        assert read(tmp_path / name) == "рост"
    assert len(caught) == 1


@pytest.mark.parametrize("read", [read_table, read_edges, read_document])
def test_a_binary_file_is_refused(tmp_path, read):
    (tmp_path / "picture").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    with pytest.raises(InputError, match="not text in a known encoding"):
        read(tmp_path / "picture")
