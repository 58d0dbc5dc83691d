"""The estimates under AR(1) errors, without random effects and with them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.design.time.correlation import Autoregression
from probreg.estimators.correlated.columns import Uncorrelated
from probreg.estimators.correlated.correlated import FEATURES, Correlated, refusals
from probreg.estimators.correlated.pairs import Pairs
from probreg.estimators.correlated.pooling import pooled
from probreg.estimators.covariance.deviance import Deviance, Parametrisation, RhoRange
from probreg.estimators.covariance.profile import Bounded, profile_intervals
from probreg.estimators.description import Description, Feature, Kind
from probreg.estimators.error_likelihood import CovarianceParameters
from probreg.estimators.estimate import GetRows, Interval
from probreg.estimators.groups.mixed import MIXED, Mixed
from probreg.estimators.variance.columns import whitening
from probreg.fields import Saved
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.groups.shrinkage import Root

_ALONE = {Feature.VARIANCE_MODEL, Feature.VARIANCE_OF_MEAN, Feature.ROW_SANDWICHES}
AUTOREGRESSIVE = Kind("ar1", "AR(1) errors", FEATURES | _ALONE, refusals)
AUTOREGRESSIVE_MIXED = Kind(
    "ar1_mixed",
    "random effects with AR(1) errors",
    MIXED.features | FEATURES,
    lambda: {**refusals(), **MIXED.refusals()},
)


class AutoregressiveModel(NamedTuple):
    """The likelihood of some rows."""

    uncorrelated: Uncorrelated
    pairs: Pairs
    slope_basis: Array  # from the pairs' slopes to the log-variance's γ

    @classmethod
    def of(cls, rows: Rows, uncorrelated: Uncorrelated) -> Self:
        batch = uncorrelated.batch
        basis = np.empty((0, 0))
        z = np.empty((0, batch.size))
        if log_variance := rows.recipe.log_variance:
            basis = whitening(uncorrelated.rows, log_variance)[:, 1:] * np.sqrt(batch.size)
            z = basis.T @ log_variance.columns(batch)
        chain = autoregression_of(rows.recipe).chain(batch.chunk, rows.recipe.scope)
        pairs = Pairs.of(uncorrelated.columns(), chain, batch.whitened_members, z)
        return cls(uncorrelated, pairs, basis)

    def parameters(self, recipe: Recipe, roots: list[Root]) -> CovarianceParameters:
        """Give those that a recipe holds."""
        gamma = recipe.log_variance.gamma if recipe.log_variance else np.empty(0)
        slopes = np.linalg.solve(self.slope_basis[1:], gamma[1:])
        return CovarianceParameters(roots, autoregression_of(recipe).rho, slopes)

    def deviance(self, recipe: Recipe, roots: list[Root], is_restricted: bool) -> Deviance:
        """Take the axes and the units of any random effects from some roots."""
        estimate = self.uncorrelated.estimate
        rho_range: RhoRange = "signed" if autoregression_of(recipe).step else "positive"
        parametrisation = Parametrisation.about(roots, recipe.random, estimate.nobs, rho_range)
        return Deviance(
            self.pairs, parametrisation, estimate.nobs, is_restricted, estimate.is_scale_known
        )


def autoregression_of(recipe: Recipe) -> Autoregression:
    assert isinstance(recipe.correlation, Autoregression)
    return recipe.correlation


@dataclass(frozen=True, eq=False, kw_only=True)
class Autoregressive(Correlated):
    """A fit whose errors follow each other along time."""

    kind = AUTOREGRESSIVE

    @property
    def description(self) -> Description:
        plain = super().description
        parameters = plain.error_parameters | ({} if self.is_scale_known else {"sigma": self.sigma})
        rho = autoregression_of(self.recipe).rho
        return replace(plain, error_parameters=parameters | {"rho": rho})

    @property
    def parameter_count(self) -> int:
        return super().parameter_count + 1

    def error_likelihood(self, batch: Batch, z: Array) -> Pairs:
        scaling = root(batch.precision)
        members = [m._replace(terms=weighted(m.values, scaling)) for m in batch.members]
        chain = autoregression_of(self.recipe).chain(batch.chunk, self.recipe.scope)
        pairs = Pairs.of(weighted(self.columns(batch), scaling), chain, members, z)
        return pooled(pairs, chain.order)

    def error_intervals(self, alpha: float, get_rows: GetRows) -> dict[str, Interval]:
        rows = get_rows()
        model = AutoregressiveModel.of(rows, Uncorrelated.of(rows))
        roots = list(self.groups.roots) if self.groups else []
        deviance = model.deviance(self.recipe, roots, self.is_restricted)
        fitted = model.parameters(self.recipe, roots)
        intervals = profile_intervals(deviance, fitted, self.bounded_parameters, alpha)
        if "sigma" in intervals and intervals["rho"].upper == 1:  # a random walk has no variance
            intervals["sigma"] = intervals["sigma"]._replace(upper=np.inf)
        return intervals

    def bounded_parameters(
        self, parameters: CovarianceParameters, variance: float
    ) -> dict[str, Bounded]:
        rho = Bounded(parameters.rho, autoregression_of(self.recipe).least_rho, 1.0)
        return super().bounded_parameters(parameters, variance) | {"rho": rho}


@dataclass(frozen=True, eq=False, kw_only=True)
class AutoregressiveMixed(Autoregressive, Mixed):
    """A fit with random effects, about which the errors follow each other along time."""

    kind = AUTOREGRESSIVE_MIXED

    unwhitened_grams: list[Array]  # of each grouping's terms

    @property
    def term_grams(self) -> list[Array]:
        return self.unwhitened_grams

    def saved(self, with_likelihood: bool) -> Saved:
        return super().saved(with_likelihood) | {"term_grams": self.unwhitened_grams}

    @classmethod
    def restored(cls, saved: Saved, **common: Any) -> Self:
        return super().restored(saved, unwhitened_grams=saved["term_grams"], **common)
