"""Least squares: y ~ N(Xβ, σ²/w), by maximum likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from probreg.data.threads import factorising
from probreg.design.coding.design import Design
from probreg.design.mask import RowCounts
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted
from probreg.estimators.description import Description, Feature, Kind
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.arrays import Array
from probreg.numerics.solve import Solution, first_gram, solve
from probreg.spelling import per_reader

_OF_OTHER_KINDS = {
    Feature.ROW_WEIGHTS,
    Feature.KENWARD_ROGER,
    Feature.ERROR_COV,
    Feature.RSQUARED_WITHIN,
    Feature.RSQUARED_CONDITIONAL,
    Feature.GROUP_EFFECTS,
    Feature.GROUP_COV,
}
LEAST_SQUARES = Kind("least_squares", "least squares", frozenset(Feature) - _OF_OTHER_KINDS)


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquares(Estimate):
    """The least-squares estimate for one response."""

    kind = LEAST_SQUARES
    saved_fields: ClassVar[Mapping[str, str]] = {"maximised_llf": "maximised_llf"}

    maximised_llf: float | None = None  # over the weights too, if these are REML's

    def residuals(self, batch: Batch) -> Residuals:
        return Residuals(self, batch, batch.x, batch.y[0])

    @property
    def description(self) -> Description:
        name = "rsquared" if self.coordinates.has_constant else "rsquared_uncentred"
        figures = {name: self.rsquared, "rsquared_adj": self.rsquared_adj, "sigma": self.sigma}
        method = "WLS" if self.recipe.has_precisions else "OLS"
        return Description("Survey regression" if self.recipe.survey else method, figures)

    @property
    def rsquared_adj(self) -> float:
        if not self.df_resid:
            return np.nan
        return 1 - (1 - self.rsquared) * (self.df_model + self.df_resid) / self.df_resid

    @property
    def llf(self) -> float:
        """The log-likelihood. Precise rows raise it, by ½·log|Λ|."""
        if self.recipe.has_sampling_weights:  # its rows were not drawn from the model
            return np.nan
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


def _solved(rows: Rows, solver: str) -> Solution:
    problem = rows.problem()
    width = rows.recipe.design.width
    whole = rows.source.rows
    # The rows are counted during the first pass, unless they may be too few for it to be made.
    gram = None if whole and whole.size < width else first_gram(problem, solver)
    counts = rows.row_counts
    nobs = rows.recipe.observations(counts)
    if nobs >= width or _may_have_empty_cells(rows.recipe.design):
        with factorising(width):
            solution = solve(problem, solver, gram, counts.used)
        if nobs >= width or nobs > solution.coordinates.rank:
            return solution
    dropped = counts.given - counts.used
    remark = f" ({dropped:,} were dropped)" if dropped else ""
    raise ProbregError(
        f"There are {counted(nobs, 'row')}{remark} for {counted(width, 'column')}, too few for "
        f"least squares. Use {per_reader('probreg.ridge', '--method ridge')}, or fewer terms."
    )


def _may_have_empty_cells(design: Design) -> bool:
    """Crossing nested factors makes many columns of zeros, which need no rows."""
    return any(sum(bool(design.factors[name].levels) for name in term) > 1 for term in design.terms)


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
