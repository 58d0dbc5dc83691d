"""The likelihood under an unstructured covariance Σ, from each unit's table of visits × columns.

Units that were seen at the same visits share their part of Σ, and count only through the Gram
matrix of their tables. With E for a change in Σ and P for the projection off the design, the
deviance has the gradient tr(PE) - y'PEPy, and the curvature 2y'PEPEPy - tr(PEPE) (Harville 1977).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from probreg.design.time.correlation import Attendance, among_seen
from probreg.estimators.correlated.columns import condensed
from probreg.estimators.error_likelihood import CovarianceChange, CovarianceParameters, Factored
from probreg.estimators.variance.optimiser import DevianceDerivatives
from probreg.numerics.arrays import Array
from probreg.numerics.factor import cholesky, inverse

WORTH_CONDENSING = 2  # units of one pattern, for each visit
SINGULAR = 1e-9  # the least eigenvalue of correlations that the data can hold apart from 1


@dataclass(frozen=True, eq=False)
class Visits:
    """Units in the order of their patterns of visits."""

    tables: Array  # units × visits × columns, with zeros where a unit was not seen
    pattern: Array  # of each unit
    is_seen: Array  # patterns × visits
    counts: Array  # of each pattern's units, before they were condensed

    @classmethod
    def of(cls, columns: Array, attendance: Attendance) -> Self:
        tables = attendance.by_unit(columns)
        counts = np.bincount(attendance.pattern)
        is_common = counts > WORTH_CONDENSING * attendance.is_seen.shape[1]
        is_rare = ~is_common[attendance.pattern]
        parts, patterns = [tables[is_rare]], [attendance.pattern[is_rare]]
        for common in np.flatnonzero(is_common):
            flat = tables[attendance.pattern == common].reshape(counts[common], -1)
            parts.append(condensed(flat.T).T.reshape(-1, *tables.shape[1:]))
            patterns.append(np.full(len(parts[-1]), common))
        pattern = np.concatenate(patterns)
        order = np.argsort(pattern, kind="stable")
        return cls(np.concatenate(parts)[order], pattern[order], attendance.is_seen, counts)

    @property
    def nobs(self) -> int:
        return int(self.counts @ self.is_seen.sum(axis=1))

    @property
    def rows(self) -> int:
        return self.tables[..., 0].size

    def __call__(self, parameters: CovarianceParameters) -> Factored | None:
        fit = self.at(parameters.visits, is_restricted=False)
        return None if fit is None else Factored(fit.r, fit.log_det, fit.gradient_under)

    @cached_property
    def pairs(self) -> Array:
        """The parameters, which are Σ's lower triangle, as visits × visits × parameters."""
        size = self.is_seen.shape[1]
        rows, columns = np.tril_indices(size)
        pairs = np.zeros((size, size, len(rows)))
        pairs[rows, columns, np.arange(len(rows))] = pairs[columns, rows, np.arange(len(rows))] = 1
        return pairs

    def by_pattern(self, by_unit: Array) -> Array:
        sums = np.zeros((len(self.counts), *by_unit.shape[1:]))
        present, starts = np.unique(self.pattern, return_index=True)
        sums[present] = np.add.reduceat(by_unit, starts)
        return sums

    def at(self, covariance: Array, is_restricted: bool) -> "VisitsFit | None":
        """Give None if the covariance is not positive definite."""
        if cholesky(covariance) is None:
            return None
        factors = np.linalg.cholesky(among_seen(covariance, self.is_seen))
        log_det = 2 * self.counts @ np.log(factors.diagonal(0, 1, 2)).sum(axis=1)
        inverses = np.linalg.inv(factors) * self.is_seen[:, None]
        whitened = (inverses[self.pattern] @ self.tables).reshape(-1, self.tables.shape[2])
        if (r := cholesky(whitened.T @ whitened)) is None:
            return None
        return VisitsFit(self, covariance, is_restricted, inverses.mT @ inverses, r, log_det)

    def moved(self, fit: "VisitsFit", step: Array) -> "VisitsFit | None":
        return self.at(fit.covariance + fit.change(step), fit.is_restricted)

    def derivatives(self, fit: "VisitsFit") -> DevianceDerivatives:
        return DevianceDerivatives(fit.gradient, fit.hessian, fit.information)


@dataclass(frozen=True, eq=False)
class VisitsFit:
    """The best coefficients at one Σ. Parameters are in units of the visits' sds."""

    visits: Visits
    covariance: Array
    is_restricted: bool
    precisions: Array  # of each pattern
    r: Array  # the factor of the Gram matrix
    log_det: float

    @property
    def nobs(self) -> int:
        return self.visits.nobs

    @property
    def deviance(self) -> float:
        of_design = 2 * np.log(self.r.diagonal()[:-1]).sum() * self.is_restricted
        return float(self.log_det + of_design + self.r[-1, -1] ** 2)

    @cached_property
    def sds(self) -> Array:
        return np.sqrt(self.covariance.diagonal())

    @property
    def has_collapsed(self) -> bool:
        correlations = self.covariance / np.outer(self.sds, self.sds)
        is_fitted_exactly = self.sds.min() < SINGULAR * self.sds.max()
        return bool(is_fitted_exactly or np.linalg.eigvalsh(correlations)[0] < SINGULAR)

    def change(self, step: Array) -> Array:
        """Give the change in Σ, or one for each row of steps."""
        return np.tensordot(step, self.visits.pairs, (-1, -1)) * np.outer(self.sds, self.sds)

    @cached_property
    def scores(self) -> Array:
        """Σ⁻¹ times the whitened design and the residuals, as units × visits × columns."""
        basis = inverse(self.r)
        basis[:, -1] *= self.r[-1, -1]
        weighted = self.precisions[self.visits.pattern] @ self.visits.tables
        return (weighted.reshape(-1, len(basis)) @ basis).reshape(weighted.shape) * self.sds[
            :, None
        ]

    @cached_property
    def gram_changes(self) -> Array:
        """How the Gram matrix of those columns falls with each parameter."""
        units, size, width = self.scores.shape
        flat = self.scores.reshape(units, -1)
        products = (flat.T @ flat).reshape(size, width, size, width)
        rows, columns = np.tril_indices(size)
        halves = products[rows, :, columns] / np.where(rows == columns, 2, 1)[:, None, None]
        return halves + halves.mT

    @cached_property
    def gradient(self) -> Array:
        traces = np.tensordot(self.visits.counts, self._scaled_precisions, 1)
        traces -= (self._of_design + self._of_residuals).sum(axis=0)
        return np.tensordot(traces, self.visits.pairs)

    def gradient_under(self, moments: Array) -> CovarianceChange:
        """Give the gradient in Σ itself, as `Factored` defines it."""
        visits, basis = self.visits, inverse(self.r)
        scores = self.precisions[visits.pattern] @ visits.tables
        weighted = scores.reshape(-1, len(basis)) @ (basis @ moments @ basis.T)
        of_gram = (weighted.reshape(scores.shape) @ scores.mT).sum(axis=0)
        return CovarianceChange(visits=self.precisions.T @ visits.counts - of_gram)

    @cached_property
    def information(self) -> Array:
        """The expected curvature, tr(PEPE)."""
        of_units = self.visits.counts[:, None, None] * self._scaled_precisions
        of_design = self.gram_changes[:, :-1, :-1].reshape(len(self.gram_changes), -1)
        return self._traces(of_units - 2 * self._of_design) + (
            of_design @ of_design.T * self.is_restricted
        )

    @cached_property
    def hessian(self) -> Array:
        with_residuals = self.gram_changes[:, :-1, -1]
        average = self._traces(self._of_residuals) - with_residuals @ with_residuals.T
        return 2 * average - self.information

    def excess(self, error_root: Array) -> Array:
        """Give Kenward and Roger's Λ, from independent errors of the parameters."""
        size = len(self.sds)
        errors = np.tensordot(error_root, self.visits.pairs, (-1, -1)).reshape(-1, size * size)
        moments = (errors.T @ errors).reshape((size,) * 4)
        middles = np.tensordot(self._scaled_precisions, moments, ((1, 2), (1, 2)))  # Σ EΣ⁻¹E
        design = self.scores[..., :-1]
        second = np.tensordot(design, middles[self.visits.pattern] @ design, ((0, 1), (0, 1)))
        first = np.tensordot(error_root, self.gram_changes[:, :-1, :-1], 1)
        return second - np.tensordot(first, first, ((0, 1), (0, 1)))

    @cached_property
    def _scaled_precisions(self) -> Array:
        return self.precisions * np.outer(self.sds, self.sds)

    @cached_property
    def _of_design(self) -> Array:
        design = self.scores[..., :-1] * self.is_restricted
        return self.visits.by_pattern(design @ design.mT)

    @cached_property
    def _of_residuals(self) -> Array:
        residuals = self.scores[..., -1]
        return self.visits.by_pattern(residuals[:, :, None] * residuals[:, None])

    def _traces(self, matrices: Array) -> Array:
        """Sum tr(M·E·Σ⁻¹·F) over the patterns' matrices M, for each two parameters."""
        size = len(self.sds)
        products = np.tensordot(matrices, self._scaled_precisions, (0, 0)).transpose(0, 2, 1, 3)
        pairs = self.visits.pairs.reshape(size * size, -1)
        return pairs.T @ products.reshape(size * size, -1) @ pairs
