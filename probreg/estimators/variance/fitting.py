"""Variance models: log σᵢ² = zᵢ'γ, or σᵢ ∝ |mean|^δ, estimated together with the mean."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from probreg.data.threads import side_by_side
from probreg.design.preparing.extending import with_variance_formula
from probreg.design.recipe import Batch, LogVariance
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.description import Feature
from probreg.estimators.least_squares import LeastSquares, least_squares
from probreg.estimators.variance.columns import whitening
from probreg.estimators.variance.likelihood import (
    Collapse,
    ConstantFitRows,
    Likelihood,
    NoConvergence,
    Optimum,
)
from probreg.numerics.arrays import Array, column_squares
from probreg.numerics.significance import Test, chi2_test
from probreg.numerics.sums import Sum, tree_sum
from probreg.spelling import as_given, option

MOST_ALTERNATIONS = 60
MOST_TERMS = 500
MOST_LEVERAGE = 0.999  # of a row that also sets its own variance
HELD_CELLS = 20_000_000  # up to here, the rows are prepared once for all the steps
STARTING_ROWS = 50_000  # with many more, the steps begin on a sample this large
PRECISE = 1e-16  # a gain in deviance for which γ is right to about 8 digits of its standard error
ROUGH = 1e-7  # one for which the deviance is right to about 10 digits


@dataclass(frozen=True, eq=False)
class VarianceEstimate:
    """A fitted model of the log-variance, log σᵢ² = zᵢ'γ."""

    formula: str
    names: list[str]
    gamma: Array
    std_errors: Array
    test: Test  # against constant variance
    kurtosis: float
    is_restricted: bool  # by REML
    noise_basis: Array | None  # B, such that a shifted z's log-variance has the variance |B'z|²

    @classmethod
    def of(
        cls,
        model: LogVariance,
        gamma: Array,
        noise_basis: Array,
        test: Test,
        kurtosis: float,
        reml: bool,
    ) -> "VarianceEstimate":
        """Take the coefficients of the model's shifted columns."""
        unshift = np.eye(len(gamma))
        unshift[0] -= model.shift
        return cls(
            formula=model.formula,
            names=model.names,
            gamma=unshift @ gamma,
            std_errors=np.sqrt(column_squares((unshift @ noise_basis).T)),
            test=test,
            kurtosis=kurtosis,
            is_restricted=reml,
            noise_basis=noise_basis,
        )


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


def fit_variance(constant: LeastSquares, rows: Rows, reml: bool, solver: str = "auto") -> Weighted:
    """Estimate the log-variance that `rows` carries, starting from the constant-variance fit."""
    model = rows.recipe.log_variance
    assert model is not None
    check_size(constant, model, MOST_TERMS)
    problem = _Problem(constant, rows.under(log_variance=None), whitening(rows, model))
    with explaining_failures(model):
        model, optimum = problem.solve(model, problem.start(model, reml), reml, PRECISE)
        gamma = problem.basis @ optimum.profile.gamma
        gamma[0] -= optimum.profile.mean_log_variance
        rows = rows.under(log_variance=replace(model, gamma=gamma))
        estimate = least_squares(rows, solver)
        if estimate.rank < constant.rank:
            raise Collapse

    ordinary: Optimum | None = optimum
    if reml:  # fits are compared by the ordinary likelihood, so find its maximum too
        ordinary = None
        with suppress(Collapse, NoConvergence):
            ordinary = problem.solve(
                model, optimum.profile.gamma, False, ROUGH, optimum.profile.move
            )[1]
        gain = constant.nobs - ordinary.deviance if ordinary else np.nan
        estimate = replace(estimate, maximised_llf=constant.llf + gain / 2)

    rows_counted = constant.df_resid if reml else constant.nobs
    noise_basis = problem.basis * np.sqrt(
        2 * inflation(optimum.kurtosis) * constant.nobs / rows_counted
    )
    gamma = gamma.copy()
    gamma[0] += np.log(estimate.ssr / rows_counted)
    ratio = constant.nobs - ordinary.deviance if ordinary else np.nan
    test = against_constant(ratio, (ordinary or optimum).kurtosis, len(gamma) - 1)
    variance = VarianceEstimate.of(model, gamma, noise_basis, test, optimum.kurtosis, reml)
    return Weighted(estimate, rows, variance)


def check_size(constant: LeastSquares, model: LogVariance, most_terms: int) -> None:
    if not constant.ssr or len(model.gamma) > min(constant.df_resid - 1, most_terms):
        cause = "it has too many terms for these rows" if constant.ssr else "the fit is perfect"
        raise ProbregError(
            f"{as_given('variance', model.formula)} cannot be fitted: {cause}. Simplify it, or "
            "drop it."
        )


@contextmanager
def explaining_failures(model: LogVariance) -> Iterator[None]:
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


def inflation(kurtosis: float) -> float:
    """Give how much noisier squared residuals are than those of normal errors."""
    return max(kurtosis - 1, 1e-3) / 2


def against_constant(ratio: float, kurtosis: float, df: int) -> Test:
    """Test by the ordinary likelihood ratio, which is NaN if that likelihood has no maximum."""
    if np.isnan(ratio):
        return Test("constant variance", df=df, reason="the ordinary likelihood has no maximum")
    return chi2_test("constant variance", max(ratio, 0) / inflation(kurtosis), df)


@dataclass(frozen=True, eq=False)
class _Problem:
    """Rows of constant variance, scaled so that their ordinary deviance is their number."""

    constant: LeastSquares
    rows: Rows
    basis: Array  # which makes z orthonormal
    held: dict[LogVariance, list[ConstantFitRows]] = field(default_factory=dict, init=False)

    def start(self, model: LogVariance, reml: bool) -> Array:
        start = np.zeros(len(self.basis))
        if self.rows.row_counts.used > 4 * STARTING_ROWS:
            with suppress(Collapse, NoConvergence):  # the sample may lack a rare level
                sample = replace(self, rows=self.rows.sample(STARTING_ROWS))
                start = sample._likelihood(model, reml).minimise(start, ROUGH).profile.gamma
        return start

    def solve(
        self,
        model: LogVariance,
        gamma: Array,
        reml: bool,
        tolerance: float,
        move: Array | None = None,
    ) -> tuple[LogVariance, Optimum]:
        """Find γ. For a power of the mean, alternate with the fitted values."""
        constant = self.constant
        sigma = np.sqrt(constant.ssr / constant.nobs)
        for _ in range(MOST_ALTERNATIONS):
            likelihood = self._likelihood(model, reml)
            optimum = likelihood.minimise(gamma, tolerance, move)
            profile = optimum.profile
            is_still = move is not None and np.abs(profile.move - move).max() < np.sqrt(tolerance)
            if model.mean is None or is_still:
                if likelihood.feeds_on_itself(profile, MOST_LEVERAGE):
                    raise Collapse
                return model, optimum
            gamma = profile.gamma
            move = profile.move
            change = move if constant.whitener.is_deferred else constant.coordinates.basis @ move
            model = replace(
                model, mean=np.append(constant.coef + sigma * change, constant.response_shift)
            )
        raise NoConvergence

    def _likelihood(self, model: LogVariance, reml: bool) -> Likelihood:
        constant = self.constant
        basis = self.basis
        sigma = np.sqrt(constant.ssr / constant.nobs)

        def prepared(batch: Batch) -> ConstantFitRows:
            residuals = constant.residuals(batch)
            z = basis.T @ model.columns(batch)
            return ConstantFitRows(residuals.q, residuals.e / sigma, z, batch.counts)

        def reading(function: Callable[[ConstantFitRows], Sum]) -> Sum:
            return self.rows.total(lambda batch: function(prepared(batch)), width=len(basis))

        if self.rows.row_counts.used * (constant.rank + len(basis)) > HELD_CELLS:
            return Likelihood(reading, constant.whitener, reml)
        if model not in self.held:
            self.held.clear()
            self.held[model] = reading(lambda rows: [rows])
        blocks = self.held[model]

        def total(function: Callable[[ConstantFitRows], Sum]) -> Sum:
            return tree_sum(side_by_side(np.errstate(all="ignore")(function), blocks))

        return Likelihood(total, constant.whitener, reml)
