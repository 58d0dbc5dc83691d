"""What, besides the fit, defines a posterior: its likelihood and its priors."""

from dataclasses import dataclass, replace

import numpy as np

from probreg.bayes.model.group_priors import GroupPriors
from probreg.bayes.model.sandwich import Sandwich
from probreg.design.recipe import Batch
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.priors import Horseshoe, Normal, Prior, SigmaPrior

# The limits of a likelihood that reads every row at each step.
ROWWISE_ROWS = 50_000
ROWWISE_CELLS = 5_000_000
# The gamma prior on Student-t's df (Juárez and Steel 2010).
NU_SHAPE = 2.0
NU_RATE = 0.1


@dataclass(frozen=True, eq=False)
class SampledVariance:
    """The slopes γ of a variance model, sampled with the rest. z is their columns."""

    priors: dict[str, Normal]
    means: Array  # of the shifted z
    basis: Array | None = None  # makes the centred z orthonormal; of no use without the rows
    is_chosen: bool = False  # whether the priors are the user's


@dataclass(frozen=True, eq=False)
class Settings:
    """A likelihood, and a prior for every parameter."""

    likelihood: str
    coef: dict[str, Prior]  # for each column that is not aliased
    is_centred: bool  # whether the intercept's prior is on the response at the predictors' means
    sigma: SigmaPrior | None  # None under known weights, where σ is 1
    variance: SampledVariance | None
    chosen: tuple[str, ...]  # the columns whose priors are the user's
    is_sigma_chosen: bool
    sandwich: Sandwich | None  # takes the place of the coefficients' likelihood
    groups: GroupPriors | None = None  # of random effects
    excess: Array | None = None  # a root of the covariance that a sandwich adds to a model's
    correlation: GroupPriors | None = None  # of correlated errors
    is_prior_only: bool = False  # whether the likelihood is left out

    @property
    def is_collapsed(self) -> bool:
        """Whether NUTS samples the covariance's parameters alone."""
        return bool(self.groups or self.correlation)

    @property
    def has_visit_sds(self) -> bool:
        """Whether those have the priors in place of σ, which is their root mean square."""
        return bool(self.correlation and self.correlation.sds)

    @property
    def has_defaults(self) -> bool:
        """Whether any coefficient or sd has a default prior, which is scaled by the data."""
        of_groups = self.groups and self.groups.sds.keys() - set(self.groups.chosen)
        of_sigma = self.sigma and not self.is_sigma_chosen
        return bool(len(self.chosen) < len(self.coef) or of_sigma or of_groups)

    @property
    def follows_covariance(self) -> bool:
        """Whether the likelihood is adjusted to the fit's robust or clustered covariance."""
        return self.sandwich is not None or self.excess is not None

    @property
    def is_student(self) -> bool:
        return self.likelihood == "student"

    @property
    def is_rowwise(self) -> bool:
        return self.is_student or self.variance is not None

    @property
    def gamma(self) -> dict[str, Normal]:
        """The priors of the variance model's slopes."""
        return self.variance.priors if self.variance else {}

    @property
    def shrunk(self) -> list[str]:
        """The columns under a horseshoe."""
        return [name for name, prior in self.coef.items() if isinstance(prior, Horseshoe)]

    def without_likelihood(self) -> "Settings":
        """Keep the priors, and the model of the rows from which predictions are drawn."""
        return replace(self, is_prior_only=True, sandwich=None, excess=None)

    def centred_z(self, columns: Array) -> Array:
        """Centre a variance model's columns, less its intercept; give none if γ is not sampled."""
        return columns[1:] - self.variance.means[:, None] if self.variance else columns[:0]

    def slope_basis(self, estimate: Estimate) -> Array:
        """Give the γ of columns that combine the centred z, and have unit variance."""
        if self.variance is None:
            return np.empty((0, 0))
        assert self.variance.basis is not None  # a saved posterior lacks it, and the rows
        return self.variance.basis * np.sqrt(estimate.nobs)

    def z_of(self, batch: Batch) -> Array:
        log_variance = batch.recipe.log_variance
        if log_variance and self.variance:
            return self.centred_z(log_variance.columns(batch))
        return np.empty((0, batch.size))


def free_rows(estimate: Estimate) -> int:
    """Count the rows less the absorbed effects, each of which takes one when integrated out."""
    return estimate.nobs - (estimate.parameters - estimate.rank)


def allows_rowwise(estimate: Estimate) -> bool:
    used = estimate.row_counts.used
    return used <= ROWWISE_ROWS and used * estimate.rank <= ROWWISE_CELLS
