"""A frozen design, which fills blocks of the design matrix from chunks of rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.source import Chunk
from probreg.design.coding.factors import Factor, Piece, code
from probreg.errors import ProbregError
from probreg.formula.expressions import Scope
from probreg.formula.parsing import Formula, Term
from probreg.numerics.arrays import Array, inner
from probreg.numerics.block import Block, Dummies

SPARSE_FROM = 24  # dummy columns; fewer are quicker to treat like any others
MOST_CACHED_LEVELS = 200  # contrasts take the square of this
Values = dict[str, Array]  # for each factor, its numbers or its codes


class Label(NamedTuple):
    """What a coefficient or a contrast is."""

    name: str  # as tables show it
    term: str  # the term or variable that it belongs to
    level: str = ""  # which of its levels or columns
    baseline: str | None = None  # the level that it is measured against


def term_name(term: Term) -> str:
    return ":".join(term) or "Intercept"


@dataclass(frozen=True, eq=False)
class Design:
    """Terms, with all that was learned about their factors."""

    terms: tuple[Term, ...]  # as written
    factors: dict[str, Factor]
    names: list[str]
    pieces: list[Piece]
    whole: "Design | None" = None  # within which these terms were coded, if it has more

    @classmethod
    def of(cls, terms: tuple[Term, ...], factors: dict[str, Factor]) -> "Design":
        factors = {name: factors[name] for term in terms for name in term}
        names, pieces = code(terms, factors) if terms else ([], [])
        if not names:
            raise ProbregError("The formula has no columns right of ~. Add a term, or write y ~ 1.")
        return cls(terms, factors, names, pieces)

    def without_intercept(self) -> "Design":
        """Leave the constant to absorbed groups. The factors stay coded as they were beside it."""
        if self.width == 1:
            raise ProbregError(
                "Beside absorbed groups the formula needs a slope. For the groups alone, write "
                "'y ~ C(g)' or 'y ~ (1 | g)'."
            )
        pieces = [
            replace(piece, columns=slice(piece.columns.start - 1, piece.columns.stop - 1))
            for piece in self.pieces[1:]
        ]
        return Design(self.terms[1:], self.factors, self.names[1:], pieces)

    def only(self, term: Term) -> "Design":
        """Give one term's columns, coded as they are beside the others."""
        names: list[str] = []
        pieces = []
        for piece in self.pieces:
            if piece.term == term:
                start = len(names)
                names += self.names[piece.columns]
                pieces.append(replace(piece, columns=slice(start, len(names))))
        return Design((term,), {name: self.factors[name] for name in term}, names, pieces, self)

    @property
    def width(self) -> int:
        return len(self.names)

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(self.names)

    @cached_property
    def labels(self) -> list[Label]:
        labels = []
        for piece in self.pieces:
            positions = piece.positions(self.factors)
            for column, name in enumerate(self.names[piece.columns]):
                levels = [
                    piece.levels[factor][positions[factor][column]] for factor in piece.levels
                ]
                labels.append(Label(name, term_name(piece.term), ", ".join(levels)))
        return labels

    @cached_property
    def uses(self) -> dict[str, list[Factor]]:
        """The data's columns that the terms are made from, each with the factors that use it."""
        uses: dict[str, list[Factor]] = {}
        for factor in self.factors.values():
            for column in factor.expression.columns:
                uses.setdefault(column, []).append(factor)
        return uses

    def baseline(self, name: str) -> object:
        """Give the level that a factor's treatment coding leaves out, or None."""
        for piece in self.pieces:
            contrast = dict(piece.parts).get(name)
            if contrast is not None and _is_dummy(contrast) and not contrast.any(axis=1).all():
                return (self.factors[name].levels or ())[int(contrast.any(axis=1).argmin())]
        return None

    @cached_property
    def baseline_columns(self) -> Array:
        """The columns of a level named in `Treatment(...)`, where its factor is coded in full.

        If they prove to be aliased with others, as in an event study, these are the ones to drop.
        """
        is_baseline = np.zeros(self.width, bool)
        for piece in self.pieces:
            for name, contrast in piece.parts:
                baseline = self.factors[name].named_baseline
                if contrast is not None and baseline is not None:
                    positions = piece.positions(self.factors)[name]
                    is_baseline[piece.columns] |= contrast[baseline, positions] != 0
        return np.flatnonzero(is_baseline & (self.constant == 0))

    @cached_property
    def term_columns(self) -> dict[Term, list[int]]:
        """The columns of each term, in the design's order."""
        columns: dict[Term, list[int]] = {}
        for piece in self.pieces:
            columns.setdefault(piece.term, []).extend(range(self.width)[piece.columns])
        return columns

    @cached_property
    def variable_columns(self) -> dict[str, list[int]]:
        """The columns that each of the data's variables has a part in."""
        columns: dict[str, list[int]] = {variable: [] for variable in self.uses}
        for term, positions in self.term_columns.items():
            expressions = (self.factors[name].expression for name in term)
            for variable in {name for expression in expressions for name in expression.columns}:
                columns[variable] += positions
        return columns

    @cached_property
    def constant(self) -> Array:
        """The combination of columns that is 1 in every row by construction, or zeros."""
        constant = np.zeros(self.width)
        first = self.pieces[0]
        combination = np.ones(1)
        for _, contrast in first.parts:
            if contrast is None:
                return constant
            # Full dummies sum to 1; the other full codings have 1 as their first column.
            candidates = (np.ones(contrast.shape[1]), np.eye(1, contrast.shape[1])[0])
            weights = next((row for row in candidates if (contrast @ row == 1).all()), None)
            if weights is None:
                return constant
            combination = np.kron(weights, combination)
        constant[first.columns] = combination
        return constant

    @cached_property
    def _lookups(self) -> dict[Piece, list[Array | None]]:
        """For each piece that is held sparse, the column of each level of each part, or -1."""
        lookups = {}
        for piece in self.pieces:
            contrasts = [contrast for _, contrast in piece.parts if contrast is not None]
            if np.prod([c.shape[1] for c in contrasts]) > 2 and all(map(_is_dummy, contrasts)):
                lookups[piece] = [_column_of_level(contrast) for _, contrast in piece.parts]
        width = sum(piece.width for piece in lookups)
        return lookups if width >= SPARSE_FROM else {}

    @property
    def sparse(self) -> bool:
        return bool(self._lookups)

    @cached_property
    def dense_columns(self) -> Array:
        dense = np.ones(self.width, bool)
        for piece in self._lookups:
            dense[piece.columns] = False
        return np.flatnonzero(dense)

    def evaluate(self, chunk: Chunk, scope: Scope) -> Values:
        return {
            name: factor.encode(factor.expression.evaluate(chunk, scope))
            for name, factor in self.factors.items()
        }

    def fill(self, values: Values, size: int, shift: Array, sparse: bool, spare: int = 0) -> Block:
        """Give the columns less `shift`, followed by `spare` unfilled ones."""
        lookups = self._lookups if sparse else {}
        dense = np.empty(((len(self.dense_columns) if lookups else self.width) + spare, size))
        start = 0
        sparse_parts = []
        for piece in self.pieces:
            if piece in lookups:
                sparse_parts.append(_sparse_entries(piece, lookups[piece], values))
            else:
                stop = start + piece.width
                np.subtract(
                    piece_values(piece, values), shift[piece.columns, None], out=dense[start:stop]
                )
                start = stop
        if not sparse_parts:
            return Block(dense)
        columns, entries = (np.vstack(part) for part in zip(*sparse_parts, strict=True))
        dense_at = np.r_[self.dense_columns, self.width : self.width + spare]
        return Block(dense, Dummies(columns, entries, dense_at, self.width + spare))

    def first_means(self, head: Chunk, scope: Scope) -> Array:
        """Give a shift for each column: its mean in these rows, if a constant can take that up."""
        zeros = np.zeros(self.width)
        columns = self.fill(self.evaluate(head, scope), head.size, zeros, sparse=False).dense
        return columns.mean(axis=1) * (self.constant == 0) * self.constant.any()

    def sums(self, piece: Piece, values: Values, weights: Array) -> Array:
        """Give the weighted sum over the rows of each column of a piece."""
        if piece not in self._lookups:
            return inner(np.atleast_2d(piece_values(piece, values)), weights)
        columns, entries = _sparse_entries(piece, self._lookups[piece], values)
        columns, entries = np.broadcast_arrays(columns, entries * weights)
        totals = np.bincount(columns.ravel(), entries.ravel(), piece.columns.stop)
        return totals[piece.columns]


@dataclass(frozen=True)
class _DesignKey:
    """The arguments of `Design.of`, equal to others that would give the same design."""

    signature: str
    terms: tuple[Term, ...]
    factors: dict[str, Factor] = field(compare=False)


@lru_cache(maxsize=64)
def _cached_design(key: _DesignKey) -> Design:
    return Design.of(key.terms, key.factors)


def recent_design(formula: Formula, factors: dict[str, Factor]) -> Design:
    """Give a design from a cache, since patsy takes longer to code one than a small fit does."""
    if any(len(factor.levels or ()) > MOST_CACHED_LEVELS for factor in factors.values()):
        return Design.of(formula.terms, factors)
    traits = [
        (factor.expression.root, factor.expression.coding, factor.levels, factor.width)
        for factor in factors.values()
    ]
    # repr() tells the level 1 from 1.0 and True, and shows constants taken from the context.
    return _cached_design(_DesignKey(repr([formula.text, traits]), formula.terms, factors))


def piece_values(piece: Piece, values: Values) -> Array | float:
    """Give a piece's columns, as columns × rows."""
    if len(piece.parts) == 1 and piece.parts[0][1] is None:
        return values[piece.parts[0][0]]
    parts = [
        np.atleast_2d(values[name]) if contrast is None else _coded(contrast, values[name])
        for name, contrast in piece.parts
    ]
    return reduce(lambda a, b: _outer(np.multiply, a, b), parts) if parts else 1.0


def _coded(contrast: Array, codes: Array) -> Array:
    # Taking columns is several times quicker for each row, but copies the contrast first.
    return contrast.T.take(codes, axis=1) if len(codes) > len(contrast) else contrast[codes].T


def _outer(combine: np.ufunc, fast: Array, slow: Array) -> Array:
    both = combine(fast[None], slow[:, None])
    return both.reshape(-1, both.shape[-1])


def _column_of_level(dummies: Array | None) -> Array | None:
    if dummies is None:
        return None
    return np.where(dummies.any(axis=1), dummies.argmax(axis=1), -1).astype(np.int32)


def _sparse_entries(
    piece: Piece, lookups: list[Array | None], values: Values
) -> tuple[Array, Array]:
    """Give the columns in which each row may be nonzero, and its entries there."""
    columns = np.full((1, 1), piece.columns.start, np.int32)
    entries = np.ones((1, 1))
    stride = 1
    for (name, contrast), lookup in zip(piece.parts, lookups, strict=True):
        if contrast is None or lookup is None:
            entry = np.atleast_2d(values[name])
            column = np.arange(len(entry), dtype=np.int32)[:, None]
            width = len(entry)
        else:
            column = lookup.take(values[name])[None]
            width = contrast.shape[1]
            entry = column >= 0
            column = np.maximum(column, 0)
        columns = _outer(np.add, columns, column * stride)
        entries = _outer(np.multiply, entries, entry)
        stride *= width
    return columns, entries


def _is_dummy(contrast: Array) -> bool:
    return bool(((contrast == 0) | (contrast == 1)).all() and contrast.sum(axis=1).max() <= 1)
