"""From the text of a formula to its terms.

patsy parses the masked text, in which every word is x's. The operators are applied here, to patsy's
rules, because its evaluator recurses once for each term, takes quadratic time, and has no limit.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from patsy import PatsyError
from patsy.infix_parser import ParseNode
from patsy.parse_formula import parse_formula

from probreg.errors import ProbregError
from probreg.formula.bars import Bar, split
from probreg.formula.limits import MOST_COLUMNS, MOST_NESTING, MOST_PAIRINGS
from probreg.formula.words import Span, mask, quoted, unmask

Term = tuple[str, ...]  # the names of its factors; the intercept has none
# A column name that, without its backticks, would read as the intercept, a call or a comparison.
_AMBIGUOUS_NAME = re.compile(r"Intercept$|[\w.]+\(|.* (?:[<>=!]=?|//|[%&|]|in) ")


class Formula(NamedTuple):
    """A parsed formula. Terms are in the order written."""

    text: str
    responses: tuple[str, ...]
    terms: tuple[Term, ...]
    spans: dict[str, Span]  # where each factor is written, those taken out again included
    doubts: tuple[str, ...]  # warnings of what is legal but seldom meant
    dots: tuple[Span, ...]  # where `.` is written
    dot: tuple[str, ...]  # the columns that it stands for
    groups: tuple["GroupTerm", ...] = ()

    @property
    def has_dot(self) -> bool:
        return bool(self.dots)

    @property
    def absorbs(self) -> bool:
        return any(group.effects is None for group in self.groups)


class GroupTerm(NamedTuple):
    """A grouping, and the terms that vary by it. An absorbed grouping has none."""

    by: Term
    source: Formula  # what stands right of the bar
    effects: Formula | None  # what stands left of it
    is_correlated: bool


@dataclass
class _TermSet:
    """The value of a part of a formula. Terms are keyed so that a:b and b:a are one."""

    terms: dict[frozenset[str], Term] = field(default_factory=dict)
    intercept: bool | None = None  # asked for, taken out, or not mentioned


@lru_cache(maxsize=128)
def parse(text: str, dot: tuple[str, ...] = ()) -> Formula:
    """Parse a formula, in which `.` stands for the columns `dot`."""
    masked = mask(Span.whole(text))
    if "~" not in masked:
        raise ProbregError(f"The formula {text[:80]!r} has no ~. Write it as 'y ~ x1 + x2'.")
    fixed, bars, _ = split(text, masked)
    formula = _parsed(text, fixed, dot)
    groups = tuple(group for bar in bars for group in _group_terms(masked, bar))
    if bars and bars[-1].terms is None:  # as in y ~ x | firm
        if len(bars) > 1:
            raise bars[-1].by.error(
                "Groups cannot be absorbed beside random effects. Write these as terms, as in "
                "'y ~ x + C(year) + (1 | g)', or make them random too."
            )
        # The groups hold the constant, whether or not it was taken out.
        formula = formula._replace(terms=((), *filter(None, formula.terms)))
    return formula._replace(groups=groups)


def _group_terms(masked: str, bar: Bar) -> Iterator[GroupTerm]:
    source = _side(masked, bar.by)
    if not any(source.terms) or source.has_dot:
        raise bar.by.error("Name the column that groups the rows, as in 'y ~ x | firm' or (1 | g).")
    effects = None
    if bar.terms:
        effects = _side(masked, bar.terms)
        if not effects.terms or effects.has_dot:
            raise bar.terms.error("Name the terms that vary by group, as in (1 + x | g).")
    return (GroupTerm(by, source, effects, not bar.is_double) for by in source.terms if by)


def _side(masked: str, span: Span) -> Formula:
    """Parse one side of a bar as a formula, padded so that errors point to the right place."""
    side = masked[span.start : span.stop]
    return _parsed(span.formula, "~".rjust(span.start) + (side if side.strip() else "0"), ())


def _parsed(text: str, masked: str, dot: tuple[str, ...]) -> Formula:
    reader = _Reader(text, len(masked) - len(masked.lstrip()), dot)
    try:
        tree = parse_formula(masked)
    except PatsyError as error:
        raise reader.span(error).error(
            f"The formula cannot be read here: {error.message}. Write it as 'y ~ x1 + x2', "
            "with any name that holds spaces or signs in backticks."
        ) from None
    responses: tuple[str, ...] = ()
    if len(tree.args) == 2:
        reader.check_response(tree.args[0])
        responses = tuple(term[0] for term in reader.read(tree.args[0]).terms.values())
    right = reader.read(tree.args[-1])
    terms = list(right.terms.values())
    if right.intercept is not False:
        terms.insert(0, ())
    doubts = tuple(reader.doubts)
    return Formula(text, responses, tuple(terms), reader.spans, doubts, tuple(reader.dots), dot)


class _Reader:
    """Applies the operators in patsy's tree, and notes where each factor is written."""

    def __init__(self, text: str, indent: int, dot: tuple[str, ...]) -> None:
        self.text = text
        self.indent = indent
        self.dot = dot
        self.spans: dict[str, Span] = {}
        self.doubts: list[str] = []
        self.dots: list[Span] = []
        self.pairings = 0  # the work done in crossing terms, where a long term counts for more

    def span(self, node: ParseNode) -> Span:
        if node.origin is None:
            return Span.whole(self.text)
        return Span(self.text, node.origin.start + self.indent, node.origin.end + self.indent)

    def check_response(self, tree: ParseNode) -> None:
        nodes = [tree]
        while nodes:
            node = nodes.pop()
            if node.type == "+":
                nodes += node.args
            elif node.type != "PYTHON_EXPR" or self.span(node).text == ".":
                raise self.span(tree).error(
                    "Left of ~ stand only responses, joined by +. For arithmetic, write "
                    f"I({self.span(tree).text[:60]})."
                )

    def read(self, node: ParseNode, depth: int = 0) -> _TermSet:
        if depth > 4 * MOST_NESTING:
            raise self.span(node).error("The operators here nest too deeply. Simplify them.")
        chain = []
        while len(node.args) == 2:  # a + b + c leans left, so walk down rather than recurse
            chain.append(node)
            node = node.args[0]
        value = self._single(node, depth)
        for link in reversed(chain):
            value = self._binary(link, value, depth + 1)
            self._check_size(value, link)
        return value

    def _single(self, node: ParseNode, depth: int) -> _TermSet:
        span = self.span(node)
        match node.type, [arg.type for arg in node.args]:
            case ("ONE", []) | ("-", ["ZERO"]):
                return _TermSet(intercept=True)
            case ("ZERO", []) | ("-", ["ONE"]):
                return _TermSet(intercept=False)
            case "+", _:
                return self.read(node.args[0], depth + 1)
            case "PYTHON_EXPR", _ if span.text == ".":
                self.dots.append(span)
                names = [self._factor(quoted(name), Span.whole(quoted(name))) for name in self.dot]
            case "PYTHON_EXPR", _:
                names = [self._factor(unmask(node.token.extra, span), span)]
            case "~", _:
                raise span.error("A formula has one ~. Remove the others.")
            case _:
                raise span.error(
                    "A number or a minus sign is not a term. Put arithmetic inside I(), as in "
                    "I(2 * x), and a column with such a name in backticks."
                )
        terms = _TermSet({frozenset([name]): (name,) for name in names})
        self._check_size(terms, node)
        return terms

    def _factor(self, name: str, span: Span) -> str:
        """Record a factor. A lone name sheds its backticks, unless it could pass for another."""
        if (lone := re.fullmatch(r"`([^`:]+)`", name)) and not _AMBIGUOUS_NAME.match(lone[1]):
            name = lone[1]
        self.spans.setdefault(name, span)
        return name

    def _binary(self, node: ParseNode, left: _TermSet, depth: int) -> _TermSet:
        if node.type == "~":
            raise self.span(node).error("A formula has one ~. Remove the others.")
        if node.type == "**":
            return self._power(node, left)
        right = self.read(node.args[1], depth)
        is_zero = node.args[1].type == "ZERO"
        if node.type == "+":  # in place, since `_union` would take quadratic time over a long sum
            left.terms |= {key: term for key, term in right.terms.items() if key not in left.terms}
            return _TermSet(left.terms, False if is_zero else right.intercept or left.intercept)
        if node.type == "-":
            removed = [left.terms.pop(key) for key in right.terms if key in left.terms]
            if right.terms and not removed:
                self.doubts.append(
                    f"'- {self.span(node.args[1]).text}' removes no term. To subtract one "
                    "column from another, write I(a - b)."
                )
            intercept = False if right.intercept else left.intercept
            return _TermSet(left.terms, is_zero or intercept)  # "- 0" asks for the intercept
        if len(left.terms) == 1 and left.terms == right.terms:
            self.doubts.append(
                f"{self.span(node).text!r} is just one term. For a square, write I(x**2)."
            )
        if node.type == "/":
            factors = tuple(dict.fromkeys(name for term in left.terms.values() for name in term))
            outer = _TermSet({frozenset(factors): factors}, left.intercept)
            return _union(left, self._cross(node, outer, right))
        crossed = self._cross(node, left, right)
        return crossed if node.type == ":" else _union(left, right, crossed)

    def _power(self, node: ParseNode, base: _TermSet) -> _TermSet:
        power = self.span(node.args[1]).text
        inner = self.span(node.args[0]).text
        is_whole = power.isascii() and power.isdigit() and int(power) > 0
        is_one_factor = len(base.terms) == 1 and not node.args[0].args and inner != "."
        if not is_whole or (is_one_factor and power != "1"):
            raise self.span(node).error(
                f"In a formula ** crosses terms, as in (a + b)**2. For a power, write "
                f"I({inner[:60]}**{power[:20]})."
            )
        self._cross(node, base, _TermSet())  # which refuses an intercept
        total = latest = base
        for _ in range(1, min(int(power), len(base.terms))):
            latest = self._cross(node, base, latest)
            total = _union(total, latest)
        return _TermSet(total.terms)

    def _cross(self, node: ParseNode, left: _TermSet, right: _TermSet) -> _TermSet:
        if left.intercept or right.intercept:
            raise self.span(node).error("The intercept, 1, cannot be in an interaction. Remove it.")
        crossed = _TermSet()
        for first in left.terms.values():
            for second in right.terms.values():
                factors = first + second
                crossed.terms.setdefault(frozenset(factors), tuple(dict.fromkeys(factors)))
            self.pairings += len(right.terms) * (1 + len(first) // 8)
            self._check_size(crossed, node)
        return crossed

    def _check_size(self, value: _TermSet, node: ParseNode) -> None:
        if len(value.terms) > MOST_COLUMNS or self.pairings > MOST_PAIRINGS:
            raise self.span(node).error(
                f"This expands to too many terms; the limit is {MOST_COLUMNS:,}. Use fewer "
                "variables, or interactions of a lower order."
            )


def _union(*parts: _TermSet) -> _TermSet:
    union = _TermSet()
    for part in parts:
        union.terms |= {key: term for key, term in part.terms.items() if key not in union.terms}
    return union
