"""A model's columns, terms and expressions in a reader's words: x², log x, a × b.

The words are plain text, made from the design and its expression trees. Each format escapes them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.design.coding.design import Design, Label
from probreg.design.coding.factors import Factor
from probreg.design.mask import shown_name
from probreg.design.recipe import Recipe
from probreg.errors import ProbregError
from probreg.formula.expressions import Call, Constant, Expression, Name, Node, calls
from probreg.formula.lags import Lag, with_inputs
from probreg.numerics.arrays import Array
from probreg.report.formats.numbers import subscript, superscript

Labels = Mapping[str, str]


class Binding(IntEnum):
    """How tightly a phrase holds together, which decides where it needs brackets."""

    CLAUSE = 0
    COMPARISON = 1
    SUM = 2
    PRODUCT = 3
    FUNCTION = 4
    WORD = 5


class Phrase(NamedTuple):
    """Words for an expression."""

    text: str
    binding: Binding = Binding.WORD

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


_INFIX = {
    "add": ("+", Binding.SUM),
    "subtract": ("−", Binding.SUM),
    "multiply": ("×", Binding.PRODUCT),
    "divide": ("/", Binding.PRODUCT),
    "mod": ("mod", Binding.PRODUCT),
    "equal": ("=", Binding.COMPARISON),
    "not_equal": ("≠", Binding.COMPARISON),
    "less": ("<", Binding.COMPARISON),
    "less_equal": ("≤", Binding.COMPARISON),
    "greater": (">", Binding.COMPARISON),
    "greater_equal": ("≥", Binding.COMPARISON),
    "isin": ("in", Binding.COMPARISON),
    "logical_and": ("and", Binding.CLAUSE),
    "logical_or": ("or", Binding.CLAUSE),
}
_PREFIX = {
    "log": "log ",
    "log2": "log₂ ",
    "log10": "log₁₀ ",
    "sqrt": "√",
    "negative": "−",
    "logical_not": "not ",
}
_SUFFIX = {
    "center": "centred",
    "standardize": "standardised",
    "scale": "standardised",
    "poly": "polynomial",
    "bs": "B-spline",
    "cr": "natural spline",
    "cc": "cyclic spline",
    "te": "tensor spline",
    "deg2rad": "in radians",
    "radians": "in radians",
    "rad2deg": "in degrees",
    "degrees": "in degrees",
}
_RENAMED = {"minimum": "min", "maximum": "max", "rint": "round", "arctan2": "arctan"}
_TRENDS = {1: "linear", 2: "quadratic", 3: "cubic"}


class FactorColumn(NamedTuple):
    """One column of a factor's coding. A column of the design is a product of such parts."""

    factor: Factor
    contrast: Array | None  # as levels × columns
    position: int  # among the factor's own columns
    baseline: int | None  # the code of the level that treatment coding leaves out


class Coefficient(NamedTuple):
    """A column of a design, in words."""

    label: Label
    words: str
    term_words: str
    baselines: tuple[str, ...]  # the levels that it is measured against, as "Firm: IBM"
    variables: frozenset[str]  # the data's columns that it is made from
    identity: tuple[str, ...]  # equal for the same column, however a formula spells it


def checked_labels(labels: Labels | None) -> Labels:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping) or not all(
        isinstance(text, str) for pair in labels.items() for text in pair
    ):
        raise ProbregError("labels must map names to text, as in {'educ': 'Years of schooling'}.")
    return labels


@dataclass(frozen=True, eq=False)
class Naming:
    """Words for the parts of one model.

    `labels` has words for columns of the data, which carry into all that is made from them. Those
    for a factor, a term or a coefficient, under its name in `table()`, come first.
    """

    recipe: Recipe
    labels: Labels

    @property
    def response(self) -> str:
        return self.expression(self.recipe.responses[0])

    def variable(self, column: str) -> str:
        return self._phrase(Name(column)).text

    def expression(self, expression: Expression) -> str:
        return self._whole(expression).text

    def label(self, label: Label) -> str:
        """Name a coefficient, or a variable's effect."""
        if label.baseline is not None:
            return f"{self.variable(label.term)}: {label.level} vs {label.baseline}"
        return self._coefficient_words.get(label) or self.variable(label.name)

    def coefficients(self, design: Design) -> list[Coefficient]:
        pairs = zip(design.labels, _parts(design), strict=True)
        return [self._coefficient(label, parts) for label, parts in pairs]

    @cached_property
    def _coefficient_words(self) -> dict[Label, str]:
        return {column.label: column.words for column in self.coefficients(self.recipe.design)}

    @cached_property
    def _lags(self) -> dict[str, Lag]:
        return {lag.name: lag for lag in self.recipe.lagging.lags} if self.recipe.lagging else {}

    @cached_property
    def _unlabelled(self) -> "Naming":
        return Naming(self.recipe, {})

    def _coefficient(self, label: Label, parts: list[FactorColumn]) -> Coefficient:
        expressions = [part.factor.expression for part in parts]
        term = self.labels.get(label.term) or _product(list(map(self._whole, expressions)))
        words = _product(list(map(self._part, parts)))
        if label.term in self.labels and len(parts) != 1:
            words = f"{term}: {label.level}" if label.level else term
        baselines = tuple(
            self._level(part.factor, part.baseline).text
            for part in parts
            if part.baseline is not None and not _is_boolean(part.factor)
        )
        columns = (column for expression in expressions for column in expression.columns)
        return Coefficient(
            label,
            self.labels.get(label.name, words),
            term,
            baselines,
            frozenset(with_inputs(list(self._lags.values()), columns)),
            tuple(sorted(map(self._unlabelled._identity, parts))),
        )

    def _identity(self, part: FactorColumn) -> str:
        """Give a key that is equal for equal columns, whatever a polynomial's highest degree."""
        expression = part.factor.expression
        transforms = [call for call in calls(expression.root) if call.function in _SUFFIX]
        settings = [call.options for call in transforms if call.options.keys() - {"degree", "raw"}]
        levels = part.factor.levels or ()
        baseline = None if part.baseline is None else levels[part.baseline]
        if expression.coding.name != "Treatment":
            return repr((self._part(part).text, expression.coding, levels))
        return repr((self._part(part).text, baseline, settings))

    def _part(self, part: FactorColumn) -> Phrase:
        factor = part.factor
        root = factor.expression.root
        whole = self._whole(factor.expression)
        number = part.position + 1
        if part.contrast is not None:
            if factor.expression.coding.name == "Treatment":
                return self._level(factor, int(part.contrast[:, part.position].argmax()))
            return Phrase(f"{whole.text}: {_contrast(part, part.contrast)}", Binding.FUNCTION)
        if isinstance(root, Call) and root.function == "poly" and not root.is_from_context:
            if _option(root, "raw", False):
                base = self._phrase(root.args[0])
                return _power(base, number) if number > 1 else base
            return Phrase(f"{whole.text} degree {number}", Binding.CLAUSE)
        if factor.width > 1:
            return Phrase(f"{whole.text} {number} of {factor.width}", Binding.CLAUSE)
        return whole

    def _level(self, factor: Factor, code: int) -> Phrase:
        whole = self._whole(factor.expression)
        level = (factor.levels or ())[code]
        if _is_boolean(factor):
            return whole if level else Phrase(f"not {whole.within(Binding.WORD)}", Binding.FUNCTION)
        return Phrase(f"{whole.within(Binding.SUM)}: {_constant(level)}", Binding.FUNCTION)

    def _whole(self, expression: Expression) -> Phrase:
        if expression.name in self.labels:
            return _named(self.labels[expression.name])
        return self._phrase(expression.root)

    def _phrase(self, node: Node) -> Phrase:
        if isinstance(node, Constant):
            is_negative = isinstance(node.value, int | float) and node.value < 0
            return Phrase(_constant(node.value), Binding.SUM if is_negative else Binding.WORD)
        if isinstance(node, Call):
            return self._call(node)
        if node.column in self.labels:
            return _named(self.labels[node.column])
        if lag := self._lags.get(node.column):
            return _lagged(self._phrase(lag.operand), lag)
        return _named(shown_name(node.column))

    def _call(self, call: Call) -> Phrase:
        args = list(map(self._phrase, call.args))
        options = {name: self._phrase(node) for name, node in call.options.items()}
        if not call.is_from_context and args and (phrase := _notation(call, args)):
            return phrase
        name = call.function if call.is_from_context else _RENAMED.get(call.function, call.function)
        texts = [arg.text for arg in args]
        texts += [f"{key.removeprefix('a_')} {value.text}" for key, value in options.items()]
        return Phrase(f"{name}({', '.join(texts)})", Binding.FUNCTION)


def _notation(call: Call, args: list[Phrase]) -> Phrase | None:
    """Write a call as mathematics or prose would, if that is not as f(x)."""
    x = args[0]
    if call.function in _INFIX:
        sign, binding = _INFIX[call.function]
        first = x.within(binding if binding >= Binding.SUM else binding + 1)
        texts = [first, *(arg.within(binding + 1) for arg in args[1:])]
        return Phrase(f" {sign} ".join(texts), binding)
    if call.function in _PREFIX:
        binding = Binding.SUM if call.function == "negative" else Binding.FUNCTION
        return Phrase(_PREFIX[call.function] + x.within(Binding.WORD), binding)
    if call.function in _SUFFIX:
        subject = " by ".join(arg.within(Binding.SUM) for arg in args)
        return Phrase(f"{subject}, {_suffix(call)}", Binding.CLAUSE)
    match call.function, call.args[1:]:
        case "C" | "positive", _:
            return x
        case "square", _:
            return _power(x, 2)
        case "power", [Constant(value=0.5)]:
            return Phrase(f"√{x.within(Binding.WORD)}", Binding.FUNCTION)
        case "power", [Constant(value=int() | float() as power)] if float(power).is_integer():
            return _power(x, int(power))
        case "power", _:
            base, exponent = (arg.within(Binding.WORD) for arg in args)
            return Phrase(f"{base} to the power {exponent}", Binding.CLAUSE)
        case "abs" | "absolute" | "fabs", _:
            return Phrase(f"|{x.text}|")
        case "reciprocal", _:
            return Phrase(f"1 / {x.within(Binding.FUNCTION)}", Binding.PRODUCT)
        case "log1p", _:
            return Phrase(f"log (1 + {x.within(Binding.SUM)})", Binding.FUNCTION)
        case "expm1", _:
            return Phrase(f"exp({x.text}) − 1", Binding.SUM)
        case "floor_divide", _:
            quotient = f"{x.within(Binding.PRODUCT)} / {args[1].within(Binding.FUNCTION)}"
            return Phrase(f"floor({quotient})", Binding.FUNCTION)
        case "where", [_, _]:
            return Phrase(f"{args[1].text} if {x.text}, else {args[2].text}", Binding.CLAUSE)
    return None


def _suffix(call: Call) -> str:
    if not _option(call, "rescale", True):
        return "centred" if _option(call, "center", True) else "unchanged"
    return _SUFFIX[call.function] if _option(call, "center", True) else "scaled"


def _option(call: Call, name: str, default: bool) -> bool:
    given = call.options.get(name)
    return bool(given.value) if isinstance(given, Constant) else default


def _named(text: str) -> Phrase:
    """Treat a name as one word, unless it has an operator, and so may need brackets."""
    if any(sign in text for sign in ("+", " - ", "−", "/", "×", "*", "<", ">", "=")):
        return Phrase(text, Binding.SUM)
    return Phrase(text)


def _power(base: Phrase, exponent: int) -> Phrase:
    has_units = base.text.endswith((")", "]"))
    text = f"({base.text})" if has_units else base.within(Binding.WORD)
    return Phrase(text + superscript(exponent), Binding.FUNCTION)


def _lagged(operand: Phrase, lag: Lag) -> Phrase:
    if lag.is_difference:
        steps = "" if lag.steps == 1 else subscript(lag.steps)
        return Phrase(f"Δ{steps} {operand.within(Binding.FUNCTION)}", Binding.FUNCTION)
    when = f"t {'−' if lag.steps > 0 else '+'} {abs(lag.steps)}"
    return Phrase(f"{operand.within(Binding.FUNCTION)} ({when})", Binding.FUNCTION)


def _product(phrases: list[Phrase]) -> str:
    if len(phrases) == 1:
        return phrases[0].text
    return " × ".join(phrase.within(Binding.PRODUCT) for phrase in phrases) or "Intercept"


def _constant(value: object) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(_constant, value))}}}"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "π" if value == np.pi else f"{value:.15g}".replace("-", "−")
    if isinstance(value, int):
        return str(value).replace("-", "−")
    return "none" if value is None else str(value)


def _is_boolean(factor: Factor) -> bool:
    return all(isinstance(level, bool | np.bool_) for level in factor.levels or ())


def _contrast(part: FactorColumn, contrast: Array) -> str:
    """Say what a column measures, under any coding but treatment."""
    column = contrast[:, part.position]
    levels = list(map(_constant, part.factor.levels or ()))
    first_high = int(column.argmax())
    match part.factor.expression.coding.name:
        case "matrix":
            return f"contrast {part.position + 1}"
        case _ if np.allclose(column, column[0]):
            return "mean"
        case "Sum":
            return f"{levels[first_high]} vs mean"
        case "Diff":
            return f"{levels[first_high]} vs {levels[first_high - 1]}"
        case "Poly":
            degree = part.position + len(levels) - contrast.shape[1]
            return _TRENDS.get(degree, f"degree {degree}")
    return f"Helmert contrast of {levels[first_high]}"


def _parts(design: Design) -> Iterator[list[FactorColumn]]:
    """Give the parts of each column."""
    for piece in design.pieces:
        positions = piece.positions(design.factors)
        baselines = {
            name: _baseline(design.factors[name], contrast) for name, contrast in piece.parts
        }
        for column in range(piece.columns.stop - piece.columns.start):
            yield [
                FactorColumn(
                    design.factors[name], contrast, int(positions[name][column]), baselines[name]
                )
                for name, contrast in piece.parts
            ]


def _baseline(factor: Factor, contrast: Array | None) -> int | None:
    if contrast is None or factor.expression.coding.name != "Treatment":
        return None
    is_coded = contrast.any(axis=1)
    return None if is_coded.all() else int(is_coded.argmin())
