"""The seam: what inference, diagnostics and the posterior may know of an estimator's answer.

An estimator joins by giving its coefficients, the coordinates in which their bread is the identity
(which also say what is estimable), the scores of a batch, and the df of a contrast.
"""

from abc import abstractmethod
from functools import cached_property
from typing import Protocol

import numpy as np

from probreg.design.mask import RowCounts
from probreg.design.recipe import Batch, Recipe
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Coordinates, Whitener

SATURATED = 1 - 1e-9  # a leverage past this is 1: the row's residual is zero whatever its error


class Estimate(Protocol):
    """A fitted linear model of one response. It holds no rows, so it can be sent to a worker."""

    recipe: Recipe
    row_counts: RowCounts
    coordinates: Coordinates
    params: Array  # of the user's columns; zero where aliased
    coef: Array  # of the shifted columns and response
    ssr: float  # the weighted sum of squared residuals
    shifted_mean: float  # the weighted mean of the shifted response

    @property
    @abstractmethod
    def df_resid(self) -> int: ...

    @abstractmethod
    def residuals(self, batch: Batch) -> "Residuals":
        """Give a batch's whitened rows and residuals, whose products are its scores."""

    @abstractmethod
    def df(self, directions: Block) -> Array | float:
        """Give the df of the contrasts in these directions, under the model's own covariance."""

    # The rest follows from those.

    @property
    def names(self) -> list[str]:
        return self.recipe.design.names

    @property
    def nobs(self) -> int:
        return self.recipe.observations(self.row_counts)

    @property
    def rank(self) -> int:
        return self.coordinates.rank

    @property
    def df_model(self) -> int:
        return self.rank - self.coordinates.has_constant

    @property
    def response_shift(self) -> float:
        return self.recipe.shift[-1]

    @property
    def mean_response(self) -> float:
        return self.response_shift + self.shifted_mean

    @property
    def sd_response(self) -> float:
        return float(self.coordinates.sd_of(self.ess + self.ssr, self.shifted_mean))

    @cached_property
    def whitened_fit(self) -> Array:
        """The shifted fitted values, in whitened coordinates."""
        return self.coordinates.r @ self.coef

    @cached_property
    def ess(self) -> float:
        """The explained sum of squares, about the mean if the model has a constant."""
        return float(np.square(self.coordinates.centred(self.whitened_fit)).sum())

    @property
    def variance(self) -> float:
        """The unbiased estimate of σ²."""
        return self.ssr / self.df_resid if self.df_resid else np.nan

    @property
    def is_scale_known(self) -> bool:
        return self.recipe.weight_type == "known"

    @property
    def scale(self) -> float:
        """The σ² that inference uses."""
        return 1.0 if self.is_scale_known else self.variance

    @cached_property
    def whitener(self) -> Whitener:
        return Whitener.of(self.coordinates, self.recipe.design.sparse)

    def means(self, x: Block, coef: Array | None = None) -> Array:
        """Give the mean response of shifted rows, or NaN where the data cannot estimate it."""
        means = x.times(self.coef if coef is None else coef) + self.response_shift
        if len(self.coordinates.aliased):
            means[self.coordinates.departs(x).any(axis=0)] = np.nan
        return means


class Residuals:
    """One batch seen through an estimate, in the model multiplied through by √w."""

    def __init__(self, estimate: Estimate, batch: Batch, x: Block, y: Array) -> None:
        self.estimate = estimate
        self.batch = batch
        self.x = x
        self.counts = batch.counts
        self.root_precision = root(batch.precision)
        self.shifted_fit = x.times(estimate.coef)
        self.raw = y - self.shifted_fit
        self.e = weighted(self.raw, self.root_precision)
        self._q: Block | None = None

    @property
    def fitted(self) -> Array:
        return self.shifted_fit + self.estimate.response_shift

    @property
    def q(self) -> Block:
        """The rows as the estimate's whitener works on them."""
        if self._q is None:
            self._q = self.estimate.whitener.rows(self.x).scaled(self.root_precision)
        return self._q

    def whitened(self) -> Array:
        """Give the whitened rows in full, as rank × rows."""
        return self.estimate.whitener.dense(self.q)

    def scores(self, leverage: Array | None = None) -> Block:
        """Give q·e, summed over each row's copies; with their leverage h, divided by √(1 - h)."""
        e = (
            self.e
            if leverage is None
            else self.e / np.sqrt(np.maximum(1 - leverage, 1 - SATURATED))
        )
        return self.q.scaled(weighted(e, self.counts))

    def leverage(self) -> Array:
        return np.minimum(self.estimate.whitener.squares(self.q), 1)
