"""A table for a paper: three rules, figures aligned on their points, and notes beneath.

Figures are centred, each padded with blanks as wide as the signs that others in its column have.
That aligns them with no LaTeX package, and leaves each whole in one cell of a word processor.
"""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import NamedTuple

from rich.cells import cell_len

from probreg.report.formats.document import LITERAL, Typeset, escape, md, printable, tex, wrapped
from probreg.report.formats.latex import with_requirements
from probreg.report.formats.numbers import superscript

LABEL_WIDTH = 40  # characters, past which text and LaTeX break a line
CELL_WIDTH = 16
_SAME_WIDTH = str.maketrans("123456789¹²³⁴⁵⁶⁷⁸⁹", "0" * 9 + "⁰" * 9)
_FIGURE_SPACE = "\u2007"
# Spaces as wide as these signs are in Times; all others are as wide as a digit.
_NARROW = dict.fromkeys("()⁰⁻", "\u2004") | dict.fromkeys(".,", "\u2008")
_RULE = "1pt solid"
_THIN_RULE = "0.5pt solid"


class Figure(NamedTuple):
    """A number, as it is to be written."""

    value: float
    decimals: int
    exponent: int = 0
    is_bracketed: bool = False
    mark: str = ""  # stars, or a dagger

    def halves(self, is_plain: bool = False) -> tuple[str, str]:
        """Write what stands before the decimal point, and the rest."""
        text = f"{self.value / 10.0**self.exponent:z,.{self.decimals}f}"
        whole, point, fraction = (text if is_plain else text.replace("-", "−")).partition(".")
        if self.exponent:
            fraction += f"e{self.exponent:+03}" if is_plain else f"×10{superscript(self.exponent)}"
        if self.is_bracketed:
            return f"({whole}", f"{point}{fraction}){self.mark}"
        return whole, point + fraction + self.mark


def rounded(value: float, std_error: float, digits: int | None) -> Figure:
    """Round to `digits` decimals. By default take three, but show 2 to 4 digits of the error."""
    if digits is not None:
        return Figure(value, digits)
    value_decade = _decade(max(abs(value), std_error if std_error > 0 else 0))
    error_decade = max(_decade(std_error), value_decade - 13) if std_error > 0 else value_decade - 1
    if not -4 <= value_decade < 9:  # so in scientific notation
        return Figure(value, value_decade - error_decade + 1, value_decade)
    fewest, most = 1 - error_decade, 3 - error_decade
    return Figure(value, max(fewest, min(3, most), 0))


def _decade(size: float) -> int:
    return math.floor(math.log10(size)) if 0 < size < math.inf else 0


Cell = str | Figure


class Row(NamedTuple):
    """A heading, and a cell for each model."""

    label: str
    cells: Sequence[Cell]


class _PaddedFigure(NamedTuple):
    """A figure, with the signs that it lacks on each side of its point."""

    before: str
    text: str
    after: str


@dataclass(frozen=True)
class PaperTable(Typeset):
    """Rows in sections, with a rule between them. The first section is the header."""

    sections: list[list[Row]]
    notes: list[str]

    def text(self) -> str:
        sections = [
            [line for row in section for line in zip_longest(*row, fillvalue="")]
            for section in self._with_wrapped_headings()._lines()
        ]
        columns = zip(*(line for section in sections for line in section), strict=True)
        first, *widths = (max(map(cell_len, column)) for column in columns)

        def joined(label: str, *cells: str) -> str:
            text = label + " " * (first - cell_len(label))
            for cell, width in zip(cells, widths, strict=True):
                gap = width - cell_len(cell)
                text += "  " + " " * (gap // 2) + cell + " " * (gap - gap // 2)
            return text.rstrip()

        rule = "-" * (first + sum(widths) + 2 * len(widths))
        lines = [rule]
        for section in sections:
            lines += [*(joined(*line) for line in section), rule]
        return "\n".join([*lines, *map(wrapped, self.notes)])

    def markdown(self) -> str:
        def written(cell: Cell) -> str:
            return md("".join(cell.halves()) if isinstance(cell, Figure) else cell)

        header, *body = ([md(row.label), *map(written, row.cells)] for row in self._rows)
        rule = [":--", *[":-:"] * (len(header) - 1)]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))
        return "\n\n".join([table, *map(md, self.notes)])

    def html(self) -> str:
        def blanks(signs: str) -> str:
            return "".join(_NARROW.get(sign, _FIGURE_SPACE) for sign in signs)

        def figure(padded: _PaddedFigure) -> str:
            text = blanks(padded.before) + padded.text + blanks(padded.after)
            return _FIGURE_SPACE + text + _FIGURE_SPACE  # a browser trims other spaces at the ends

        sections = self._written(escape, escape, figure)
        rendered = []
        for number, section in enumerate(sections):
            rows = []
            for position, cells in enumerate(section):
                borders = ""
                if number == position == 0:
                    borders += f";border-top:{_RULE}"
                if position == len(section) - 1:
                    borders += f";border-bottom:{_RULE if section is sections[-1] else _THIN_RULE}"
                rows.append(_html_row(cells, borders, is_header=number == 0))
            rendered.append("\n".join(rows))
        head, *body = rendered
        # No width of its own, so that the notes wrap to the table's.
        notes = (
            f'<tr><td colspan="{len(sections[0][0])}" style="max-width:0;padding:4pt 6pt;'
            f'text-align:left;font-size:9pt">{"<br>".join(map(escape, self.notes))}</td></tr>'
        )
        style = "border-collapse:collapse;font-family:'Times New Roman',Times,serif;font-size:11pt"
        table = [f'<table {LITERAL} style="{style}">', "<thead>", head, "</thead>", "<tbody>"]
        html = "\n".join([*table, *body, notes, "</tbody>", "</table>"])
        return html.encode("ascii", "xmlcharrefreplace").decode()  # a fragment names no encoding

    def latex(self) -> str:
        sections = self._with_wrapped_headings()._written(
            lambda label: _stacked(label, LABEL_WIDTH, "l"),
            lambda cell: _stacked(cell, CELL_WIDTH, "c"),
            _latex_figure,
        )
        rows = "\\midrule\n".join(
            "".join(" & ".join(cells) + " \\\\\n" for cells in section) for section in sections
        )
        notes = _latex_stars("\\par\n".join(map(tex, self.notes)))
        return with_requirements(
            "% Needs \\usepackage{booktabs}.\n\\begingroup\n"
            f"\\sbox0{{\\begin{{tabular}}{{l{'c' * len(self._rows[0].cells)}}}\n"
            f"\\toprule\n{rows}\\bottomrule\n\\end{{tabular}}}}%\n"
            "\\begin{minipage}{\\wd0}\n\\usebox0\\par\\smallskip\n"
            f"\\footnotesize\\raggedright\n{notes}\n\\end{{minipage}}\n\\endgroup"
        )

    @property
    def _rows(self) -> list[Row]:
        return [row for section in self.sections for row in section]

    def _with_wrapped_headings(self) -> "PaperTable":
        """Wrap a long heading into the row of errors, so that they stay under their estimates."""
        sections = [list(section) for section in self.sections]
        for rows in sections:
            for i, (row, below) in enumerate(pairwise(rows.copy())):
                first, *rest = _broken(row.label, LABEL_WIDTH)
                if rest and not below.label:
                    rows[i : i + 2] = Row(first, row.cells), Row(" ".join(rest), below.cells)
        return PaperTable(sections, self.notes)

    def _columns_halves(self, is_plain: bool) -> list[list[tuple[str, str]]]:
        columns = zip(*(row.cells for row in self._rows), strict=True)
        return [
            [cell.halves(is_plain) for cell in column if isinstance(cell, Figure)]
            for column in columns
        ]

    def _lines(self) -> list[list[list[list[str]]]]:
        """Give each cell as lines of plain text."""
        widths = [
            [max(map(len, side)) for side in zip(*halves, strict=True)]
            for halves in self._columns_halves(is_plain=True)
        ]

        def lines(cell: Cell, column: int) -> list[str]:
            if isinstance(cell, str):
                return _broken(cell, CELL_WIDTH)
            whole, rest = cell.halves(is_plain=True)
            return [whole.rjust(widths[column][0]) + rest.ljust(widths[column][1])]

        return [
            [
                [_broken(label, LABEL_WIDTH), *map(lines, cells, range(len(cells)))]
                for label, cells in section
            ]
            for section in self.sections
        ]

    def _written(
        self,
        label: Callable[[str], str],
        text: Callable[[str], str],
        figure: Callable[[_PaddedFigure], str],
    ) -> list[list[list[str]]]:
        """Write each cell for a font whose signs differ in width."""
        widest = [
            list(map(_all_signs, zip(*halves, strict=True)))
            for halves in self._columns_halves(is_plain=False)
        ]

        def written(cell: Cell, column: int) -> str:
            if isinstance(cell, str):
                return text(cell)
            halves = cell.halves()
            before, after = (
                "".join(sorted((most - _all_signs([half])).elements()))
                for most, half in zip(widest[column], halves, strict=True)
            )
            return figure(_PaddedFigure(before, "".join(halves), after))

        return [
            [[label(name), *map(written, cells, range(len(cells)))] for name, cells in section]
            for section in self.sections
        ]


def _all_signs(texts: Sequence[str]) -> Counter[str]:
    """Count each sign as often as any of the texts has it."""
    most: Counter[str] = Counter()
    for text in texts:
        most |= Counter(text.translate(_SAME_WIDTH))
    return most


def _broken(text: str, width: int) -> list[str]:
    lines = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
    return lines or [""]


def _html_row(cells: list[str], borders: str, is_header: bool) -> str:
    style = f"padding:1pt 6pt;vertical-align:top;font-weight:normal{borders}"
    label, *others = cells
    tag, scope = ("th", ' scope="col"') if is_header else ("td", "")
    row = f'<th scope="row" style="text-align:left;{style}">{label}</th>'
    centred = f'{tag}{scope} style="text-align:center;white-space:nowrap;{style}"'
    return f"<tr>{row}{''.join(f'<{centred}>{cell}</{tag}>' for cell in others)}</tr>"


def _stacked(text: str, width: int, alignment: str) -> str:
    lines = list(map(tex, _broken(text, width)))
    if len(lines) == 1:
        return lines[0]
    stack = r"\\".join(lines)
    return rf"\begin{{tabular}}[t]{{@{{}}{alignment}@{{}}}}{stack}\end{{tabular}}"


def _latex_stars(latex: str) -> str:
    return re.sub(r"(\{\*\})+", lambda run: f"$^{{{'*' * run[0].count('*')}}}$", latex)


def _latex_figure(figure: _PaddedFigure) -> str:
    before, text, after = (_latex_stars(tex(piece)) for piece in figure)
    blank = r"\phantom{{{}}}".format
    return (blank(before) if before else "") + text + (blank(after) if after else "")
