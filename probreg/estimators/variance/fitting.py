"""Variance models: log σᵢ² = zᵢ'γ, or σᵢ ∝ |mean|^δ, estimated together with the mean."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from probreg.design.preparing.extending import with_variance_formula
from probreg.design.recipe import LogVariance
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.description import Feature
from probreg.estimators.least_squares import LeastSquares
from probreg.estimators.variance.columns import whitening
from probreg.estimators.variance.optimiser import Collapse, FitT, NoConvergence
from probreg.numerics.arrays import Array, column_squares
from probreg.numerics.significance import Significance, chi2_test
from probreg.spelling import as_given, option

EstimateT = TypeVar("EstimateT", bound=LeastSquares)


@dataclass(frozen=True, eq=False)
class VarianceEstimate:
    """A fitted model of the log-variance, log σᵢ² = zᵢ'γ."""

    formula: str
    names: list[str]
    gamma: Array
    std_errors: Array
    test: Significance  # against constant variance
    kurtosis: float
    is_restricted: bool  # by REML
    gamma_error_root: Array | None  # B, such that the fitted z'γ has the variance |B'z|²


class Weighted(NamedTuple):
    """A fit with estimated weights, and the rows that carry them."""

    estimate: LeastSquares
    rows: Rows
    variance: VarianceEstimate


def with_form(constant: LeastSquares, rows: Rows, form: str) -> Rows:
    """Give rows whose recipe has the variance model to be fitted, from a constant-variance fit."""
    if form != "mean":
        return with_variance_formula(rows, form)
    constant.kind.require(Feature.VARIANCE_OF_MEAN)
    mean = np.append(constant.coef, constant.response_shift)
    shift = np.array([0, 2 * np.log(np.hypot(constant.mean_response, constant.sd_response))])
    return rows.under(log_variance=LogVariance("mean", None, shift, np.zeros(2), mean))


class VarianceSolution(NamedTuple, Generic[FitT]):
    """The fit at the best γ."""

    estimate: LeastSquares
    rows: Rows
    fit: FitT  # as the likelihood holds it
    kurtosis: float
    error_root: Array  # B, such that under normal errors γ has the covariance 2BB'

    @property
    def model(self) -> LogVariance:
        return _model_of(self.rows)


class OrdinaryMaximum(NamedTuple):
    """That of the ordinary likelihood, by which fits are compared even if REML gave them."""

    llf: float  # NaN if there is no maximum
    kurtosis: float  # to correct the likelihood ratio by


@dataclass(eq=False)
class VarianceFitter(ABC, Generic[EstimateT, FitT]):
    """Estimates the log-variance that `rows` carries. A subclass evaluates the likelihood."""

    most_terms: ClassVar[int]

    constant: EstimateT  # the fit under constant variance
    rows: Rows
    solver: str

    @abstractmethod
    def maximise(self, reml: bool) -> VarianceSolution[FitT]: ...

    @abstractmethod
    def maximise_ordinary(self, restricted: VarianceSolution[FitT]) -> OrdinaryMaximum:
        """Go on from the REML fit."""

    @property
    def model(self) -> LogVariance:
        return _model_of(self.rows)

    @cached_property
    def basis(self) -> Array:
        """The matrix that makes z orthonormal."""
        return whitening(self.rows, self.model)

    def fit(self, reml: bool) -> Weighted:
        self._check_size()
        with _explaining_failures(self.model):
            solution = self.maximise(reml)
        estimate = solution.estimate
        if reml:
            try:
                ordinary = self.maximise_ordinary(solution)
            except (Collapse, NoConvergence):
                ordinary = OrdinaryMaximum(np.nan, solution.kurtosis)
            estimate = replace(estimate, maximised_llf=ordinary.llf)
        else:
            ordinary = OrdinaryMaximum(estimate.llf, solution.kurtosis)
        variance = _variance_estimate(solution, self._against_constant(ordinary), reml)
        return Weighted(estimate, solution.rows, variance)

    def _check_size(self) -> None:
        if not self.constant.ssr:
            cause = "the fit is perfect"
        elif len(self.model.gamma) > min(self.constant.df_resid - 1, self.most_terms):
            cause = "it has too many terms for these rows"
        else:
            return
        raise ProbregError(
            f"{as_given('variance', self.model.formula)} cannot be fitted: {cause}. Simplify it, "
            "or drop it."
        )

    def _against_constant(self, ordinary: OrdinaryMaximum) -> Significance:
        df = len(self.model.gamma) - 1
        ratio = 2 * (ordinary.llf - self.constant.llf)
        if np.isnan(ratio):
            return Significance(
                "constant variance", df=df, reason="the ordinary likelihood has no maximum"
            )
        return chi2_test("constant variance", max(ratio, 0) / _inflation(ordinary.kurtosis), df)


def residual_variance(estimate: LeastSquares, reml: bool) -> float:
    return estimate.ssr / (estimate.df_resid if reml else estimate.nobs)


def _model_of(rows: Rows) -> LogVariance:
    assert rows.recipe.log_variance is not None
    return rows.recipe.log_variance


def _variance_estimate(
    solution: VarianceSolution[FitT], test: Significance, reml: bool
) -> VarianceEstimate:
    """Put σ² into the constant, and undo the shift of z."""
    model = solution.model
    gamma = model.gamma.copy()
    gamma[0] += np.log(residual_variance(solution.estimate, reml))
    gamma_error_root = solution.error_root * np.sqrt(2 * _inflation(solution.kurtosis))
    unshift = np.eye(len(gamma))
    unshift[0] -= model.shift
    return VarianceEstimate(
        formula=model.formula,
        names=model.names,
        gamma=unshift @ gamma,
        std_errors=np.sqrt(column_squares((unshift @ gamma_error_root).T)),
        test=test,
        kurtosis=solution.kurtosis,
        is_restricted=reml,
        gamma_error_root=gamma_error_root,
    )


@contextmanager
def _explaining_failures(model: LogVariance) -> Iterator[None]:
    try:
        yield
    except Collapse:
        raise ProbregError(
            f"Under {as_given('variance', model.formula)} the variance of some rows collapses to "
            "0: the model fits them exactly, as it does a lone far-out row, or a group with one "
            "row or equal responses. Merge such groups, or use a simpler variance formula."
        ) from None
    except NoConvergence:
        hint = "" if model.design else " It seldom does if fitted values come near 0."
        raise ProbregError(
            f"{as_given('variance', model.formula)} did not converge.{hint} Try another form, such "
            'as "~ log(x)" or "auto", or keep constant variance with '
            f"{option('cov_type', 'robust')}."
        ) from None


def _inflation(kurtosis: float) -> float:
    """Give the variance of squared errors, over what it is for normal ones."""
    return max(kurtosis - 1, 1e-3) / 2
