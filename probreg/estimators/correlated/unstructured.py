"""Repeated measures (MMRM): a variance for each visit, and a correlation for each pair."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from probreg.data.threads import workers
from probreg.design.mask import shown_name
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.time.correlation import Unstructured
from probreg.errors import ProbregError, listing
from probreg.estimators.correlated import correlated
from probreg.estimators.correlated.columns import Uncorrelated
from probreg.estimators.correlated.correlated import Correlated
from probreg.estimators.correlated.visits import Visits, VisitsFit
from probreg.estimators.covariance.generalised import fields_at
from probreg.estimators.description import Feature, Kind
from probreg.estimators.estimate import GetRows, Interval
from probreg.estimators.variance.optimiser import (
    Collapse,
    DevianceDerivatives,
    NoConvergence,
    minimise,
)
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.distributions import t_critical
from probreg.numerics.factor import cholesky, inverse
from probreg.spelling import as_given, option

TOLERANCE = 1e-13  # a gain in deviance
NO_INFORMATION = 1e-8  # in units' worth
INVOLVED = 0.05  # the share of a direction that lies along a visit, if that is to be named


def _refusals() -> dict[Feature, str]:
    has_variances = (
        f"{option('correlation', 'unstructured')} gives each time its own variance. For one that "
        f"follows something else, use {option('correlation', 'ar1')}, or "
        f"{option('cov_type', 'robust')}."
    )
    features = (Feature.VARIANCE_MODEL, Feature.VARIANCE_OF_MEAN)
    return correlated.refusals() | dict.fromkeys(features, has_variances)


_FEATURES = correlated.FEATURES | {Feature.ROW_SANDWICHES, Feature.ERROR_COV}
REPEATED_MEASURES = Kind("unstructured", "unstructured errors", _FEATURES, _refusals)


@dataclass(frozen=True, eq=False, kw_only=True)
class RepeatedMeasures(Correlated):
    """Its σ² is the mean of the visits' variances."""

    kind = REPEATED_MEASURES
    saved_fields: ClassVar = {**Correlated.saved_fields, "visit_errors": "visit_errors"}

    # The standard errors of the log-variances on the diagonal, and off it those of Fisher's z.
    visit_errors: Array

    @property
    def parameter_count(self) -> int:
        size = len(self.visit_errors)
        return super().parameter_count + size * (size + 1) // 2 - 1

    def error_likelihood(self, batch: Batch, z: Array) -> Visits:
        correlation = self.recipe.correlation
        assert isinstance(correlation, Unstructured)
        columns = weighted(self.columns(batch), root(batch.given_precision))
        return Visits.of(columns, correlation.attendance(batch.chunk, self.recipe.scope))

    def error_intervals(self, alpha: float, get_rows: GetRows) -> dict[str, Interval]:
        """Take the intervals of complete data on as many df as give the same errors."""
        correlation = self.recipe.correlation
        assert isinstance(correlation, Unstructured)
        sds = self.sigma * np.sqrt(correlation.covariance.diagonal())
        df = 2 / self.visit_errors.diagonal() ** 2
        intervals = {
            name: Interval.of_sd(sds[visit], df[visit], alpha)
            for visit, name in enumerate(correlation.sd_names)
        }
        for pair, name in correlation.cor_names.items():
            r, error = correlation.matrix[pair], self.visit_errors[pair]
            margin = t_critical(alpha, np.inf) / np.sqrt(max(error**-2 - 2, 1e-9))
            lower, upper = np.tanh(np.arctanh(r) + np.array([-margin, margin]))
            intervals[name] = Interval(r, error * (1 - r * r), lower, upper)
        return intervals


@workers()
def fit_unstructured(rows: Rows, reml: bool, solver: str = "auto") -> RepeatedMeasures:
    recipe = rows.recipe
    correlation = recipe.correlation
    assert isinstance(correlation, Unstructured)
    uncorrelated = Uncorrelated.of(rows, solver)
    pooled = uncorrelated.estimate
    attendance = correlation.attendance(uncorrelated.batch.chunk, recipe.scope)
    columns = uncorrelated.columns()
    columns[-1] /= pooled.sigma
    visits = Visits.of(columns, attendance)
    _check_identified(visits, correlation)
    squares = np.bincount(attendance.visit, columns[-1] ** 2) / np.bincount(attendance.visit)
    fit = _maximum(visits, np.diag(np.maximum(squares, 1e-12 * squares.max())), reml, correlation)
    ordinary = np.nan if reml else fit.deviance
    if reml:
        with suppress(Collapse, NoConvergence):
            ordinary = minimise(visits, visits.at(fit.covariance, False), 1e-9).deviance
    ordinary += pooled.nobs * np.log(2 * np.pi * pooled.variance)

    if (factor := cholesky(fit.hessian / 2)) is None:
        raise _singular(fit, correlation)
    error_root = inverse(factor).T
    scale = fit.covariance.diagonal().mean()
    r = np.sqrt(scale) * fit.r * np.append(np.ones(pooled.rank), pooled.sigma)
    r = r @ uncorrelated.to_shifted
    return RepeatedMeasures(
        **fields_at(pooled, r),
        recipe=replace(recipe, correlation=replace(correlation, covariance=fit.covariance / scale)),
        ssr=float(r[-1, -1] ** 2),
        maximised_llf=pooled.half_log_weights - ordinary / 2,
        totals=uncorrelated.totals(),
        is_restricted=reml,
        covariance_changes=np.tensordot(error_root, fit.gram_changes[:, :-1, :-1], 1),
        excess=fit.excess(error_root),
        visit_errors=_visit_errors(fit, error_root),
    )


@dataclass(eq=False)
class _Watched:
    """Remembers the last fit, to say where the steps were going if they fail."""

    last: VisitsFit

    def moved(self, fit: VisitsFit, step: Array) -> VisitsFit | None:
        self.last = fit
        return fit.visits.moved(fit, step)

    def derivatives(self, fit: VisitsFit) -> DevianceDerivatives:
        return fit.visits.derivatives(fit)


def _maximum(visits: Visits, start: Array, reml: bool, correlation: Unstructured) -> VisitsFit:
    first = visits.at(start, reml)
    assert first is not None
    watched = _Watched(first)
    try:
        return minimise(watched, first, TOLERANCE).fit
    except (Collapse, NoConvergence):
        raise _singular(watched.last, correlation) from None


def _visit_errors(fit: VisitsFit, error_root: Array) -> Array:
    changes = fit.change(error_root) / np.outer(fit.sds, fit.sds)
    correlations = fit.covariance / np.outer(fit.sds, fit.sds)
    of_variances = changes.diagonal(0, 1, 2)
    of_correlations = changes - correlations * (of_variances[:, None] + of_variances[..., None]) / 2
    errors = np.linalg.norm(of_correlations, axis=0) / (1 - correlations**2 + np.eye(len(fit.sds)))
    np.fill_diagonal(errors, np.linalg.norm(of_variances, axis=0))
    return errors


def _check_identified(visits: Visits, correlation: Unstructured) -> None:
    """Refuse a covariance of which the residuals say nothing, whatever the responses."""
    together = visits.is_seen.T @ (visits.counts[:, None] * visits.is_seen)
    if not together.all():
        raise _undetermined(correlation, np.argwhere(together == 0)[0], "no unit was seen at both")
    independent = visits.at(np.eye(len(together)), is_restricted=True)
    assert independent is not None
    values, axes = np.linalg.eigh(independent.information)
    if values[0] < NO_INFORMATION:
        shares = np.square(independent.change(axes[:, values < NO_INFORMATION].T)).sum(axis=(0, 1))
        cause = "the model's terms take up the few rows that could show it"
        raise _undetermined(correlation, np.flatnonzero(shares > INVOLVED * shares.max()), cause)


def _singular(fit: VisitsFit, correlation: Unstructured) -> ProbregError:
    shares = np.square(np.linalg.eigh(fit.covariance)[1][:, 0] * fit.sds)
    cause = (
        "it tends to one that leaves no error, as it does when few units have those times, or when "
        "the response there is fixed, as a change from baseline is at baseline"
    )
    return _undetermined(correlation, np.flatnonzero(shares > INVOLVED * shares.max()), cause)


def _undetermined(correlation: Unstructured, visits: Array, cause: str) -> ProbregError:
    labels = listing([correlation.labels[visit] for visit in visits], len(visits))
    return ProbregError(
        f"Under {as_given('correlation', 'unstructured')}, the data cannot determine the "
        f"covariance at {shown_name(correlation.timing.time.name)} = {labels}: "
        f"{cause}. Merge or leave out such times, or use {option('correlation', 'ar1')}."
    )
