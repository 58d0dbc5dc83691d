"""A variance model without groups, where each γ costs only a pass over the rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from probreg.data.threads import side_by_side
from probreg.design.recipe import Batch, LogVariance
from probreg.design.rows import Rows
from probreg.estimators.least_squares import LeastSquares, least_squares
from probreg.estimators.variance.fitting import OrdinaryMaximum, VarianceFitter, VarianceSolution
from probreg.estimators.variance.likelihood import ConstantFitRows, HarveyLikelihood, Profiled
from probreg.estimators.variance.optimiser import Collapse, NoConvergence, Optimum
from probreg.numerics.arrays import Array
from probreg.numerics.sums import Sum, tree_sum

MOST_ALTERNATIONS = 60
MOST_LEVERAGE = 0.999  # of a row that also sets its own variance
CACHED_CELLS = 20_000_000  # up to here, the rows are prepared once for all the steps
STARTING_ROWS = 50_000  # with many more, the steps begin on a sample this large
PRECISE = 1e-16  # a gain in deviance for which γ is right to about 8 digits of its standard error
ROUGH = 1e-7  # one for which the deviance is right to about 10 digits


@dataclass(eq=False)
class UngroupedFitter(VarianceFitter[LeastSquares, Profiled]):
    """Scales the constant-variance fit's residuals, so that its ordinary deviance is n."""

    most_terms = 500

    cache: dict[LogVariance, list[ConstantFitRows]] = field(default_factory=dict, init=False)

    def maximise(self, reml: bool) -> VarianceSolution[Profiled]:
        model, optimum = self._alternate(self.model, self._start(reml), reml, PRECISE)
        gamma = self.basis @ optimum.fit.gamma
        gamma[0] -= optimum.fit.mean_log_variance
        rows = self.rows.under(log_variance=replace(model, gamma=gamma))
        estimate = least_squares(rows, self.solver)
        if estimate.rank < self.constant.rank:
            raise Collapse
        error_root = self.basis * np.sqrt(estimate.nobs / estimate.df_resid if reml else 1)
        return VarianceSolution(estimate, rows, optimum.fit, optimum.kurtosis, error_root)

    def maximise_ordinary(self, restricted: VarianceSolution[Profiled]) -> OrdinaryMaximum:
        start = restricted.fit
        _, optimum = self._alternate(restricted.model, start.gamma, False, ROUGH, start.coef_change)
        gain = self.constant.nobs - optimum.deviance
        return OrdinaryMaximum(self.constant.llf + gain / 2, optimum.kurtosis)

    @property
    def _sigma(self) -> float:
        return np.sqrt(self.constant.ssr / self.constant.nobs)

    def _start(self, reml: bool) -> Array:
        start = np.zeros(len(self.basis))
        if self.rows.row_counts.used > 4 * STARTING_ROWS:
            sample = self.rows.under(log_variance=None).sample(STARTING_ROWS)
            with suppress(Collapse, NoConvergence):  # the sample may lack a rare level
                start = self._likelihood(sample, self.model, reml).minimise(start, ROUGH).fit.gamma
            self.cache.clear()
        return start

    def _alternate(
        self,
        model: LogVariance,
        gamma: Array,
        reml: bool,
        tolerance: float,
        coef_change: Array | None = None,
    ) -> tuple[LogVariance, Optimum[Profiled]]:
        """Find γ. For a power of the mean, alternate with the fitted values."""
        rows = self.rows.under(log_variance=None)
        for _ in range(MOST_ALTERNATIONS):
            likelihood = self._likelihood(rows, model, reml)
            optimum = likelihood.minimise(gamma, tolerance, coef_change)
            fit = optimum.fit
            moved = np.inf if coef_change is None else np.abs(fit.coef_change - coef_change).max()
            if model.mean is None or moved < np.sqrt(tolerance):
                if likelihood.has_self_fitted_row(fit, MOST_LEVERAGE):
                    raise Collapse
                return model, optimum
            gamma, coef_change = fit.gamma, fit.coef_change
            model = replace(model, mean=self._mean(coef_change))
        raise NoConvergence

    def _mean(self, coef_change: Array) -> Array:
        """Give the coefficients of the shifted columns, and then the response's shift."""
        constant = self.constant
        if not constant.whitener.is_deferred:
            coef_change = constant.coordinates.basis @ coef_change
        return np.append(constant.coef + self._sigma * coef_change, constant.response_shift)

    def _likelihood(self, rows: Rows, model: LogVariance, reml: bool) -> HarveyLikelihood:
        constant = self.constant
        basis = self.basis
        sigma = self._sigma

        def prepared(batch: Batch) -> ConstantFitRows:
            residuals = constant.residuals(batch)
            z = basis.T @ model.columns(batch)
            return ConstantFitRows(residuals.q, residuals.e / sigma, z, batch.counts)

        def from_source(function: Callable[[ConstantFitRows], Sum]) -> Sum:
            return rows.total(lambda batch: function(prepared(batch)), width=len(basis))

        if rows.row_counts.used * (constant.rank + len(basis)) > CACHED_CELLS:
            return HarveyLikelihood(from_source, constant.whitener, reml)
        if model not in self.cache:
            self.cache.clear()
            self.cache[model] = from_source(lambda block: [block])
        blocks = self.cache[model]

        def from_cache(function: Callable[[ConstantFitRows], Sum]) -> Sum:
            return tree_sum(side_by_side(np.errstate(all="ignore")(function), blocks))

        return HarveyLikelihood(from_cache, constant.whitener, reml)
