"""The estimator's likelihood under correlated errors, and the collapsed posterior that has it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from probreg.bayes.correlated.transforms import AutoregressionTransform, VisitsTransform
from probreg.bayes.groups.collapsed import Collapsed
from probreg.bayes.groups.likelihood import LikelihoodValue, as_roots, in_roots
from probreg.bayes.model.draws import Parameters
from probreg.bayes.model.settings import ROWWISE_ROWS, Settings
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.time.correlation import Unstructured
from probreg.errors import ProbregError
from probreg.estimators.error_likelihood import (
    NO_VISITS,
    CovarianceChange,
    CovarianceParameters,
    ErrorLikelihood,
)
from probreg.estimators.estimate import Estimate, GetRows
from probreg.numerics.arrays import Array

OVERHEAD_COLUMNS = 10  # what whitening a row is worth, as it is slower than a product


@dataclass(frozen=True, eq=False)
class CorrelatedLikelihood:
    """That of some rows, in the same columns A as `GroupLikelihood`."""

    base: ErrorLikelihood
    nobs: int
    widths: list[int]  # the number of terms in each grouping
    z_sums: Array  # zero over all the rows, as `base` takes them to be, but not over some

    @classmethod
    def of(cls, estimate: Estimate, settings: Settings, batch: Batch) -> Self:
        z = settings.slope_basis(estimate).T @ settings.z_of(batch)
        widths = [members.width for members in batch.members]
        return cls(estimate.error_likelihood(batch, z), batch.size, widths, z.sum(axis=1))

    def at(self, roots: Sequence[Array], errors: CovarianceParameters) -> LikelihoodValue:
        if (factored := self.base(errors._replace(roots=as_roots(roots)))) is None:
            raise np.linalg.LinAlgError

        def gradients(moments: Array) -> CovarianceChange:
            change = factored.gradient(moments)  # of the deviance
            return CovarianceChange(
                in_roots(change.groups, roots),
                -change.rho / 2,
                -(change.slopes + self.z_sums) / 2,
                -change.visits / 2,
            )

        log_det = factored.log_det + errors.slopes @ self.z_sums
        return LikelihoodValue(factored.r, log_det, gradients, factored.effects)


def all_rows(rows: Rows) -> Batch:
    """Give them as one batch. A fit with correlated errors has held them in memory too."""
    return Batch(rows.recipe, rows.masked.whole)


def collapsed_density(estimate: Estimate, settings: Settings, get_rows: GetRows) -> Collapsed:
    """Give the density to sample under random effects, correlated errors or both."""
    if not settings.correlation:
        return Collapsed.of(estimate, settings)
    likelihood = CorrelatedLikelihood.of(estimate, settings, all_rows(get_rows()))
    if likelihood.base.rows > ROWWISE_ROWS:
        raise ProbregError(
            "These units differ too much in their times or their random terms to be summed, so "
            f"the posterior would read over {ROWWISE_ROWS:,} rows at each step, which is its "
            "limit. Fit some of the units. With so many, the fit's own intervals say the same."
        )
    return correlated_density(estimate, settings, likelihood)


def correlated_density(
    estimate: Estimate, settings: Settings, likelihood: CorrelatedLikelihood
) -> Collapsed:
    correlation = estimate.recipe.correlation
    assert correlation is not None and settings.correlation is not None
    if isinstance(correlation, Unstructured):
        visits = VisitsTransform.of(correlation, settings.correlation)
        return Collapsed.of(estimate, settings, likelihood, visits)
    autoregression = AutoregressionTransform.of(estimate, correlation, settings)
    return Collapsed.of(estimate, settings, likelihood, autoregression)


def error_parameters(
    estimate: Estimate, settings: Settings, draws: Parameters
) -> list[CovarianceParameters]:
    """Give each pooled draw's ρ, slopes or visits, as the likelihood takes them."""
    slopes = np.linalg.solve(settings.slope_basis(estimate), draws.gamma_changes(estimate).T).T
    return [
        CovarianceParameters(
            rho=0.0 if draws.rho is None else draws.rho[place],
            slopes=slopes[place],
            visits=NO_VISITS if draws.visits is None else draws.visits[place],
        )
        for place in range(len(slopes))
    ]


def correlated_step_cost(estimate: Estimate, settings: Settings, rows: Rows) -> float:
    """Give roughly the multiplications that one evaluation takes."""
    likelihood = CorrelatedLikelihood.of(estimate, settings, all_rows(rows))
    return likelihood.base.rows * (estimate.rank + 1 + OVERHEAD_COLUMNS) ** 2
