"""A short document of facts, tables and sentences, as text, HTML, Markdown or LaTeX.

Results describe themselves once, as a `Document`. Each format escapes all text in it, so a name
from the user's data is never taken for markup.
"""

import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape as escape_html
from typing import NamedTuple

import numpy as np
import pandas as pd
from rich.cells import cell_len

from probreg.data.labels import plain_level
from probreg.design.coding.design import Label
from probreg.report.formats.latex import as_latex, with_requirements
from probreg.report.formats.numbers import cell

LINE_WIDTH = 96
# "tex2jax_ignore" and its successor keep a notebook from reading $...$ as mathematics.
LITERAL = 'class="tex2jax_ignore mathjax_ignore"'
_STYLE = (
    "<style>.probreg table{margin:.6em 0;border-collapse:collapse}.probreg th,.probreg td"
    "{padding:.15em .6em;text-align:right}.probreg th:first-child{text-align:left}</style>"
)
_LOCATIONS = ("estimate", "lower", "upper", "mean")  # whose digits follow the standard error


class TextTable(NamedTuple):
    """A table as text."""

    header: list[str]
    body: list[list[str]]
    label_count: int  # of the leading columns, which hold the rows' labels


@dataclass(frozen=True)
class Table:
    """A DataFrame, with optional short headings for its columns."""

    frame: pd.DataFrame
    headings: dict[str, str] | None = None
    digits: dict[str, int] = field(default_factory=dict)  # for figures that get checked elsewhere
    labels: Sequence[Label] = ()  # of the rows, if they are estimates
    has_users_names: bool = False  # if so, a column called p_value is not formatted as one

    def cells(self) -> TextTable:
        frame = self.frame
        index = frame.index
        no_errors = np.full(len(frame), np.nan)
        std_errors = frame.get("std_error", frame.get("ls_std_error", no_errors))
        columns = [
            [str(plain_level(label)) for label in index.get_level_values(position)]
            for position in range(index.nlevels)
        ]
        for name, values in frame.items():
            role = "" if self.has_users_names else str(name)
            errors = std_errors if role.endswith(_LOCATIONS) else no_errors
            digits = self.digits.get(name, 0)
            pairs = zip(values, errors, strict=True)
            columns.append([cell(value, role, error, digits) for value, error in pairs])
        header = [str(name or "") for name in index.names]
        header += [(self.headings or {}).get(name, str(name)) for name in frame.columns]
        return TextTable(header, [list(row) for row in zip(*columns, strict=True)], index.nlevels)


@dataclass(frozen=True)
class Code:
    """A line to paste."""

    text: str


class Typeset(ABC):
    """A part that lays itself out in each format."""

    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def html(self) -> str: ...

    @abstractmethod
    def markdown(self) -> str: ...

    @abstractmethod
    def latex(self) -> str: ...


Facts = dict[str, str]
Part = str | Facts | Table | Code | Typeset


@dataclass(frozen=True, repr=False)
class Document:
    r"""A summary. It prints as text, shows as HTML in a notebook, and converts.

    Examples
    --------
    >>> import probreg
    >>> summary = probreg.fit("foodexp ~ income", "examples/data/engel.csv").summary()
    >>> summary.to_markdown().splitlines()[0]
    '**OLS: foodexp \\~ income**'
    """

    title: str
    parts: list[Part]

    def __repr__(self) -> str:
        return "\n\n".join([wrapped(self.title), *map(_text, self.parts)])

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_html(self) -> str:
        """Give an HTML fragment."""
        parts = [f"<p><strong>{escape(self.title)}</strong></p>", *map(html, self.parts)]
        return f'<div class="probreg">{_STYLE}\n' + "\n".join(parts) + "\n</div>"

    def to_markdown(self) -> str:
        """Give GitHub-flavoured Markdown."""
        return "\n\n".join([f"**{md(self.title)}**", *map(_markdown, self.parts)]) + "\n"

    def to_latex(self) -> str:
        """Give a LaTeX fragment. A comment names any package or engine that it needs."""
        title = rf"\noindent\textbf{{{tex(self.title)}}}"
        return with_requirements("\n\n\\medskip\n".join([title, *map(_latex, self.parts)]) + "\n")


class Shown:
    """A result that prints, and shows in a notebook, as its document."""

    def _document(self) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self._document())

    def _repr_html_(self) -> str:
        return self._document().to_html()


def printable(text: object) -> str:
    """Spell out control characters, which a terminal would obey."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]",
        lambda m: ascii(m[0])[1:-1],
        str(text),
    )


def escape(text: object) -> str:
    """Make text safe to stand in HTML."""
    return escape_html(printable(text))


def wrapped(text: str, first: str = "") -> str:
    indent = " " * len(first)
    return textwrap.fill(
        printable(text),
        LINE_WIDTH,
        initial_indent=first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _text(part: Part) -> str:
    if isinstance(part, Typeset):
        return part.text()
    if isinstance(part, str):
        return wrapped(part)
    if isinstance(part, Code):
        return "    " + printable(part.text)
    if isinstance(part, dict):
        width = max(map(len, part)) + 2
        return "\n".join(wrapped(value, name.ljust(width)) for name, value in part.items())
    header, body, label_count = part.cells()
    rows = [list(map(printable, row)) for row in (header, *body)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(position: int, text: str) -> str:
        gap = " " * (widths[position] - cell_len(text))
        return text + gap if position < label_count else gap + text

    return "\n".join("  ".join(padded(*item) for item in enumerate(row)).rstrip() for row in rows)


def html(part: Part) -> str:
    if isinstance(part, Typeset):
        return part.html()
    if isinstance(part, str):
        return f"<p {LITERAL}>{escape(part)}</p>"
    if isinstance(part, Code):
        lines = "\n".join(map(escape, part.text.split("\n")))
        return f"<pre><code>{lines}</code></pre>"
    if isinstance(part, dict):
        left = 'style="text-align:left"'
        facts = (
            f'<tr><th scope="row" {left}>{escape(name)}</th><td {left}>{escape(value)}</td></tr>'
            for name, value in part.items()
        )
        return f'<div {LITERAL}><table class="facts">{"".join(facts)}</table></div>'
    header, body, label_count = part.cells()
    head = "".join(f'<th scope="col">{escape(text)}</th>' for text in header)
    rows = [
        "".join(
            f'<th scope="row">{escape(text)}</th>'
            if position < label_count
            else f"<td>{escape(text)}</td>"
            for position, text in enumerate(row)
        )
        for row in body
    ]
    lines = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return (
        f"<div {LITERAL}><table "
        f'class="numbers">\n<thead><tr>{head}</tr></thead>\n<tbody>\n{lines}\n</tbody></table></div>'
    )


def md(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|~$#!])", r"\\\1", printable(text))
    return escape_html(text, quote=False)


def _markdown(part: Part) -> str:
    if isinstance(part, Typeset):
        return part.markdown()
    if isinstance(part, str):
        return md(part)
    if isinstance(part, Code):
        return "    " + printable(part.text)
    if isinstance(part, dict):
        return "\n".join(f"- {md(name)}: {md(value)}" for name, value in part.items())
    header, body, label_count = part.cells()
    rule = [":--" if position < label_count else "--:" for position in range(len(header))]
    rows = [list(map(md, header)), rule, *(list(map(md, row)) for row in body)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def tex(text: str) -> str:
    return as_latex(printable(text))


def _latex(part: Part) -> str:
    if isinstance(part, Typeset):
        return part.latex()
    if isinstance(part, str):
        return r"\noindent " + tex(part)
    if isinstance(part, Code):
        return rf"\texttt{{{tex(part.text)}}}"

    def lines(rows: Iterable[Sequence[str]]) -> str:
        return "".join(" & ".join(map(tex, row)) + " \\\\\n" for row in rows)

    def tabular(columns: str, content: str) -> str:
        return f"\\noindent\\begin{{tabular}}{{{columns}}}\n{content}\\end{{tabular}}"

    if isinstance(part, dict):
        return tabular(r"lp{0.75\linewidth}", lines(part.items()))
    header, body, label_count = part.cells()
    ruled = "\\hline\n".join(["", lines([header]), lines(body), ""])
    return tabular("l" * label_count + "r" * (len(header) - label_count), ruled)
