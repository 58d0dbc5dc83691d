"""The likelihood of y ~ N(Xβ, σ²V), with V = W⁻¹ + ZGZ', from sums by level alone.

With β and σ profiled out, the deviance is log|WV| + n·log(r'V⁻¹r), to which REML adds log|X'V⁻¹X|.
All of it but the first term comes from the Gram matrix of A = [X y] under V⁻¹. With the scores
s = Z'V⁻¹A, that is A'V₀⁻¹A + s₀'(G₀ - G)s for any anchor G₀. The first anchor is G₀ = 0. Where
most variation lies between groups that subtraction loses digits, and a pass sets a nearer one.
u is the spherical effects, with b = Λu and G = ΛΛ' (Bates et al. 2015).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.numerics.arrays import Array, column_squares
from probreg.numerics.factor import cholesky, inverse
from probreg.numerics.groups.matrices import all_times
from probreg.numerics.groups.shrinkage import Root, Shrinkage
from probreg.numerics.groups.sums import Crossproducts


@dataclass(frozen=True, eq=False)
class Anchor:
    """The Gram matrix at one G₀, and sums by level of the columns that make it the identity."""

    r: Array  # its triangular factor, over the shifted columns that are kept and the response
    covariances: list[Array]  # G₀, for each grouping
    sums: list[Array]  # Z'WA
    scores: list[Array]  # s₀

    @classmethod
    def of(
        cls, r: Array, roots: Sequence[Root], sums: Sequence[Array], spherical: Sequence[Array]
    ) -> "Anchor":
        """Anchor at some roots, given the sums and the u that they lead to."""
        scores = [all_times(root.inverse.T, u) for root, u in zip(roots, spherical, strict=True)]
        covariances = [root.matrix @ root.matrix.T for root in roots]
        return cls(r, covariances, whitened_by(r, sums), whitened_by(r, scores))


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The deviance as a function of the groupings' covariances."""

    products: Crossproducts
    anchor: Anchor
    nobs: int
    is_restricted: bool
    is_scale_known: bool

    @property
    def df(self) -> int:
        """What the residual sum of squares is divided by."""
        return self.nobs - (len(self.anchor.r) - 1 if self.is_restricted else 0)

    def at(self, roots: Sequence[Root]) -> "Profile | None":
        """Profile out β and σ at these roots of G, or give None if float64 cannot hold that."""
        system = Shrinkage(self.products, roots)
        anchor = self.anchor
        try:
            spherical = system.spherical(anchor.sums)
        except np.linalg.LinAlgError:
            return None
        gram = np.eye(len(anchor.r))
        groupings = zip(roots, spherical, anchor.covariances, anchor.scores, strict=True)
        for root, u, covariance, scores in groupings:
            moved = all_times(covariance @ root.inverse.T - root.matrix, u)
            gram += _flat(scores) @ _flat(moved).T
        r = cholesky((gram + gram.T) / 2)
        return None if r is None else Profile(self, system, spherical, r)


@dataclass(frozen=True, eq=False)
class Profile:
    """The best coefficients and σ at one G."""

    likelihood: Likelihood
    system: Shrinkage
    spherical: list[Array]  # u, for each of the anchor's columns
    relative_r: Array  # the factor of the Gram matrix, in the anchor's coordinates

    @property
    def roots(self) -> Sequence[Root]:
        return self.system.roots

    @cached_property
    def r(self) -> Array:
        """The factor of the Gram matrix of the shifted [X y] under V⁻¹."""
        return self.relative_r @ self.likelihood.anchor.r

    @property
    def ssr(self) -> float:
        return float(self.r[-1, -1] ** 2)

    @cached_property
    def loss(self) -> float:
        """How many times over the subtraction from the anchor has magnified rounding errors."""
        return float(column_squares(self._basis).max())

    @cached_property
    def deviance(self) -> float:
        """-2 times the log-likelihood, but for the weights' own log-determinant."""
        likelihood = self.likelihood
        of_residuals = profiled(self.ssr, likelihood.df, likelihood.is_scale_known)
        deviance = self.system.log_det + of_residuals
        if likelihood.is_restricted:
            deviance += 2 * np.log(np.abs(self.r.diagonal()[:-1])).sum()
        return float(deviance)

    @cached_property
    def information(self) -> list[Array]:
        return self.system.information()

    @cached_property
    def gradients(self) -> list[Array]:
        """The deviance's gradient in each G: Σ Z'PZ - (Z'Py)(Z'Py)'/σ² over the levels."""
        likelihood = self.likelihood
        moments = np.eye(len(self.relative_r)) * likelihood.is_restricted
        moments[-1, -1] = self.ssr if likelihood.is_scale_known else likelihood.df
        return self.gradients_under(moments)

    def gradients_under(self, moments: Array) -> list[Array]:
        """Give the gradients of log|V| + r'V⁻¹r/σ², where the whitened r/σ has these moments."""
        gradients = []
        for root, information, u in zip(self.roots, self.information, self.whitened, strict=True):
            weighted_u = (moments @ _flat(u)).reshape(u.shape)
            scaled = information.sum(axis=-1) - (weighted_u @ u.mT).sum(axis=0)
            gradients.append(root.inverse.T @ scaled @ root.inverse)
        return gradients

    @cached_property
    def whitened(self) -> list[Array]:
        """u, for the columns of [X y] made orthonormal under V⁻¹. The last is the residual's."""
        return [(self._basis.T @ _flat(u)).reshape(u.shape) for u in self.spherical]

    def gram_changes(self, position: int, changes: Array) -> Array:
        """Give how the whitened Gram matrix falls for each of some changes in one G."""
        u = self.whitened[position]
        root_inverse = self.roots[position].inverse
        by_term = u.reshape(-1, u.shape[-1])
        products = (by_term @ by_term.T).reshape(u.shape[:2] * 2)
        return np.tensordot(root_inverse @ changes @ root_inverse.T, products, ((1, 2), (1, 3)))

    @cached_property
    def _basis(self) -> Array:
        return inverse(self.relative_r)


def profiled(ssr: float, df: int, is_scale_known: bool) -> float:
    """Give the residuals' part of the deviance, at the best σ."""
    if is_scale_known:
        return float(df * np.log(2 * np.pi) + ssr)
    return float(df * (1 + np.log(2 * np.pi * ssr / df)))


def whitened_by(r: Array, sums: Sequence[Array]) -> list[Array]:
    return [np.tensordot(inverse(r).T, by_level, 1) for by_level in sums]


def _flat(values: Array) -> Array:
    return values.reshape(len(values), -1)
