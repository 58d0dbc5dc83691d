"""Least squares: y ~ N(Xβ, σ²/w), by maximum likelihood."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probreg.data.threads import workers
from probreg.design.mask import RowCounts
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Coordinates
from probreg.numerics.solve import Solution, first_gram, solve
from probreg.numerics.sums import Moments
from probreg.spelling import per_reader

# Woken to factorise so many columns, BLAS's threads save nothing, and spin through the next pass.
SINGLE_THREADED_COLUMNS = range(48, 800)


@dataclass(frozen=True, eq=False)
class LeastSquares(Estimate):
    """The least-squares estimate for one response."""

    recipe: Recipe
    row_counts: RowCounts
    coordinates: Coordinates
    params: Array
    coef: Array
    ssr: float
    shifted_mean: float
    solver: str  # the route that was taken
    maximised_llf: float | None = None  # over the weights too, if these are REML's

    @property
    def df_resid(self) -> int:
        return self.nobs - self.parameters

    def residuals(self, batch: Batch) -> Residuals:
        return Residuals(self, batch, batch.x, batch.y[0])

    def df(self, directions: Block) -> Array | float:
        return self.df_scale

    @property
    def is_constant(self) -> bool:
        """Whether the response does not vary."""
        if self.ssr or not self.coordinates.has_constant:
            return False
        return self.sd_response <= 1e-15 * abs(self.mean_response)

    @property
    def rsquared(self) -> float:
        total = self.ess + self.ssr
        if self.is_constant or not total:
            return np.nan
        return self.ess / total if self.df_model else 0.0

    @property
    def rsquared_adj(self) -> float:
        if not self.df_resid:
            return np.nan
        return 1 - (1 - self.rsquared) * (self.df_model + self.df_resid) / self.df_resid

    @property
    def llf(self) -> float:
        """The log-likelihood. Precise rows raise it, by ½·log|Λ|."""
        if self.maximised_llf is not None:
            return self.maximised_llf
        n = self.nobs
        half_log_det = self.half_log_weights
        if self.is_scale_known:
            return float(half_log_det - (n * np.log(2 * np.pi) + self.ssr) / 2)
        if not self.ssr:
            return np.inf if self.df_resid else np.nan
        return float(half_log_det - n / 2 * (np.log(2 * np.pi * self.ssr / n) + 1))

    @property
    def half_log_weights(self) -> float:
        """A variance model's weights have a geometric mean of 1, and add nothing here."""
        return self.row_counts.log_weight / 2 if self.recipe.has_given_precisions else 0.0

    @property
    def parameter_count(self) -> int:
        """As AIC and BIC count them: a variance model's slopes, but not the overall scale."""
        log_variance = self.recipe.log_variance
        return self.parameters + (len(log_variance.gamma) - 1 if log_variance else 0)

    @property
    def aic(self) -> float:
        return 2 * self.parameter_count - 2 * self.llf

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs) * self.parameter_count - 2 * self.llf)


class Responses(NamedTuple):
    """The estimates for several responses on one design."""

    estimates: list[LeastSquares]
    products: Array  # the weighted sums of products of their residuals


def least_squares(rows: Rows, solver: str = "auto") -> LeastSquares:
    return _estimate(_solved(rows, solver), 0, rows.recipe, rows.row_counts)


def several_responses(rows: Rows, solver: str) -> Responses:
    """Fit each response, from one pass."""
    solution = _solved(rows, solver)
    estimates = [
        _estimate(solution, index, _of_one_response(rows.recipe, index), rows.row_counts)
        for index in range(len(rows.recipe.responses))
    ]
    return Responses(estimates, solution.products)


def factorising(width: int) -> AbstractContextManager[object]:
    return workers() if width in SINGLE_THREADED_COLUMNS else nullcontext()


def _solved(rows: Rows, solver: str) -> Solution:
    problem = rows.problem()
    width = rows.recipe.design.width
    whole = rows.source.rows
    # The rows are counted during the first pass, unless they may be too few for it to be made.
    gram = None if whole and whole.size < width else first_gram(problem, solver)
    counts = rows.row_counts
    if (nobs := rows.recipe.observations(counts)) < width:
        dropped = counts.given - counts.used
        remark = f" ({dropped:,} were dropped)" if dropped else ""
        raise ProbregError(
            f"There are {counted(nobs, 'row')}{remark} for {counted(width, 'column')}, too few for "
            f"least squares. Use {per_reader('probreg.ridge', '--method ridge')}, or fewer terms."
        )
    with factorising(width):
        return solve(problem, solver, gram, counts.used)


def _estimate(solution: Solution, index: int, recipe: Recipe, counts: RowCounts) -> LeastSquares:
    return LeastSquares(
        recipe=recipe,
        row_counts=counts,
        coordinates=solution.coordinates,
        params=np.ascontiguousarray(solution.params[:, index]),
        coef=np.ascontiguousarray(solution.coef[:, index]),
        ssr=float(solution.products[index, index]),
        shifted_mean=float(solution.means[index]),
        solver=solution.method,
    )


def _of_one_response(recipe: Recipe, index: int) -> Recipe:
    response = recipe.responses[index]
    right_side = recipe.formula[recipe.responses[-1].span.stop :].partition("~")[2]
    width = recipe.design.width
    return replace(
        recipe,
        formula=f"{response.span.text} ~{right_side}",
        responses=(response,),
        shift=np.append(recipe.shift[:width], recipe.shift[width + index]),
    )


class UnweightedFit(NamedTuple):
    """How well a model fits, with every row counted alike."""

    rsquared: float
    rmse: float


def unweighted_fit(estimate: LeastSquares, rows: Rows) -> UnweightedFit:
    recipe = estimate.recipe
    if not (recipe.has_precisions or recipe.is_mixed) or not estimate.ssr:
        return UnweightedFit(estimate.rsquared, float(np.sqrt(estimate.ssr / estimate.nobs)))

    def measure(batch: Batch) -> tuple[Moments, Moments]:
        raw = estimate.residuals(batch).raw
        return Moments.of(raw, batch.counts), Moments.of(batch.y[0], batch.counts)

    residuals, response = rows.total(measure)
    unexplained = residuals.sd**2 + residuals.mean**2
    is_centred = estimate.coordinates.has_constant or recipe.absorbs
    total = response.sd**2 + (0 if is_centred else response.mean**2)
    return UnweightedFit(float(1 - unexplained / total), float(np.sqrt(unexplained)))
