"""Least squares on transformed columns, and under a covariance that was fitted by likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from probreg.estimators.covariance.profile import Bounded
from probreg.estimators.description import Description
from probreg.estimators.error_likelihood import CovarianceParameters
from probreg.estimators.least_squares import LeastSquares
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.numerics.factor import inverse


@dataclass(frozen=True, eq=False, kw_only=True)
class Transformed(LeastSquares):
    """Its coordinates are those of columns that have lost their groups or their correlation."""

    saved_fields: ClassVar[Mapping[str, str]] = {**LeastSquares.saved_fields, "totals": "totals"}

    totals: Array  # the weighted Gram matrix of the shifted [X y 1], as they were

    @cached_property
    def _scatter(self) -> Array:
        """The weighted covariance of [X y]."""
        means = self._means
        return self.totals[:-1, :-1] / self.totals[-1, -1] - np.outer(means, means)

    @property
    def _means(self) -> Array:
        return self.totals[-1, :-1] / self.totals[-1, -1]

    @property
    def sds(self) -> Array:
        return np.sqrt(self._scatter.diagonal()[:-1].clip(0))

    @property
    def sd_response(self) -> float:
        return float(np.sqrt(max(self._scatter[-1, -1], 0)))

    @property
    def mean_fit(self) -> float:
        return float(self._means[:-1] @ self.coef)

    @property
    def sd_fit(self) -> float:
        return float(np.sqrt(max(self.coef @ self._scatter[:-1, :-1] @ self.coef, 0)))

    @property
    def typical(self) -> Array:
        return np.sqrt(self.totals.diagonal()[:-2] / self.totals[-1, -1])


@dataclass(frozen=True, eq=False, kw_only=True)
class Generalised(Transformed):
    """Generalised least squares under a fitted covariance σ²V. Its `ssr` is r'V⁻¹r."""

    saved_fields: ClassVar[Mapping[str, str]] = {
        **Transformed.saved_fields,
        "is_restricted": "is_restricted",
        "covariance_noise": "covariance_changes",
    }

    is_restricted: bool
    # For each independent error of V's parameters, how it moves the whitened covariance.
    covariance_changes: Array

    @property
    def criterion(self) -> str:
        return "REML" if self.is_restricted else "ML"

    @property
    def variance(self) -> float:
        return self.ssr / (self.df_resid if self.is_restricted else self.nobs)

    @property
    def rsquared(self) -> float:
        """That of the residuals as they are, and not whitened."""
        residual = np.append(-self.coef, 1)
        unexplained = residual @ self.totals[:-1, :-1] @ residual / self.totals[-1, -1]
        about = 0 if self.coordinates.has_constant else self.mean_response
        return float(1 - unexplained / (self.sd_response**2 + about**2))

    @property
    def description(self) -> Description:
        name = "rsquared" if self.coordinates.has_constant else "rsquared_uncentred"
        figures = {name: self.rsquared, "sigma": self.sigma}
        return Description(f"GLS by {self.criterion}", figures, self.criterion, "Satterthwaite")

    def bounded_parameters(
        self, parameters: CovarianceParameters, variance: float
    ) -> dict[str, Bounded]:
        """Name what users know of the errors, under any V and σ²."""
        return {} if self.is_scale_known else {"sigma": Bounded(np.sqrt(variance))}

    def df(self, directions: Block) -> Array:
        df = satterthwaite(self.covariance_changes, directions)
        # Few studies may put τ² near zero by chance, which would make it look known.
        return np.minimum(df, self.df_resid) if self.is_scale_known else df


def satterthwaite(covariance_changes: Array, directions: Block) -> Array:
    """Give each direction's df: twice its squared variance over the variance of that estimate."""
    variance = directions.squares()
    sampling_variance = np.zeros(directions.height)
    for change in covariance_changes:
        sampling_variance += np.square(directions.quadratic(change))
    return np.divide(
        2 * variance**2,
        sampling_variance,
        out=np.full(len(variance), np.inf),
        where=sampling_variance > 0,
    )


def with_scale_profiled(gram_changes: Array, df_scale: float) -> Array:
    """Turn falls in the whitened Gram matrix of [X y] into changes of the coefficients' covariance.

    σ² moves with each as the residuals' sum of squares does, and has an independent error too.
    """
    changes = gram_changes[:, :-1, :-1]
    if np.isinf(df_scale):
        return changes
    identity = np.eye(gram_changes.shape[-1] - 1)
    changes = changes - gram_changes[:, -1:, -1:] * identity
    return np.concatenate([changes, [np.sqrt(2 / df_scale) * identity]])


def fields_at(pooled: LeastSquares, r: Array) -> dict[str, Any]:
    """Give an estimate's fields, from the factor under V⁻¹ of the kept, shifted [X y]."""
    old = pooled.coordinates
    basis = np.zeros_like(old.basis)
    basis[old.kept] = inverse(r[:-1, :-1])
    change = r[:-1, :-1] @ old.basis[old.kept]
    whitened_columns = change @ old.r
    whitened_columns[:, old.kept] = r[:-1, :-1]
    coordinates = replace(old, r=whitened_columns, basis=basis, ones=change @ old.ones)
    coef = basis @ r[:-1, -1]
    intercept_shift = old.constant * pooled.response_shift
    return {
        "row_counts": pooled.row_counts,
        "coordinates": coordinates,
        "params": coordinates.unshifted(coef[:, None])[:, 0] + intercept_shift,
        "coef": coef,
        "shifted_mean": pooled.shifted_mean,
        "solver": pooled.solver,
    }


def factor_of(pooled: LeastSquares) -> Array:
    """Give the factor of the kept, shifted [X y] under the weights alone."""
    coordinates = pooled.coordinates
    r = np.pad(coordinates.r[:, coordinates.kept], (0, 1))
    r[:-1, -1] = pooled.whitened_fit
    # Studies that agree exactly leave no residual. A stand-in then only shifts the deviance.
    r[-1, -1] = np.sqrt(pooled.ssr or 1)
    return r
