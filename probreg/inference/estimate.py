"""A least-squares estimate. It holds no rows, so it can be saved or sent to a worker."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probreg.core.arrays import Array, root, weighted
from probreg.core.block import Block
from probreg.core.solution import Solution, Whitener
from probreg.core.solve import first_gram, solve
from probreg.core.sums import Moments
from probreg.data.threads import workers
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.design.table import Census
from probreg.errors import ProbregError, counted, listing

MIDDLING = range(48, 800)  # columns


@dataclass(frozen=True, eq=False)
class Estimate:
    """The model y ~ N(Xβ, σ²/w), fitted. Scalar statistics are those of the first response."""

    recipe: Recipe
    solution: Solution
    census: Census

    @property
    def names(self) -> list[str]:
        return self.recipe.design.names

    @property
    def nobs(self) -> int:
        return count_of(self.recipe, self.census)

    @property
    def df_resid(self) -> int:
        return self.nobs - self.solution.rank

    @property
    def df_model(self) -> int:
        return self.solution.rank - self.solution.has_constant

    @property
    def ssr(self) -> float:
        return float(self.solution.products[0, 0])

    @property
    def ess(self) -> float:
        return float(np.square(self.solution.centred(self.solution.fitted)[:, 0]).sum())

    @property
    def variance(self) -> float:
        """The unbiased estimate of σ²."""
        return self.ssr / self.df_resid if self.df_resid else np.nan

    @property
    def known(self) -> bool:
        return self.recipe.weight_type == "known"

    @property
    def scale(self) -> float:
        """The σ² that inference uses."""
        return 1.0 if self.known else self.variance

    @property
    def is_constant(self) -> bool:
        """Whether the response does not vary."""
        level = abs(self.solution.mean_response)
        return (
            not self.ssr and self.solution.has_constant and self.solution.sds[-1] <= 1e-15 * level
        )

    @property
    def rsquared(self) -> float:
        total = self.ess + self.ssr
        return np.nan if self.is_constant or not total else self.ess / total * bool(self.df_model)

    @property
    def llf(self) -> float:
        """The log-likelihood. Precise rows raise it, by ½·log|Λ|."""
        n = self.nobs
        # A variance model's weights have a geometric mean of 1, and add nothing here.
        half_log_det = 0 if self.recipe.weight_type == "frequency" else self.census.log_weight / 2
        if self.known:
            return float(half_log_det - (n * np.log(2 * np.pi) + self.ssr) / 2)
        return (
            float(half_log_det - n / 2 * (np.log(2 * np.pi * self.ssr / n) + 1))
            if self.ssr
            else np.inf
        )

    @property
    def parameter_count(self) -> int:
        """As AIC and BIC count them: a variance model's slopes, but not the overall scale."""
        spread = self.recipe.spread
        return self.solution.rank + (len(spread.gamma) - 1 if spread else 0)

    @cached_property
    def params(self) -> Array:
        return self.blanked(self.solution.params[:, 0])

    @cached_property
    def whitener(self) -> Whitener:
        return Whitener.of(self.solution, self.recipe.design.sparse)

    def blanked(self, by_column: Array) -> Array:
        """Copy values that run over the columns, with NaN for the aliased ones."""
        values = np.array(by_column, dtype=float)
        if self.solution.rank < self.solution.width:
            values[self.solution.aliased] = np.nan
        return values

    def response(self, index: int) -> "Estimate":
        """Narrow to one of several responses."""
        solution, response = self.solution.response(index), self.recipe.responses[index]
        formula = (
            f"{response.span.text} "
            f"~{self.recipe.formula[self.recipe.responses[-1].span.stop :].partition('~')[2]}"
        )
        recipe = replace(self.recipe, formula=formula, responses=(response,), shift=solution.shift)
        return Estimate(recipe, solution, self.census)


def count_of(recipe: Recipe, census: Census) -> int:
    return round(census.weight) if recipe.weight_type == "frequency" else census.used


def least_squares(rows: Rows, solver: str = "auto") -> Estimate:
    problem, k = rows.problem(), rows.recipe.design.width
    whole = rows.table.source.rows
    # The rows are counted during the first pass, unless they may be too few for it to be made.
    gram = None if whole and whole.size < k else first_gram(problem, solver)
    census = rows.table.census
    if (nobs := count_of(rows.recipe, census)) < k:
        dropped = (
            f" ({census.given - census.used:,} were dropped)" if census.given > census.used else ""
        )
        raise ProbregError(
            f"There are {counted(nobs, 'row')}{dropped} for {counted(k, 'column')}, too few for "
            "least squares. Use probreg.ridge, or fewer terms."
        )
    # Woken for a middling matrix, BLAS's threads save nothing, and then spin through the next pass.
    with workers() if k in MIDDLING else nullcontext():
        return Estimate(rows.recipe, solve(problem, solver, gram, census.used), census)


def aliasing(estimate: Estimate) -> str:
    """Say which columns are aliased and what they duplicate, if any are."""
    count = len(estimate.solution.aliased)
    causes = [_duplicates(estimate.solution, estimate.names, at) for at in range(min(count, 5))]
    more = f"; and {count - 5:,} more" * (count > 5)
    return f"Aliased, and so not estimated: {'; '.join(causes)}{more}." * bool(count)


def cautions(estimate: Estimate) -> list[str]:
    """Say what the reader of these coefficients must know."""
    notes = list(filter(None, [aliasing(estimate)]))
    if not estimate.ssr and not estimate.known:
        response = estimate.recipe.responses[0].name
        cause = (
            f"The response {response!r} is constant"
            if estimate.is_constant
            else f"The fit of {response!r} is perfect"
        )
        notes.append(f"{cause}: the residuals are rounding error, so there are no tests.")
    return notes


def _duplicates(solution: Solution, names: list[str], at: int) -> str:
    column, shift, null = (
        solution.aliased[at],
        solution.shift[: solution.width],
        solution.null_space[:, at],
    )
    if not solution.typical[column] and not shift[column]:
        return f"{names[column]!r} is zero in every row"
    # The shifted columns show which slopes take part, and the shifts whether the constant does.
    shares = np.abs(null) * solution.typical
    level = np.abs(null - solution.constant * (shift @ null)) / (
        np.abs(shift) @ np.abs(null) + shares.max()
    )
    involved = np.where(solution.constant != 0, level > 1e-6, shares > 1e-6 * shares.max())
    others = [names[j] for j in solution.kept if involved[j]]
    return (
        f"{names[column]!r} {'duplicates' if len(others) == 1 else 'is a combination of'} "
        f"{listing(others)}"
    )


class Residuals:
    """One batch seen through an estimate, in the model multiplied through by √w."""

    def __init__(self, estimate: Estimate, batch: Batch) -> None:
        self.estimate, self.batch, self.counts = estimate, batch, batch.counts
        self.x, self.root = batch.x, root(batch.precision)
        self.shifted_fit = self.x.times(estimate.solution.coef[:, 0])
        self.raw = batch.y[0] - self.shifted_fit
        self.e = weighted(self.raw, self.root)
        self._q: Block | None = None

    @property
    def fitted(self) -> Array:
        return self.shifted_fit + self.estimate.solution.shift[-1]

    @property
    def q(self) -> Block:
        """The rows as the estimate's whitener works on them."""
        if self._q is None:
            self._q = self.estimate.whitener.rows(self.x).scaled(self.root)
        return self._q

    def whitened(self) -> Array:
        """Give the whitened rows in full, as rank × rows."""
        whitener = self.estimate.whitener
        return self.q.times(whitener.basis) if whitener.late else self.q.dense

    def leverage(self) -> Array:
        return np.minimum(self.estimate.whitener.squares(self.q), 1)


def unweighted_fit(estimate: Estimate, rows: Rows) -> tuple[float, float]:
    """Give R² and the root mean squared residual, with every row counted alike."""
    if not estimate.recipe.has_precisions or not estimate.ssr:
        return estimate.rsquared, float(np.sqrt(estimate.ssr / estimate.nobs))

    def measure(batch: Batch) -> Moments:
        return Moments.of(np.array([Residuals(estimate, batch).raw, batch.y[0]]), batch.counts)

    moments = rows.total(measure)
    left, total = moments.sd**2 + moments.mean**2 * [1, not estimate.solution.has_constant]
    return float(1 - left / total), float(np.sqrt(left))
