"""A table of a report, as text, as CSV at full precision, as LaTeX and as Markdown."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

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
_PAGE_WIDTH, _PAGE_ROWS = 345, 43
"""The text of LaTeX's class `article` is this many points wide, and has room for these rows."""
_MARKDOWN = str.maketrans({mark: "\\" + mark for mark in "\\`*_<>|~&$"})


@dataclass(frozen=True)
class Table:
    """Holds rows that all have the same keys, which are the header, and writes them in any format.

    Attributes:
        bold: The row number and the key of each entry that LaTeX and Markdown set in bold.
        block_columns: Rows that agree in this many first columns get one title in LaTeX.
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
        kinds = ({type(row[name]) for row in self.rows} for name in self.rows[0])
        return [each - {type(None)} == {str} for each in kinds]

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

    def overflow(self) -> float:
        """Estimate by what share its LaTeX is wider or taller than a page."""
        rows, start = [*self._head(), *self.texts()], self.block_columns
        width = sum(12 + max(map(_points, each)) for each in list(zip(*rows, strict=True))[start:])
        height = len(rows) + 1.4 * len({tuple(row[:start]) for row in rows})
        return max(1, width / _PAGE_WIDTH, height / _PAGE_ROWS) - 1

    def latex(self, comments: Sequence[str] = ()) -> str:
        """Write a `tabular` for booktabs. Below comments, one that is too large gets small type."""
        width, body = self.block_columns, []
        columns = "".join("l" if is_text else "r" for is_text in self.is_text[width:])
        names = list(map(_latex_text, self.header[:width]))
        rows = self._escape(_latex_text, r"\textbf{{{}}}")
        for block, members in groupby(rows, lambda row: row[:width]):
            body.append(r"\midrule")
            if title := ", ".join(map(" = ".join, zip(names, block, strict=True))):
                body.append(rf"\multicolumn{{{len(columns)}}}{{l}}{{\emph{{{title}}}}} \\")
            body += [_latex_row(row[width:]) for row in members]
        head = [_latex_row(map(_latex_text, row[width:])) for row in self._head()]
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", *head, *body]
        lines += [r"\bottomrule", r"\end{tabular}"]
        if comments and self.overflow():
            lines = [r"{\footnotesize\setlength{\tabcolsep}{3pt}%", *lines[:-1], lines[-1] + "}"]
        return "\n".join([*(f"% {_latex_text(text)}" for text in comments), *lines, ""])

    def markdown(self, notes: Sequence[str]) -> str:
        head, body = map(_markdown_text, self.header), self._escape(_markdown_text, "**{}**")
        rule = ["---" if is_text else "--:" for is_text in self.is_text]
        lines = [f"| {' | '.join(row)} |" for row in (head, rule, *body)]
        return "\n".join([*lines, "", *map(_markdown_text, notes), ""])

    def _head(self) -> list[tuple[str, ...]]:
        """Return a row for each line of the header."""
        return list(zip_longest(*(name.split("\n") for name in self.header), fillvalue=""))

    def _escape(self, escape: Callable[[str], str], bold_template: str) -> list[list[str]]:
        """Return the rows as escaped text, with the bold entries marked."""
        rows = [[escape(text) for text in row] for row in self.texts()]
        for number, key in self.bold:
            column = list(self.rows[number]).index(key)
            rows[number][column] = bold_template.format(rows[number][column])
        return rows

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


def _points(text: str) -> float:
    """Estimate the width of a text in 10-point type, with some room for bold."""
    narrow, wide = len(re.findall(r"[] .,[()il]", text)), len(re.findall("[A-Z%±mw]", text))
    return 5.3 * len(text) - 2.1 * narrow + 2.5 * wide


def _latex_row(entries: Iterable[str]) -> str:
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
