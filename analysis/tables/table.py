"""A table of a report, as text, as CSV at full precision, as LaTeX and as Markdown."""

import csv
import io
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from metatransfer.analysis.stats.estimates import Estimate, Mean, Undetermined, format_number

Entry = str | int | float | Estimate | Mean | None
Row = dict[str, Entry]
_SUFFIXES = ("", " low", " high")
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_SYMBOLS = "infty times pm downarrow uparrow to leq geq"
_LATEX = str.maketrans(
    {
        **{mark: "\\" + mark for mark in "&%$#_{}"},
        "`": "{`}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        **{
            mark: f"$\\{name}$"
            for marks, names in (
                ("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK),
                ("∞×±↓↑→≤≥", _SYMBOLS),
            )
            for mark, name in zip(marks, names.split(), strict=True)
        },
    }
)
_MARKDOWN = str.maketrans({mark: "\\" + mark for mark in "\\`*_<>|~&$"})


@dataclass(frozen=True)
class Table:
    """Holds rows that all have the same keys, which are the header, and writes them in any format.

    Attributes:
        bold: The row number and the key of each entry that LaTeX and Markdown set in bold.
        block_columns: Rows that agree in this many first columns are a block, which LaTeX sets off.
    """

    name: str
    title: str
    rows: Sequence[Mapping[str, Entry]]
    notes: Sequence[str] = ()
    bold: Collection[tuple[int, str]] = ()
    block_columns: int = 0

    @property
    def header(self) -> list[str]:
        return [f"{name} [95%]" if self._has_intervals(name) else name for name in self.rows[0]]

    @property
    def is_text(self) -> list[bool]:
        return [any(isinstance(row[name], str) for row in self.rows) for name in self.rows[0]]

    def texts(self, max_rows: int | None = None) -> list[list[str]]:
        return [[format_entry(entry) for entry in row.values()] for row in self.rows[:max_rows]]

    def csv(self) -> str:
        """Write CSV, with three columns for an estimate, and an apostrophe before any formula."""
        widths = {name: 3 if self._has_intervals(name) else 1 for name in self.rows[0]}
        out = io.StringIO()
        writer = csv.writer(out)
        names = (name + end for name in widths for end in _SUFFIXES[: widths[name]])
        writer.writerow(_fields(name, 1)[0] for name in names)
        for row in self.rows:
            writer.writerow(value for name in widths for value in _fields(row[name], widths[name]))
        return out.getvalue()

    def latex(self) -> str:
        """Write a `tabular` for the package booktabs."""
        head, *rows = self._escape(_latex_text, r"\textbf{{{}}}")
        width, body = self.block_columns, []
        for block, members in groupby(rows, lambda row: row[:width]):
            body.append(r"\midrule")
            for number, row in enumerate(members):
                body.append(_latex_row([*([""] * width if number else block), *row[width:]]))
        columns = "".join("l" if is_text else "r" for is_text in self.is_text)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", _latex_row(head), *body]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def latex_notes(self) -> str:
        """Write the notes as LaTeX comments, from which a user can make a caption."""
        return "".join(f"% {_latex_text(note)}\n" for note in self.notes)

    def markdown(self) -> str:
        """Write the table as Markdown, with its notes below."""
        head, *body = self._escape(_markdown_text, "**{}**")
        rule = ["---" if is_text else "--:" for is_text in self.is_text]
        lines = [f"| {' | '.join(row)} |" for row in (head, rule, *body)]
        return "\n".join([*lines, "", *map(_markdown_text, self.notes), ""])

    def _escape(self, escape: Callable[[str], str], bold_template: str) -> list[list[str]]:
        """Return the header and the rows as escaped text, with the bold entries marked."""
        rows = [[escape(text) for text in row] for row in self.texts()]
        for number, key in self.bold:
            column = list(self.rows[number]).index(key)
            rows[number][column] = bold_template.format(rows[number][column])
        return [[escape(name) for name in self.header], *rows]

    def _has_intervals(self, name: str) -> bool:
        return any(isinstance(row[name], Estimate) for row in self.rows)


def align_rows(rows: Sequence[Mapping[str, Entry]]) -> list[Row]:
    """Give every row all columns, in the order in which they first appear."""
    names = dict.fromkeys(name for row in rows for name in row)
    return [{name: row.get(name) for name in names} for row in rows]


def drop_empty_columns(rows: Sequence[Row], keep: str = "") -> list[Row]:
    """Remove the columns that hold only blanks and zeros, but for the one named `keep`."""
    names = [name for name in (rows or [{}])[0] if name == keep or any(row[name] for row in rows)]
    return [{name: row[name] for name in names} for row in rows]


def markdown(rows: Sequence[Mapping[str, str]]) -> str:
    """Write a Markdown table of trusted text, escaping only `*`. A row may lack columns."""
    if not rows:
        return ""
    header = list(dict.fromkeys(column for row in rows for column in row))
    lines = [header, ["---"] * len(header), *([row.get(c, "") for c in header] for row in rows)]
    return "".join("| " + " | ".join(line).replace("*", r"\*") + " |\n" for line in lines)


def _latex_row(entries: Sequence[str]) -> str:
    return " & ".join(entries) + r" \\"


def _latex_text(text: str) -> str:
    """Escape text. Braces keep hyphens apart, and a first `[` or `*` off the last row's end."""
    return re.sub(r"^[\[*]|-(?=-)", r"{\g<0>}", " ".join(text.split()).translate(_LATEX))


def _markdown_text(text: str) -> str:
    """Escape text. Square brackets stay, for intervals, unless a round one would make a link."""
    return " ".join(text.split()).translate(_MARKDOWN).replace("](", r"]\(")


def format_entry(entry: object) -> str:
    return "–" if entry is None else format_number(entry)


def _fields(entry: Entry, count: int) -> list[Entry]:
    if isinstance(entry, Undetermined):
        return [entry.value, None, None]
    if isinstance(entry, Estimate):
        return [entry.value, entry.low, entry.high]
    if isinstance(entry, str) and entry.lstrip().startswith(("=", "+", "-", "@")):
        entry = "'" + entry
    return [entry, *[None] * (count - 1)]
