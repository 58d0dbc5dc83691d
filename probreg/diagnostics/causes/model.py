"""A model on a sample, which is cheap to alter: the common footing of all the rivals.

The fit's own weights, correlation and groups are taken out first, by the estimators' code, and
stay as they were fitted. A random effect's prior acts as further rows, after the sample's own.
What the search adds to the errors is a filter that whitens the rest. All else is least squares.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy

from probreg.design.variables import Variable
from probreg.diagnostics.causes.sample import Sample, codes_of, wide_factors
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import GroupEffects, left_by
from probreg.formula.functions import numbers
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.numerics.groups.absorption import Absorption
from probreg.numerics.groups.shrinkage import Shrinkage
from probreg.numerics.groups.sums import Members, PartialProducts

FEWEST_LEVELS = 10  # of a grouping, unless they are equal blocks. Fewer make a predictor.
ROUNDING = 1e-8  # a share of a length, or of a row's variance, under which nothing is left

Filter = Callable[[Array], Array]  # whitens columns × rows


class Predictor(NamedTuple):
    """A variable, as the formula first uses it."""

    name: str
    text: str  # as a formula writes it
    factor: str | None  # its name there, unless it enters only as several columns
    values: Array  # numbers, or codes
    is_numeric: bool
    terms: tuple[str, ...]  # the factors that use it, if none of them involves another variable
    can_log: bool = False

    @property
    def is_alone(self) -> bool:
        """Whether it has one term, of its own."""
        return self.terms == (self.factor,)

    @property
    def is_grouping(self) -> bool:
        """Whether it is a factor with so many levels that they are units, and no comparison."""
        return not self.is_numeric and self.values.max() + 1 >= FEWEST_LEVELS


class Within:
    """Takes the fit's weights, correlation and groups out of columns."""

    def __init__(self, sample: Sample, is_pooled: bool = False) -> None:
        self.batch = batch = sample.batch
        self.root_weights = np.sqrt(
            np.ones(sample.size) if batch.precision is None else batch.precision
        )
        wide = [Members(batch.values[name], 0) for name in wide_factors(sample.recipe)]
        self.members = [] if is_pooled else list(map(_recoded, (*batch.members, *wide)))
        self.rank = 0
        self.leverage = np.zeros(sample.size)
        if not self.members:
            return
        self.whitened = [part._replace(terms=self.whiten(part.values)) for part in self.members]
        products = PartialProducts.of(self.whitened, None, sample.size).finished()
        if (fitted := sample.estimate.groups) and fitted.roots:
            self.groups = GroupEffects(Shrinkage(products, fitted.roots), [], [])
        else:
            self.groups = GroupEffects(absorption := Absorption(products), [], [])
            self.rank = absorption.rank.effects
        self.leverage = self.groups.system.variances(self.whitened)

    def whiten(self, columns: Array) -> Array:
        return self.batch.decorrelated(Block(columns * self.root_weights)).dense

    def unwhiten(self, columns: Array) -> Array:
        if self.batch.recipe.correlation:
            columns = self.batch.decorrelator.solved(columns)
        return columns / self.root_weights

    def without_groups(self, whitened: Array) -> Array:
        if not self.members:
            return whitened
        sums = [members.against(whitened).total() for members in self.whitened]
        effects = self.groups.system.solve(sums)
        priors = [rows.reshape(len(rows), -1) for rows in self.groups.prior_rows(effects)]
        return np.hstack([left_by(self.whitened, effects, whitened), *priors])


@dataclass(frozen=True, eq=False)
class Model:
    """A response, some columns, and the filters of its errors."""

    sample: Sample
    within: Within
    y: Array
    x: Array  # columns × rows
    terms: tuple[str, ...]  # of each column
    names: tuple[str, ...]  # of each column, or "" for one that the search added
    predictors: dict[str, Predictor]
    filters: dict[str, Filter] = field(default_factory=dict)

    @classmethod
    def of(cls, sample: Sample, variables: dict[str, Variable]) -> Self:
        design = sample.recipe.design
        kept = written_columns(sample.estimate)
        picks = np.zeros((design.width, len(kept)))
        picks[kept, np.arange(len(kept))] = 1
        terms = {j: ":".join(term) for term, at in design.term_columns.items() for j in at}
        return cls(
            sample,
            Within(sample),
            numbers(sample.evaluate(sample.recipe.responses[0])),
            sample.batch.x.times(picks),
            tuple(terms.get(column, "") for column in kept),
            tuple(design.names[column] for column in kept),
            _predictors(sample, variables),
        )

    def adding(self, columns: Array, term: str = "", instead_of: Sequence[str] = ()) -> Self:
        kept = [j for j, old in enumerate(self.terms) if old not in instead_of]
        return replace(
            self,
            x=np.vstack([self.x[kept], columns]),
            terms=(*(self.terms[j] for j in kept), *[term] * len(columns)),
            names=(*(self.names[j] for j in kept), *[term * (len(columns) == 1)] * len(columns)),
        )

    def filtering(self, name: str, new: Filter) -> Self:
        return replace(self, filters=self.filters | {name: new})

    def without(self, rows: Array) -> Self:
        """Leave out some rows, and the filters that were made for them all."""
        kept = np.delete(np.arange(self.n), rows)
        sample = self.sample.take(kept)
        predictors = {
            name: predictor._replace(values=predictor.values[kept])
            for name, predictor in self.predictors.items()
        }
        parts = sample, Within(sample), self.y[kept], self.x[:, kept]
        return type(self)(*parts, self.terms, self.names, predictors)

    @cached_property
    def unfiltered(self) -> Self:
        return replace(self, filters={}) if self.filters else self

    def filtered(self, columns: Array) -> Array:
        for whiten in self.filters.values():
            columns = np.hstack([whiten(columns[:, : self.n]), columns[:, self.n :]])
        return columns

    def whitened(self, columns: Array) -> Array:
        return self.filtered(self.within.without_groups(self.within.whiten(columns)))

    def unit_columns(self, columns: Array) -> Array:
        """Whiten columns of length 1, so that what is left of them can be told from rounding."""
        lengths = np.sqrt(np.square(columns) @ np.square(self.within.root_weights))
        return self.whitened(columns) / (lengths[:, None] + 1e-300)

    @property
    def n(self) -> int:
        return self.sample.size

    @property
    def numeric(self) -> list[Predictor]:
        return [predictor for predictor in self.predictors.values() if predictor.is_numeric]

    @property
    def has_constant(self) -> bool:
        return self.sample.estimate.coordinates.has_constant or bool(self.within.rank)

    @cached_property
    def _factored(self) -> tuple[Array, Array, Array]:
        columns = self.unit_columns(self.x).T
        q, r, order = scipy.linalg.qr(columns, mode="economic", pivoting=True, check_finite=False)
        rank = int((np.abs(r.diagonal()) > ROUNDING).sum())
        return q.T[:rank], r[:rank, :rank], order[:rank]

    @property
    def basis(self) -> Array:
        return self._factored[0]

    @cached_property
    def _response(self) -> Array:
        return self.whitened(self.y[None] - self.y.mean() * self.has_constant)[0]

    @cached_property
    def residuals(self) -> Array:
        """Those of the rows, and then of any priors."""
        return self._response - self.basis @ self._response @ self.basis

    @property
    def e(self) -> Array:
        return self.residuals[: self.n]

    @cached_property
    def fitted(self) -> Array:
        return self.y - self.within.unwhiten(self.unfiltered.e[None])[0]

    @cached_property
    def least_rss(self) -> float:
        """What rounding alone may leave."""
        return 1e-22 * float(self._response @ self._response) + 1e-300

    @cached_property
    def rss(self) -> float:
        return max(float(self.residuals @ self.residuals), self.least_rss)

    @property
    def df(self) -> int:
        return self.n - len(self.basis) - self.within.rank

    @property
    def variance(self) -> float:
        return self.rss / max(self.df, 1)

    @cached_property
    def leverage(self) -> Array:
        """The part that comes through the columns."""
        return np.square(self.basis[:, : self.n]).sum(axis=0)

    @cached_property
    def one_minus_h(self) -> Array:
        return np.maximum(1 - self.leverage - self.within.leverage, ROUNDING)

    @cached_property
    def has_residual(self) -> Array:
        return self.one_minus_h > 100 * ROUNDING

    @cached_property
    def std_residuals(self) -> Array:
        """The residuals at unit variance, or 0 where the model fits a row whatever it is."""
        return self.e * self.has_residual / np.sqrt(self.one_minus_h * self.variance)

    @cached_property
    def directions(self) -> dict[int, Array]:
        """For each slope's column, the unit vector whose product with the errors is its error."""
        basis, r, kept = self._factored
        duals = scipy.linalg.solve_triangular(r, basis, check_finite=False) if len(r) else basis
        return {
            column: dual / np.linalg.norm(dual)
            for column, dual in sorted(dict(zip(kept.tolist(), duals, strict=True)).items())
            if np.ptp(self.x[column])
        }

    def slope(self, column: int) -> tuple[float, float]:
        """Give a coefficient and its classical standard error."""
        direction = self.directions[column]
        length = float(self.whitened(self.x[[column]])[0] @ direction)
        return float(direction @ self._response) / length, self.variance**0.5 / length

    def explained(self, columns: Array) -> tuple[float, int]:
        """Give the sum of squares that more columns would explain, and their rank."""
        columns = self.unit_columns(columns)
        shared = columns @ self.basis.T
        squares, axes = np.linalg.eigh(columns @ columns.T - shared @ shared.T)
        is_new = squares > ROUNDING / 100
        parts = np.square(columns @ self.residuals @ axes[:, is_new]) / squares[is_new]
        return min(float(parts.sum()), self.rss - self.least_rss), len(parts)


def written_columns(estimate: Estimate) -> list[int]:
    """Give the design's columns that a model holds as they are."""
    recipe = estimate.recipe
    term_columns = recipe.design.term_columns
    wide = {column for name in wide_factors(recipe) for column in term_columns.get((name,), ())}
    return [column for column in estimate.coordinates.kept.tolist() if column not in wide]


def _recoded(members: Members) -> Members:
    codes = codes_of(members.codes)
    return Members(codes, int(codes.max()) + 1, members.terms)


def _predictors(sample: Sample, variables: dict[str, Variable]) -> dict[str, Predictor]:
    recipe = sample.recipe
    crossed = {name for term in recipe.design.terms if len(term) > 1 for name in term}
    predictors = {}
    for name, factors in recipe.design.uses.items():
        unmixed = [factor for factor in factors if len(factor.expression.columns) == 1]
        terms = tuple(factor.expression.name for factor in unmixed)
        if len(unmixed) < len(factors) or crossed.intersection(terms):
            terms = ()
        moments = variables[name].moments
        if simple := next((part for part in unmixed if part.levels or part.width == 1), None):
            text, factor = simple.expression.span.text, simple.expression.name
            is_amount = simple.expression.bare and recipe.kinds[name] != "date"
            can_log = bool(is_amount and moments and moments.low > 0 and terms == (factor,))
            values = sample.batch.values[factor].ravel()
            predictors[name] = Predictor(
                name, text, factor, values, not simple.levels, terms, can_log
            )
        elif unmixed and moments:
            text = name if name in sample.lag_names else quoted(name)
            values = sample.chunk.columns[name].numbers()
            predictors[name] = Predictor(name, text, None, values, True, terms)
    return predictors


def standardised(values: Array) -> Array:
    centred = values - values.mean(axis=-1, keepdims=True)
    return centred / (np.sqrt(np.square(centred).mean(axis=-1, keepdims=True)) + 1e-300)


def dummies(codes: Array) -> Array:
    """Give a column for each level that is present, but the first."""
    return np.equal.outer(np.unique(codes)[1:], codes) * 1.0


def level_means(codes: Array, values: Array) -> Array:
    """Give each row the mean of its level."""
    return (np.bincount(codes, values) / np.maximum(np.bincount(codes), 1))[codes]
