"""Which columns each term gets, under which contrasts and names.

patsy decides this, having been shown only each factor's levels or width, never the rows.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NoReturn

import numpy as np
import patsy
from patsy.builtins import C

from probreg.data.columns import LABELLED, Column, Level, check_numbers
from probreg.data.labels import former_levels
from probreg.design.coding.matching import Spellings
from probreg.errors import ProbregError, listing, nearest
from probreg.formula.expressions import Expression
from probreg.formula.functions import numbers
from probreg.formula.limits import MOST_COLUMNS, MOST_CROSSED
from probreg.formula.parsing import Term
from probreg.numerics.arrays import Array

MOST_POLY_LEVELS = 95  # the limit of R's contr.poly


@dataclass(frozen=True)
class Factor:
    """An expression with what was learned of it: its levels, or its number of columns."""

    expression: Expression
    levels: tuple[Level, ...] | None
    width: int = 1

    @cached_property
    def codes(self) -> dict[Level, int]:
        return {level: code for code, level in enumerate(self.levels or ())}

    def encode(self, column: Column) -> Array:
        """Give numbers, or codes of this factor's levels, matched by value."""
        name = self.expression.name
        if self.levels is None:
            if column.kind in LABELLED:
                check_numbers(column, name)
                raise ProbregError(
                    f"{name!r} was fitted as numbers, but here holds labels such as "
                    f"{listing(column.levels[:3])}. Convert it with pd.to_numeric."
                )
            return numbers(column)
        column = column.labelled()
        present = np.flatnonzero(np.bincount(column.values))
        recoded = np.zeros(len(column.levels), np.int32)
        recoded[present] = [self.codes.get(level, -1) for level in column.levels[present]]
        if len(unseen := np.flatnonzero(recoded < 0)):
            recoded[unseen] = [
                self.codes.get(old, -1)
                for old in former_levels(column.levels[unseen], column.dtype)
            ]
            if (recoded < 0).any():
                self._refuse(column.levels[recoded < 0])
        return recoded.take(column.values)

    def _refuse(self, unseen: Array) -> NoReturn:
        """Name the labels that are like no level, before any that are one in another type."""
        spellings = Spellings(self.expression.name, self.codes)
        new = [label for label in unseen if not spellings.like(label)]
        if not new:
            spellings.check_type(unseen[0])
            new = list(unseen)
        known = map(str, spellings.like(new[0]) or self.codes)
        raise ProbregError(
            f"{self.expression.name!r} has the level {listing(new)}, which the fit has not seen. "
            f"{nearest(new[0], known)} Or remove those rows."
        )

    @property
    def named_baseline(self) -> int | None:
        """The code of the level that `Treatment(...)` names."""
        contrast = self.expression.coding
        if contrast.name != "Treatment" or contrast.argument is None or not self.levels:
            return None
        if contrast.argument in self.codes:
            return self.codes[contrast.argument]
        return int(contrast.argument) % len(self.levels)


@dataclass(frozen=True, eq=False)
class Piece:
    """Neighbouring columns of one term: a product of factors, the leftmost varying fastest."""

    term: Term
    columns: slice
    parts: tuple[tuple[str, Array | None], ...]  # a factor, and its contrast as levels × columns
    levels: dict[str, list[str]]  # what each column stands for, of each factor that has several

    @property
    def width(self) -> int:
        return self.columns.stop - self.columns.start

    def positions(self, factors: dict[str, Factor]) -> dict[str, Array]:
        """Give, for each factor, which of its own columns stands in each column of this piece."""
        widths = [factors[name].width if c is None else c.shape[1] for name, c in self.parts]
        if not widths:
            return {}
        places = np.unravel_index(np.arange(prod(widths)), widths, order="F")
        return {name: place for (name, _), place in zip(self.parts, places, strict=True)}


FactorValues = Callable[[Factor, object], Array]  # from new data, for patsy to build matrices


@dataclass(frozen=True, eq=False)
class _StandIn:
    """What patsy sees of a factor."""

    factor: Factor
    values: FactorValues | None
    origin = None

    def name(self) -> str:
        return self.factor.expression.name

    def memorize_passes_needed(self, state: object, environment: object) -> int:
        return 0

    def eval(self, state: object, data: object) -> object:
        factor = self.factor
        if data is not None and self.values:
            return self.values(factor, data)
        if factor.levels is None:
            return np.zeros((1, factor.width))
        return C(None, _contrast(factor), factor.levels)


def described(
    terms: Iterable[Term], factors: dict[str, Factor], values: FactorValues | None = None
) -> patsy.DesignInfo:
    """Give patsy's DesignInfo. To build matrices, it needs `values(factor, data)`."""
    stand_ins = {name: _StandIn(factor, values) for name, factor in factors.items()}
    asked = [patsy.Term([stand_ins[name] for name in term]) for term in terms]
    return patsy.design_matrix_builders([asked], lambda: [None], patsy.EvalEnvironment([]))[0]


def code(terms: tuple[Term, ...], factors: dict[str, Factor]) -> tuple[list[str], list[Piece]]:
    """Give the names of the design's columns, and the pieces that fill them."""
    _check_size(terms, factors)
    info = described(terms, factors)
    pieces = []
    start = 0
    for term, subterms in info.term_codings.items():
        for subterm in subterms:
            codings = subterm.contrast_matrices
            parts = tuple(
                (f.name(), codings[f].matrix if f in codings else None) for f in subterm.factors
            )
            levels = {
                f.name(): _column_levels(f.factor, codings.get(f))
                for f in subterm.factors
                if f in codings or f.factor.width > 1
            }
            if subterm.num_columns:
                columns = slice(start, start + subterm.num_columns)
                pieces.append(Piece(tuple(f.name() for f in term.factors), columns, parts, levels))
            start += subterm.num_columns
    if len(set(info.column_names)) < start:
        raise ProbregError(
            "Two columns of the design would share a name, such as 'Intercept'. Put the data's "
            "column in backticks, or rename it."
        )
    return info.column_names, pieces


def _column_levels(factor: Factor, coding: patsy.ContrastMatrix | None) -> list[str]:
    if coding is None:
        return [str(column) for column in range(factor.width)]
    # patsy writes [T.level] for a contrast with the baseline, [level] in full, and .Linear.
    is_reduced = len(coding.column_suffixes) < len(coding.matrix)
    opening = "[T." if is_reduced and factor.expression.coding.name == "Treatment" else "["
    return [text.removeprefix(opening).removesuffix("]") for text in coding.column_suffixes]


def _contrast(factor: Factor) -> object:
    name, argument = factor.expression.coding
    levels = factor.levels or ()
    span = factor.expression.span
    if name in ("Treatment", "Sum") and argument is not None and argument not in levels:
        # patsy would take a whole number that is no level for a position, which misleads
        # when the levels are numbers too.
        by_position = isinstance(argument, int) and -len(levels) <= argument < len(levels)
        if not by_position or any(map(_is_numeric, levels)):
            raise span.error(
                f"{argument!r} is not a level of the rows in use. "
                f"{nearest(argument, map(str, levels))}"
            )
    if name in ("matrix", "Poly") and argument is not None:
        try:
            argument = np.array(argument, dtype=float)
        except (TypeError, ValueError):
            argument = np.empty(0)
        has_shape = argument.ndim == (2 if name == "matrix" else 1) and len(argument) == len(levels)
        if not has_shape or not np.isfinite(argument).all():
            raise span.error(f"This needs numbers for each of the {len(levels)} levels in use.")
    if name == "Poly" and len(levels) > MOST_POLY_LEVELS:
        raise span.error(
            f"Polynomial contrasts of over {MOST_POLY_LEVELS} levels are noise. "
            "Use poly(x, degree)."
        )
    if name == "matrix":
        return argument
    return getattr(patsy, name)(*(() if argument is None else (argument,)))


def _is_numeric(level: object) -> bool:
    return not isinstance(level, str) or bool(re.fullmatch(r"[-+]?[\d.]+", level))


def _check_size(terms: tuple[Term, ...], factors: dict[str, Factor]) -> None:
    """Count the columns that patsy will make, without making them."""
    covered: set[tuple[frozenset[str], frozenset[str]]] = set()
    total = 0
    sizes = {}
    for term in terms:
        crossed = {name: len(levels) for name in term if (levels := factors[name].levels)}
        if len(crossed) > MOST_CROSSED:
            raise ProbregError(
                f"The term {':'.join(term)!r} crosses {len(crossed)} categorical variables; the "
                f"limit is {MOST_CROSSED}. Use interactions of a lower order."
            )
        numeric = frozenset(term).difference(crossed)
        subsets = [(frozenset[str](), prod(factors[name].width for name in numeric))]
        for name, count in crossed.items():
            subsets += [(subset | {name}, size * (count - 1)) for subset, size in subsets]
        sizes[term] = sum(size for subset, size in subsets if (numeric, subset) not in covered)
        covered.update((numeric, subset) for subset, _ in subsets)
        total += sizes[term]
        if total > MOST_COLUMNS:
            worst = max(sizes, key=sizes.__getitem__)
            raise ProbregError(
                f"The design would have over {MOST_COLUMNS:,} columns, which is the limit. The "
                f"term {':'.join(worst)!r} alone has {sizes[worst]:,}. Group levels, or drop terms."
            )
