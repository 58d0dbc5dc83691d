"""A model on a sample, which is cheap to alter: the common footing of all rival explanations.

Groups are taken out first. A random effect's prior acts as further rows, which follow the sample's
own, and its covariance over σ² stays as it was fitted. All the rest is then least squares.
"""

from dataclasses import dataclass, replace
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
from probreg.numerics.distributions import f_p_value
from probreg.numerics.groups.absorption import Absorption
from probreg.numerics.groups.shrinkage import Shrinkage
from probreg.numerics.groups.sums import Members, PartialProducts

COLLINEAR = 1e-8  # the share of its length that a column must keep, to add anything
EXACT = 1e-22  # the share of the response's sum of squares that is only rounding
LEAST_ONE_MINUS_H = 1e-6  # under which a row's residual shows nothing
CLIP = 3.0  # sds


class Predictor(NamedTuple):
    """A variable, as the formula first uses it."""

    name: str
    text: str  # as a formula writes it
    factor: str | None  # its name there, unless it enters only as several columns
    values: Array  # numbers, or codes
    is_numeric: bool
    is_alone: bool  # whether it has one term, of its own
    least: float  # over all the rows, if `text` is the column itself


class WithinTransform:
    """Takes the weights, any correlation and the groups out of columns."""

    def __init__(self, sample: Sample, weights: Array) -> None:
        self.batch = sample.batch
        self.weights = weights
        self.root_weights = np.sqrt(weights)
        wide = [Members(sample.batch.values[name], 0) for name in wide_factors(sample.recipe)]
        self.members = [_recoded(members) for members in (*sample.batch.members, *wide)]
        self.groups = None
        self.rank = 0
        self.log_det = 0.0
        self.leverage = np.zeros(sample.size)
        if not self.members:
            return
        self.whitened_members = [
            members._replace(terms=self.whiten(members.values)) for members in self.members
        ]
        products = PartialProducts.of(self.whitened_members, None, sample.size).finished()
        if (fitted := sample.estimate.groups) and fitted.roots:
            self.groups = GroupEffects(Shrinkage(products, fitted.roots), [], [])
            self.log_det = self.groups.system.log_det
        else:
            self.groups = GroupEffects(absorption := Absorption(products), [], [])
            self.rank = absorption.rank.effects
        self.leverage = self.groups.system.variances(self.whitened_members)

    def whiten(self, columns: Array) -> Array:
        return self.batch.decorrelated(Block(columns * self.root_weights)).dense

    def unwhiten(self, columns: Array) -> Array:
        if self.batch.recipe.correlation:
            columns = self.batch.decorrelator.solved(columns)
        return columns / self.root_weights

    def apply(self, columns: Array) -> Array:
        columns = self.whiten(columns)
        if not self.groups:
            return columns
        sums = [members.against(columns).total() for members in self.whitened_members]
        effects = self.groups.system.solve(sums)
        priors = [rows.reshape(len(rows), -1) for rows in self.groups.prior_rows(effects)]
        return np.hstack([left_by(self.whitened_members, effects, columns), *priors])

    def lengths(self, columns: Array) -> Array:
        return np.sqrt(np.maximum(np.square(columns) @ self.weights, 1e-300))


class _Factored(NamedTuple):
    basis: Array  # orthonormal rows
    r: Array
    kept: Array  # the columns that it stands for, each scaled to length 1


class Addition(NamedTuple):
    """What some more columns would do."""

    basis: Array  # of what the model leaves of them
    explained: float
    rss: float  # with them
    df: int  # of that

    @property
    def rank(self) -> int:
        return len(self.basis)

    @property
    def share(self) -> float:
        return self.explained / (self.explained + self.rss)

    def p_value(self, inflation: float = 1.0, df: float = np.inf) -> float:
        if not self.rank or self.df < 1:
            return 1.0
        statistic = self.explained / self.rank / (self.rss / self.df)
        return f_p_value(statistic / inflation, self.rank, min(self.df, df))


@dataclass(frozen=True, eq=False)
class Trial:
    """A response, some columns and weights."""

    sample: Sample
    transform: WithinTransform
    y: Array
    x: Array  # columns × rows
    names: tuple[str, ...]  # of the first columns; those that were added have none
    predictors: dict[str, Predictor]
    variance_slopes: int = 0  # that were fitted to give the weights

    @classmethod
    def of(cls, sample: Sample, variables: dict[str, Variable]) -> "Trial":
        batch = sample.batch
        kept = written_columns(sample.estimate)
        picks = np.zeros((batch.x.width, len(kept)))
        picks[kept, np.arange(len(kept))] = 1
        weights = np.ones(sample.size) if batch.precision is None else batch.precision
        return cls(
            sample,
            WithinTransform(sample, weights),
            numbers(sample.evaluate(sample.recipe.responses[0])),
            batch.x.times(picks),
            tuple(sample.estimate.names[column] for column in kept),
            _predictors(sample, variables),
        )

    @property
    def n(self) -> int:
        return self.sample.size

    @property
    def numeric_predictors(self) -> list[Predictor]:
        return [predictor for predictor in self.predictors.values() if predictor.is_numeric]

    @cached_property
    def _factored(self) -> _Factored:
        return _factor(self.transform.apply(self.x) / self.transform.lengths(self.x)[:, None])

    @property
    def basis(self) -> Array:
        return self._factored.basis

    @cached_property
    def has_constant(self) -> bool:
        return self.sample.estimate.coordinates.has_constant or bool(self.transform.rank)

    @cached_property
    def _centred(self) -> Array:
        return self.y - self.y.mean() * self.has_constant

    @cached_property
    def residuals(self) -> Array:
        """Those of the rows, and then of any priors."""
        return self.residualised(self._centred[None])[0]

    @property
    def e(self) -> Array:
        return self.residuals[: self.n]

    @property
    def fitted(self) -> Array:
        return self.y - self.transform.unwhiten(self.e[None])[0]

    @cached_property
    def _floor(self) -> float:
        return EXACT * float(self.transform.lengths(self._centred)) ** 2 + 1e-300

    @cached_property
    def rss(self) -> float:
        return max(float(self.residuals @ self.residuals), self._floor)

    @property
    def is_exact(self) -> bool:
        return self.rss <= self._floor

    @property
    def df(self) -> int:
        return self.n - len(self.basis) - self.transform.rank

    @property
    def variance(self) -> float:
        return self.rss / max(self.df, 1)

    @cached_property
    def design_leverage(self) -> Array:
        return np.square(self.basis[:, : self.n]).sum(axis=0)

    @cached_property
    def one_minus_h(self) -> Array:
        return 1 - self.design_leverage - self.transform.leverage

    @cached_property
    def has_residual(self) -> Array:
        return self.one_minus_h > LEAST_ONE_MINUS_H

    @cached_property
    def std_residuals(self) -> Array:
        """The residuals at unit variance, or 0 where the model fits a row whatever it is."""
        one_minus_h = np.maximum(self.one_minus_h, LEAST_ONE_MINUS_H)
        return self.e * self.has_residual / np.sqrt(one_minus_h * self.variance)

    @cached_property
    def clipped(self) -> Array:
        """The residuals in their own sds, where no single row can decide a test."""
        return (self.e / np.sqrt(np.mean(np.square(self.e)) + 1e-300)).clip(-CLIP, CLIP)

    @property
    def penalty(self) -> float:
        """BIC's for one parameter, in log-likelihood."""
        return float(np.log(self.n) / 2)

    @property
    def deviance(self) -> float:
        """Up to a constant, for weights and responses of the same geometric mean."""
        return float((self.n - self.transform.rank) * np.log(self.rss) + self.transform.log_det)

    @property
    def penalised_llf(self) -> float:
        """The log-likelihood, less the penalty for the parameters: -BIC / 2."""
        return -self.deviance / 2 - self.penalty * (len(self.basis) + self.variance_slopes)

    @cached_property
    def directions(self) -> dict[str, Array]:
        """For each slope, the unit vector whose product with the errors is its own error."""
        basis, r, kept = self._factored
        duals = scipy.linalg.solve_triangular(r, basis, check_finite=False) if len(r) else basis
        by_column = dict(zip(kept.tolist(), duals, strict=True))
        return {
            self.names[column]: dual / np.linalg.norm(dual)
            for column, dual in sorted(by_column.items())
            if column < len(self.names) and np.ptp(self.x[column])
        }

    def residualised(self, columns: Array) -> Array:
        """Give what the model leaves of some columns, weighted."""
        transformed = self.transform.apply(columns)
        return transformed - transformed @ self.basis.T @ self.basis

    def addition(self, columns: Array) -> Addition:
        basis = _factor(self.residualised(columns) / self.transform.lengths(columns)[:, None]).basis
        coef = basis @ self.residuals
        rss = max(float(np.square(self.residuals - coef @ basis).sum()), self._floor)
        return Addition(basis, float(coef @ coef), rss, self.df - len(basis))

    def adding(self, columns: Array) -> Self:
        return replace(self, x=np.vstack([self.x, columns]))

    def with_dummies_for(self, rows: list[int]) -> Self:
        """Fit some rows exactly, which is to leave them out."""
        return self.adding(np.equal.outer(rows, np.arange(self.n)) * 1.0)

    def without(self, rows: Array | list[int]) -> "Trial":
        kept = np.delete(np.arange(self.n), rows)
        sample = self.sample.take(kept)
        predictors = {
            name: predictor._replace(values=predictor.values[kept])
            for name, predictor in self.predictors.items()
        }
        transform = WithinTransform(sample, self.transform.weights[kept])
        return Trial(sample, transform, self.y[kept], self.x[:, kept], self.names, predictors)

    def can_log(self, predictor: Predictor) -> bool:
        least = predictor.values.min() if self.sample.rate == 1 else predictor.least
        is_plain = predictor.is_alone and predictor.is_numeric and not np.isnan(predictor.least)
        return is_plain and least > 0 and self.has_constant and predictor.factor in self.names

    def with_log_of(self, predictor: Predictor) -> Self:
        logs = np.log(predictor.values)
        text = f"log({predictor.text})"
        column = self.names.index(predictor.factor)
        x = self.x.copy()
        x[column] = logs - logs.mean()
        logged = predictor._replace(text=text, factor=text, values=logs, least=np.nan)
        names = (*self.names[:column], text, *self.names[column + 1 :])
        return replace(self, x=x, names=names, predictors=self.predictors | {logged.name: logged})


def written_columns(estimate: Estimate) -> list[int]:
    """Give the design's columns that a trial holds as they are."""
    recipe = estimate.recipe
    term_columns = recipe.design.term_columns
    wide = {column for name in wide_factors(recipe) for column in term_columns.get((name,), ())}
    return [column for column in estimate.coordinates.kept.tolist() if column not in wide]


def _factor(columns: Array) -> _Factored:
    if len(columns) == 1 and (length := np.linalg.norm(columns)) > COLLINEAR:
        return _Factored(columns / length, np.array([[length]]), np.zeros(1, int))
    q, r, order = scipy.linalg.qr(columns.T, mode="economic", pivoting=True, check_finite=False)
    rank = int((np.abs(r.diagonal()) > COLLINEAR).sum())
    return _Factored(q.T[:rank], r[:rank, :rank], order[:rank])


def _recoded(members: Members) -> Members:
    codes = codes_of(members.codes)
    return Members(codes, int(codes.max()) + 1, members.terms)


def _predictors(sample: Sample, variables: dict[str, Variable]) -> dict[str, Predictor]:
    recipe = sample.recipe
    design = recipe.design
    crossed = {name for term in design.terms if len(term) > 1 for name in term}
    predictors = {}
    for name, factors in design.uses.items():
        unmixed = [factor for factor in factors if len(factor.expression.columns) == 1]
        simple = next((factor for factor in unmixed if factor.levels or factor.width == 1), None)
        moments = variables[name].moments
        if simple:
            expression = simple.expression
            is_bare = moments and expression.bare and recipe.kinds[name] != "date"
            predictors[name] = Predictor(
                name,
                expression.span.text,
                expression.name,
                sample.batch.values[expression.name].ravel(),
                is_numeric=not simple.levels,
                is_alone=len(factors) == 1 and expression.name not in crossed,
                least=moments.low if moments and is_bare else np.nan,
            )
        elif unmixed and moments:
            text = name if name in sample.lag_names else quoted(name)
            values = sample.chunk.columns[name].numbers()
            predictors[name] = Predictor(
                name, text, None, values, is_numeric=True, is_alone=False, least=np.nan
            )
    return predictors


def standardised(values: Array) -> Array:
    centred = values - values.mean(axis=-1, keepdims=True)
    return centred / (np.sqrt(np.square(centred).mean(axis=-1, keepdims=True)) + 1e-300)


def dummies(codes: Array) -> Array:
    """Give a column for each level that is present."""
    return np.equal.outer(np.unique(codes), codes) * 1.0
