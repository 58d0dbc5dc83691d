"""The df of HC2 and CR2: Bell and McCaffrey's (2002), and Tipton and Pustejovsky's (2015) HTZ.

For q contrasts with basis B, let P_g = (I - H_gg)^-½·Q_g·B and
Ω_gh = δ_gh·P_g'P_g - (Q_g'P_g)'(Q_h'P_h), scaled so that ΣΩ_gg = I. Their estimated covariance is
about Wishart on η = q(q + 1)/Σ_gh[tr(Ω_gh²) + (tr Ω_gh)²] df. That sum is the total variance of the
estimate's entries, and is what "variance" means in this file. Where its terms between clusters cost
too much, a bound stands in, which errs towards fewer df.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts, QuadraticForm
from probreg.inference.covariances.degrees import Degrees, Reference
from probreg.inference.covariances.leverage import Leverages, whitened_gram
from probreg.inference.covariances.row_degrees import RowDegrees, quartic_form, quartic_variance
from probreg.numerics.arrays import Array, column_squares, inner, weighted
from probreg.numerics.coordinates import Whitener

EXACT_COST = 4e9  # multiplications, for all the coefficients or for one joint test
EXACT_CELLS = 3e7
QUICK_COST = 1e6  # multiplications, for the df of one prediction
AMPLE_DF = 1000  # from here an interval is within 0.13% of the normal one
FAIRLY_AMPLE_DF = 120  # and from here within 1%
PROJECTED_CELLS = 2**17  # contrasts × directions at once; more would be paged in for each part
MOST_QUARTIC_COLUMNS = 24
SEEN = 1e-10  # the least share of a contrast, outside the saturated directions, that counts
PARALLEL = 1 - 1e-14  # a cosine


class CoefficientVariances(NamedTuple):
    """The total variance of each coefficient, with its direction."""

    loadings: Array  # coefficients × rank
    variances: Array


class Undecomposed(Protocol):
    """Clusters that were not decomposed, so that only a bound on their part is known."""

    @abstractmethod
    def total_variances(self, bases: Sequence[Array]) -> tuple[Array, ...]:
        """Give `variance_bound` for each stack of bases."""

    @abstractmethod
    def bounding_form(self) -> Array:
        """Give the whitened sum of `bounding_gram`."""


@dataclass(frozen=True, eq=False)
class Satterthwaite(Degrees):
    """Each contrast's own df."""

    whitener: Whitener
    decomposed: Sequence[Leverages]
    undecomposed: Undecomposed | None
    saturated: Array | None  # the sum of the outer products of directions with leverage 1
    most: float
    coefficients: CoefficientVariances | None = None  # if the covariance's pass found them
    has_all_columns: bool = True  # whether the directions link the clusters to each other

    @property
    def rank(self) -> int:
        return self.whitener.basis.shape[1]

    def of(self, contrasts: Contrasts) -> Array:
        directions = contrasts.dense()
        df = self._known_df(directions)
        is_new = np.isnan(df)
        df[is_new] = self._of_directions(directions[:, is_new])
        return df

    def of_coefficients(self, estimate: Estimate) -> Array | float:
        if self.coefficients is None or self.saturated is not None:
            return super().of_coefficients(estimate)
        variance = self.coefficients.variances
        return self._df(variance, variance > 0)

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        bases = [self._unit_basis(contrasts.dense()) for contrasts in hypotheses]
        variances = iter(self._total_variances([basis[None] for basis in bases if basis.size]))
        references = []
        for contrasts, basis in zip(hypotheses, bases, strict=True):
            count = basis.shape[1]
            df = count * (count + 1) / next(variances)[0] if count else self.most
            references.append(Reference.hotelling(float(np.clip(df, 1, self.most)), len(contrasts)))
        return references

    def for_new_rows(self) -> RowDegrees:
        form = np.zeros((self.rank,) * 2)
        if self.undecomposed:
            form += self.undecomposed.bounding_form()
        if self.decomposed:
            gram = sum(map(bounding_gram, self.decomposed[1:]), bounding_gram(self.decomposed[0]))
            form += whitened_gram(gram, self.decomposed[0].basis)
        whitener = self.whitener
        saturated = None if self.saturated is None else QuadraticForm(self.saturated, whitener)
        improved = None if self.undecomposed else self._of_many
        ample = AMPLE_DF if self._is_quick_for_each else FAIRLY_AMPLE_DF
        return RowDegrees(QuadraticForm(form, whitener), saturated, improved, ample, self.most)

    def is_exact(self, count: int = 1) -> bool:
        """Tell whether the variance of so many contrasts together is summed in full."""
        if self.undecomposed or not self.has_all_columns:
            return False
        rank = self.rank
        clusters = sum(len(leverages.h) for leverages in self.decomposed)
        directions = sum(leverages.h.size for leverages in self.decomposed)
        side = min(clusters, rank)
        cost = rank * max(clusters * side * max(count**2, rank), directions * rank)
        cells = max((side * count) ** 2, clusters * rank * count, directions * rank)
        return cost <= EXACT_COST and cells <= EXACT_CELLS

    def _of_directions(self, directions: Array) -> Array:
        if not directions.size:
            return np.empty(0)
        directions, are_seen = self._unit_directions(directions)
        return self._df(self._total_variances([directions.T[..., None]])[0], are_seen)

    def _known_df(self, directions: Array) -> Array:
        """Give a multiple of a coefficient that coefficient's df, and other directions NaN."""
        if self.coefficients is None or self.saturated is not None:
            return np.full(directions.shape[1], np.nan)
        coefficients = unit_columns(self.coefficients.loadings.T)
        cosines = np.abs(coefficients.T @ unit_columns(directions))
        variance = self.coefficients.variances[cosines.argmax(axis=0)]
        return np.where(cosines.max(axis=0) > PARALLEL, self._df(variance, variance > 0), np.nan)

    def _of_many(self, directions: Array) -> Array:
        """Do the same for each of perhaps millions, by the cheapest way that is close enough."""
        if not self.is_exact() or (self._is_quick_for_each and not self._has_quartic):
            return self._of_directions(directions)
        directions, are_seen = self._unit_directions(directions)
        if self._has_quartic:
            return self._df(quartic_variance(self._quartic, directions), are_seen)
        stack = directions.T[..., None]
        variance = np.sum([variance_bound(part, stack) for part in self.decomposed], axis=0)
        # With no leverage, only the terms within clusters are left, and they are a lower bound.
        without = (replace(part, h=part.h * ~part.unsaturated) for part in self.decomposed)
        least = sum(variance_bound(leverages, stack) for leverages in without)
        if (is_loose := variance - least > 2 / AMPLE_DF).any():
            variance[is_loose] = _exact_variance(self.decomposed, stack[is_loose])
        return self._df(variance, are_seen)

    @cached_property
    def _has_quartic(self) -> bool:
        """Whether one form gives any contrast's variance, however many the clusters are."""
        cancels = any(leverages.is_nearly_saturated.any() for leverages in self.decomposed)
        return self.rank <= MOST_QUARTIC_COLUMNS and self.is_exact() and not cancels

    @cached_property
    def _is_quick_for_each(self) -> bool:
        directions = sum(leverages.h.size for leverages in self.decomposed)
        clusters = sum(len(leverages.h) for leverages in self.decomposed)
        rank = self.rank
        return self._has_quartic or rank * (directions + clusters * rank) <= QUICK_COST

    @cached_property
    def _quartic(self) -> Array:
        return quartic_form(self.decomposed, self.rank)

    def _total_variances(self, bases: Sequence[Array]) -> list[Array]:
        """Take stacks of unit bases, each as stack × rank × contrasts."""
        variances = [np.zeros(len(stack)) for stack in bases]
        if self.undecomposed and bases:
            variances = list(self.undecomposed.total_variances(bases))
        for variance, stack in zip(variances, bases, strict=True):
            if self.is_exact(stack.shape[2]):
                variance += _exact_variance(self.decomposed, stack)
            else:
                variance += sum(variance_bound(leverages, stack) for leverages in self.decomposed)
        return variances

    def _df(self, variance: Array, are_seen: Array) -> Array:
        df = np.divide(
            2,
            variance,
            out=np.full(len(variance), float(self.most)),
            where=are_seen & (variance > 0),
        )
        return df.clip(1, self.most)

    def _unit_directions(self, directions: Array) -> tuple[Array, Array]:
        directions = unit_columns(directions)
        if self.saturated is None:
            return directions, np.ones(directions.shape[1], bool)
        seen = 1 - np.einsum("ij,ij->j", directions, self.saturated @ directions)
        return directions / np.sqrt(np.maximum(seen, SEEN)), seen > SEEN

    def _unit_basis(self, directions: Array) -> Array:
        basis = np.linalg.qr(directions)[0]
        if self.saturated is None:
            return basis
        seen, axes = np.linalg.eigh(np.eye(basis.shape[1]) - basis.T @ self.saturated @ basis)
        return basis @ axes[:, seen > SEEN] / np.sqrt(seen[seen > SEEN])


def unit_columns(directions: Array) -> Array:
    return directions / np.maximum(np.sqrt(column_squares(directions)), 1e-300)


def variance_bound(leverages: Leverages, bases: Array) -> Array:
    """Give Σ tr(Ω_gg·P'P) + tr Ω_gg·tr P'P, which bounds the variance as Ω ≤ diag(P'P).

    That grows without limit as a leverage nears 1, so each term is capped by what Cauchy and
    Schwarz allow for all the pairs that hold its cluster.
    """
    bound = _bound_of_rows if leverages.h.shape[1] == 1 else _bound_of_clusters
    if leverages.basis is not None:
        return variance_bound(replace(leverages, basis=None), lifted(leverages.basis, bases))
    parts = _in_parts(bases, leverages.h.size)
    return np.concatenate([bound(leverages, _projections(leverages, part)) for part in parts])


def lifted(basis: Array, bases: Array) -> Array:
    """Turn a stack of whitened bases into one that multiplies sparse rows, by one product."""
    return np.tensordot(bases, basis, (1, 1)).mT


def bounding_gram(leverages: Leverages) -> Array:
    """Give T such that a contrast p has at least |p|²/p'Tp df."""
    excess = leverages.excess.max(axis=1, keepdims=True)
    capped = np.minimum(excess, 2)  # as in `variance_bound`
    return leverages.gram(leverages.unsaturated * capped)


def _in_parts(bases: Array, cells_each: int) -> list[Array]:
    step = max(1, PROJECTED_CELLS // (cells_each * bases.shape[2]))
    return [bases[first : first + step] for first in range(0, len(bases), step)] or [bases]


def _projections(leverages: Leverages, bases: Array) -> Array:
    """Give Q·B along the directions of leverage, as stack × contrasts × clusters × directions."""
    stack, rank, count = bases.shape
    columns = bases.transpose(1, 0, 2).reshape(rank, stack * count)
    return leverages.times(columns).reshape(stack, count, *leverages.h.shape)


def _squares(projections: Array) -> Array:
    """Sum over the contrasts, which leaves stack × clusters × directions."""
    if projections.shape[1] == 1:
        return np.square(projections[:, 0])
    return np.einsum("sqgr,sqgr->sgr", projections, projections)


def _bound_of_rows(leverages: Leverages, projections: Array) -> Array:
    """Bound the variance of clusters with one direction each."""
    squares = _squares(projections)[..., 0]
    factors = weighted(leverages.inflation[:, 0], leverages.counts)
    high = np.flatnonzero(leverages.excess[:, 0] > 1)  # each occurs once, as its leverage is over ½
    large = squares[:, high]
    capped = large * np.minimum(large * factors[high], 2 - large)
    factors[high] = 0
    return 2 * (inner(np.square(squares, out=squares), factors) + capped.sum(axis=1))


def _bound_of_clusters(leverages: Leverages, projections: Array) -> Array:
    unsaturated = leverages.unsaturated * 1.0
    squares = np.einsum("sgr,gr->sg", _squares(projections), unsaturated)
    cap = 2 * squares * (2 * projections.shape[1] - squares)
    bounds = _trace_terms(projections, unsaturated, unsaturated + leverages.excess)
    return np.minimum(bounds, cap).sum(axis=1)


def _trace_terms(projections: Array, first: Array, second: Array) -> Array:
    """Give tr(AB) + tr A·tr B for each cluster, where A and B weight its outer products."""
    squares = _squares(projections)
    traces = np.einsum("sgr,gr->sg", squares, first) * np.einsum("sgr,gr->sg", squares, second)
    if 1 in (projections.shape[1], projections.shape[3]):
        return 2 * traces
    by_cluster = projections.transpose(0, 2, 3, 1)
    products = np.square(by_cluster @ by_cluster.mT)
    return traces + np.einsum("sgij,gi,gj->sg", products, first, second)


def _within(leverages: Leverages, projections: Array) -> Array:
    """Sum the terms with g = h, less what `_between` adds for them."""
    unsaturated = leverages.unsaturated * 1.0
    excess = leverages.excess * ~leverages.is_nearly_saturated[:, None]
    # `_trace_terms` is bilinear and symmetric, so this is the difference of two squares.
    terms = _trace_terms(projections, unsaturated + excess, unsaturated - excess)
    return weighted(terms, leverages.counts).sum(axis=1)


def _exact_variance(decomposed: Sequence[Leverages], bases: Array) -> Array:
    rank = bases.shape[1]
    cells_each = sum(leverages.h.size + len(leverages.h) * rank for leverages in decomposed)
    is_nearly_saturated = np.concatenate([part.is_nearly_saturated for part in decomposed])
    variances = []
    for part in _in_parts(bases, cells_each):
        variance = np.zeros(len(part))
        by_size = []
        for leverages in decomposed:
            projections = _projections(leverages, part)
            variance += _within(leverages, projections)
            by_size.append(_fitted(leverages, projections))
        fitted = np.concatenate(by_size, axis=2)  # Q'P, as stack × contrasts × clusters × rank
        for cluster in np.flatnonzero(is_nearly_saturated):
            of_cluster = fitted[:, :, cluster].copy()
            fitted[:, :, cluster] = 0
            variance += 2 * _against(of_cluster, fitted)
        variances.append(variance + _between(fitted))
    return np.concatenate(variances)


def _against(of_cluster: Array, fitted: Array) -> Array:
    """Sum tr(M²) + (tr M)² over all M = F_g'F_h, for one cluster g."""
    products = fitted.transpose(0, 2, 1, 3) @ of_cluster.mT[:, None]
    traces = np.einsum("sgaa->sg", products)
    return np.einsum("sgab,sgba->s", products, products) + np.square(traces).sum(axis=1)


def _fitted(leverages: Leverages, projections: Array) -> Array:
    """Give each cluster's Q'P, times the root of how often the cluster occurs."""
    stretched = projections * np.sqrt(weighted(leverages.inflation.T, leverages.counts).T)
    if leverages.h.shape[1] == 1:
        return stretched * leverages.dense[:, 0]
    by_cluster = stretched.reshape(-1, *leverages.h.shape).transpose(1, 0, 2) @ leverages.dense
    return by_cluster.transpose(1, 0, 2).reshape(*projections.shape[:3], -1)


def _between(fitted: Array) -> Array:
    """Sum tr(M²) + (tr M)² over all M = F_g'F_h, through the smaller of two Gram matrices."""
    stack, count, clusters, rank = fitted.shape
    by_cluster = clusters < rank
    rows = (fitted if by_cluster else fitted.mT).reshape(stack, count * min(clusters, rank), -1)
    gram = rows @ rows.mT
    if count == 1:
        return 2 * np.einsum("sij,sij->s", gram, gram)
    gram = gram.reshape(stack, count, min(clusters, rank), count, -1)
    traces = np.einsum("saibj,sbiaj->s", gram, gram)
    if by_cluster:
        return traces + np.square(np.einsum("saiaj->sij", gram)).sum(axis=(1, 2))
    return traces + np.einsum("saibj,saibj->s", gram, gram)
