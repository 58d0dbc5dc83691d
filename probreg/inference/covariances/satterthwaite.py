"""The df of HC2 and CR2: Bell and McCaffrey's (2002), and Tipton and Pustejovsky's (2015) HTZ.

For q contrasts with basis B, let P_g = (I - H_gg)^-½·Q_g·B and
Ω_gh = δ_gh·P_g'P_g - (Q_g'P_g)'(Q_h'P_h), scaled so that ΣΩ_gg = I. Their estimated covariance is
about Wishart on η = q(q + 1)/Σ_gh[tr(Ω_gh²) + (tr Ω_gh)²] df. That sum is called the noise here.
Where its terms between clusters cost too much, a bound stands in, which errs towards fewer df.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts, QuadraticForm
from probreg.inference.covariances.degrees import Degrees, Reference
from probreg.inference.covariances.leverage import Leverages, whitened_gram
from probreg.inference.covariances.row_degrees import RowDegrees, quartic_form, quartic_noise
from probreg.numerics.arrays import Array, column_squares, inner, weighted

EXACT_COST = 4e9  # multiplications, for all the coefficients or for one joint test
EXACT_CELLS = 3e7
QUICK_COST = 1e6  # multiplications, for the df of one prediction
AMPLE_DF = 1000  # from here an interval is within 0.13% of the normal one
FAIRLY_AMPLE_DF = 120  # and from here within 1%
PULLED_CELLS = 2**18  # contrasts × directions, that are worked on at once
MOST_QUARTIC_COLUMNS = 24
SEEN = 1e-10  # the least share of a contrast, outside the saturated directions, that counts
PARALLEL = 1 - 1e-14  # a cosine


class Unheld(Protocol):
    """Clusters whose leverages are not in memory, so that each question is a pass."""

    @abstractmethod
    def noise(self, bases: Sequence[Array]) -> tuple[Array, ...]:
        """Give `bounded_noise` for each stack of bases."""

    @abstractmethod
    def bounding_form(self) -> Array:
        """Give the whitened sum of `bounding_gram`."""


@dataclass(frozen=True, eq=False)
class Satterthwaite(Degrees):
    """Each contrast's own df."""

    estimate: Estimate
    held: Sequence[Leverages]
    unheld: Unheld | None
    saturated: Array | None  # the sum of the outer products of directions with leverage 1
    most: float
    coefficient_noise: Array | None = None  # if the pass for the covariance found it too
    has_all_columns: bool = True  # whether the directions held link the clusters to each other

    def of(self, contrasts: Contrasts) -> Array:
        directions = contrasts.dense()
        df = self._known_df(directions)
        is_new = np.isnan(df)
        df[is_new] = self._of_directions(directions[:, is_new])
        return df

    def of_coefficients(self, estimate: Estimate) -> Array | float:
        if self.coefficient_noise is None or self.saturated is not None:
            return super().of_coefficients(estimate)
        return self._df(self.coefficient_noise, self.coefficient_noise > 0)

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        bases = [self._unit_basis(contrasts.dense()) for contrasts in hypotheses]
        noises = iter(self._noise([basis[None] for basis in bases if basis.size]))
        references = []
        for contrasts, basis in zip(hypotheses, bases, strict=True):
            count = basis.shape[1]
            df = count * (count + 1) / next(noises)[0] if count else self.most
            references.append(Reference.hotelling(float(np.clip(df, 1, self.most)), len(contrasts)))
        return references

    def for_new_rows(self) -> RowDegrees:
        form = np.zeros((self.estimate.rank,) * 2)
        if self.unheld:
            form += self.unheld.bounding_form()
        if self.held:
            gram = sum(map(bounding_gram, self.held[1:]), bounding_gram(self.held[0]))
            form += whitened_gram(gram, self.held[0].basis)
        whitener = self.estimate.whitener
        saturated = None if self.saturated is None else QuadraticForm(self.saturated, whitener)
        improved = None if self.unheld else self._of_many
        ample = AMPLE_DF if self._is_quick_for_each else FAIRLY_AMPLE_DF
        return RowDegrees(QuadraticForm(form, whitener), saturated, improved, ample, self.most)

    def is_exact(self, count: int = 1) -> bool:
        """Tell whether the noise of so many contrasts together is summed in full."""
        if self.unheld or not self.has_all_columns:
            return False
        rank = self.estimate.rank
        clusters = sum(len(piece.h) for piece in self.held)
        directions = sum(piece.h.size for piece in self.held)
        side = min(clusters, rank)
        cost = rank * max(clusters * side * max(count**2, rank), directions * rank)
        cells = max((side * count) ** 2, clusters * rank * count, directions * rank)
        return cost <= EXACT_COST and cells <= EXACT_CELLS

    def _of_directions(self, directions: Array) -> Array:
        if not directions.size:
            return np.empty(0)
        directions, are_seen = self._unit_directions(directions)
        return self._df(self._noise([directions.T[..., None]])[0], are_seen)

    def _known_df(self, directions: Array) -> Array:
        """Give a multiple of a coefficient that coefficient's df, and other directions NaN."""
        if self.coefficient_noise is None or self.saturated is not None:
            return np.full(directions.shape[1], np.nan)
        coefficients = unit_columns(self.estimate.coordinates.loadings.T)
        cosines = np.abs(coefficients.T @ unit_columns(directions))
        noise = self.coefficient_noise[cosines.argmax(axis=0)]
        return np.where(cosines.max(axis=0) > PARALLEL, self._df(noise, noise > 0), np.nan)

    def _of_many(self, directions: Array) -> Array:
        """Do the same for each of perhaps millions, by the cheapest way that is close enough."""
        if not self.is_exact() or (self._is_quick_for_each and not self._has_quartic):
            return self._of_directions(directions)
        directions, are_seen = self._unit_directions(directions)
        if self._has_quartic:
            return self._df(quartic_noise(self._quartic, directions), are_seen)
        stack = directions.T[..., None]
        noise = np.sum([bounded_noise(piece, stack) for piece in self.held], axis=0)
        # With no leverage, only the terms within clusters are left, and they are a lower bound.
        without = (replace(piece, h=piece.h * ~piece.live) for piece in self.held)
        least = sum(bounded_noise(piece, stack) for piece in without)
        if (is_loose := noise - least > 2 / AMPLE_DF).any():
            noise[is_loose] = _exact_noise(self.held, stack[is_loose])
        return self._df(noise, are_seen)

    @cached_property
    def _has_quartic(self) -> bool:
        """Whether one form gives any contrast's noise, however many the clusters are."""
        cancels = any(piece.is_steep.any() for piece in self.held)
        return self.estimate.rank <= MOST_QUARTIC_COLUMNS and self.is_exact() and not cancels

    @cached_property
    def _is_quick_for_each(self) -> bool:
        directions = sum(piece.h.size for piece in self.held)
        clusters = sum(len(piece.h) for piece in self.held)
        rank = self.estimate.rank
        return self._has_quartic or rank * (directions + clusters * rank) <= QUICK_COST

    @cached_property
    def _quartic(self) -> Array:
        return quartic_form(self.held, self.estimate.rank)

    def _noise(self, bases: Sequence[Array]) -> list[Array]:
        """Take stacks of unit bases, each as stack × rank × contrasts."""
        noises = [np.zeros(len(stack)) for stack in bases]
        if self.unheld and bases:
            noises = list(self.unheld.noise(bases))
        for noise, stack in zip(noises, bases, strict=True):
            if self.is_exact(stack.shape[2]):
                noise += _exact_noise(self.held, stack)
            else:
                noise += sum(bounded_noise(piece, stack) for piece in self.held)
        return noises

    def _df(self, noise: Array, are_seen: Array) -> Array:
        df = np.divide(
            2, noise, out=np.full(len(noise), float(self.most)), where=are_seen & (noise > 0)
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


def bounded_noise(piece: Leverages, bases: Array) -> Array:
    """Give Σ tr(Ω_gg·P'P) + tr Ω_gg·tr P'P, which bounds the noise as Ω ≤ diag(P'P).

    That grows without limit as a leverage nears 1, so each term is capped by what Cauchy and
    Schwarz allow for all the pairs that hold its cluster.
    """
    bound = _bound_of_rows if piece.h.shape[1] == 1 else _bound_of_clusters
    if piece.basis is not None:
        return bounded_noise(replace(piece, basis=None), lifted(piece.basis, bases))
    parts = _in_parts(bases, piece.h.size)
    return np.concatenate([bound(piece, _pulls(piece, part)) for part in parts])


def lifted(basis: Array, bases: Array) -> Array:
    """Turn a stack of whitened bases into one that multiplies sparse rows, by one product."""
    return np.tensordot(bases, basis, (1, 1)).mT


def bounding_gram(piece: Leverages) -> Array:
    """Give T such that a contrast p has at least |p|²/p'Tp df."""
    odds = piece.odds.max(axis=1, keepdims=True)
    return piece.gram(piece.live * np.minimum(odds, 2))  # the cap of `bounded_noise`


def _in_parts(bases: Array, cells_each: int) -> list[Array]:
    step = max(1, PULLED_CELLS // (cells_each * bases.shape[2]))
    return [bases[first : first + step] for first in range(0, len(bases), step)] or [bases]


def _pulls(piece: Leverages, bases: Array) -> Array:
    """Give Q·B along the directions of leverage, as stack × contrasts × clusters × directions."""
    stack, rank, count = bases.shape
    columns = bases.transpose(1, 0, 2).reshape(rank, stack * count)
    return piece.times(columns).reshape(stack, count, *piece.h.shape)


def _squares(pulls: Array) -> Array:
    """Sum over the contrasts, which leaves stack × clusters × directions."""
    if pulls.shape[1] == 1:
        return np.square(pulls[:, 0])
    return np.einsum("sqgr,sqgr->sgr", pulls, pulls)


def _bound_of_rows(piece: Leverages, pulls: Array) -> Array:
    """Bound the noise of clusters with one direction each."""
    own = _squares(pulls)[..., 0]
    factors = weighted(piece.inflation[:, 0], piece.counts)
    heavy = np.flatnonzero(piece.odds[:, 0] > 1)  # each occurs once, as its leverage is over ½
    large = own[:, heavy]
    capped = large * np.minimum(large * factors[heavy], 2 - large)
    factors[heavy] = 0
    return 2 * (inner(np.square(own, out=own), factors) + capped.sum(axis=1))


def _bound_of_clusters(piece: Leverages, pulls: Array) -> Array:
    live = piece.live * 1.0
    own = np.einsum("sgr,gr->sg", _squares(pulls), live)
    cap = 2 * own * (2 * pulls.shape[1] - own)
    return np.minimum(_paired(pulls, live, live + piece.odds), cap).sum(axis=1)


def _paired(pulls: Array, first: Array, second: Array) -> Array:
    """Give tr(AB) + tr A·tr B for each cluster, where A and B weight its pulls' outer products."""
    squares = _squares(pulls)
    traces = np.einsum("sgr,gr->sg", squares, first) * np.einsum("sgr,gr->sg", squares, second)
    if 1 in (pulls.shape[1], pulls.shape[3]):
        return 2 * traces
    by_cluster = pulls.transpose(0, 2, 3, 1)
    inner = np.square(by_cluster @ by_cluster.mT)
    return traces + np.einsum("sgij,gi,gj->sg", inner, first, second)


def _within(piece: Leverages, pulls: Array) -> Array:
    """Sum the terms with g = h, less what `_between` adds for them."""
    live = piece.live * 1.0
    odds = piece.odds * ~piece.is_steep[:, None]
    # `_paired` is bilinear and symmetric, so this is the difference of two squares.
    return weighted(_paired(pulls, live + odds, live - odds), piece.counts).sum(axis=1)


def _exact_noise(pieces: Sequence[Leverages], bases: Array) -> Array:
    rank = bases.shape[1]
    cells_each = sum(piece.h.size + len(piece.h) * rank for piece in pieces)
    steep = np.flatnonzero(np.concatenate([piece.is_steep for piece in pieces]))
    noises = []
    for part in _in_parts(bases, cells_each):
        noise = np.zeros(len(part))
        parts = []
        for piece in pieces:
            pulls = _pulls(piece, part)
            noise += _within(piece, pulls)
            parts.append(_fitted(piece, pulls))
        fitted = np.concatenate(parts, axis=2)  # Q'P, as stack × contrasts × clusters × rank
        for cluster in steep:
            own = fitted[:, :, cluster].copy()
            fitted[:, :, cluster] = 0
            noise += 2 * _against(own, fitted)
        noises.append(noise + _between(fitted))
    return np.concatenate(noises)


def _against(own: Array, fitted: Array) -> Array:
    """Sum tr(M²) + (tr M)² over all M = F_g'F_h, for one cluster g."""
    products = fitted.transpose(0, 2, 1, 3) @ own.mT[:, None]
    traces = np.einsum("sgaa->sg", products)
    return np.einsum("sgab,sgba->s", products, products) + np.square(traces).sum(axis=1)


def _fitted(piece: Leverages, pulls: Array) -> Array:
    """Give each cluster's Q'P, times the root of how often the cluster occurs."""
    stretched = pulls * np.sqrt(weighted(piece.inflation.T, piece.counts).T)
    if piece.h.shape[1] == 1:
        return stretched * piece.dense[:, 0]
    by_cluster = stretched.reshape(-1, *piece.h.shape).transpose(1, 0, 2) @ piece.dense
    return by_cluster.transpose(1, 0, 2).reshape(*pulls.shape[:3], -1)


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
