"""An absorbed estimate whose whitened columns go on to combinations of its groups' dummies.

Such a combination is given by its effects: columns × 1 × levels, for each grouping. Any sandwich
serves the extended estimate as it would a fit with no groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from probreg.design.recipe import Batch
from probreg.estimators.description import Feature, Kind
from probreg.estimators.estimate import Estimate, Residuals
from probreg.estimators.group_effects import GroupEffects
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.degrees import Degrees, Reference
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Coordinates
from probreg.numerics.factor import inverse
from probreg.numerics.groups.sums import fitted_by


class Extended(Estimate):
    """Stands in for an estimate while its covariance is found.

    The fits of the `effects` must be orthonormal. With `groups`, each row keeps all the leverage
    that it had, and not only that of these columns.
    """

    kind = Kind(
        "stand_in", "a stand-in", frozenset({Feature.ROBUST_ERRORS, Feature.ROW_SANDWICHES})
    )

    def __init__(
        self, estimate: Estimate, effects: Sequence[Array], groups: GroupEffects | None = None
    ) -> None:
        width = estimate.rank + len(effects[0])
        super().__init__(
            recipe=estimate.recipe,
            row_counts=estimate.row_counts,
            coordinates=Coordinates.identity(width),
            params=np.zeros(width),
            coef=np.zeros(width),
            ssr=estimate.ssr,
            shifted_mean=estimate.shifted_mean,
            solver=estimate.solver,
            groups=groups,
        )
        self.estimate = estimate
        self.effects = effects

    @property
    def df_resid(self) -> int:
        return self.estimate.df_resid

    def df(self, directions: Block) -> int:
        return self.df_resid

    def residuals(self, batch: Batch) -> Residuals:
        absorbed = self.estimate.residuals(batch)
        return ExtendedResiduals(self, absorbed, absorbed.raw)

    def of_slopes(self, covariance: Covariance) -> Covariance:
        """Keep what a covariance of this says of the slopes."""
        slopes = (slice(self.estimate.rank),) * 2
        return replace(
            covariance,
            estimate=self.estimate,
            matrix=np.asarray(covariance.matrix)[slopes],
            degrees=PaddedDegrees(covariance.degrees, self.rank),
            blind=None if covariance.blind is None else covariance.blind[slopes],
        )


class ExtendedResiduals(Residuals):
    """A batch of the absorbed estimate, with the further columns and the given raw residuals."""

    def __init__(self, extended: Extended, absorbed: Residuals, raw: Array) -> None:
        slopes = absorbed.within().times(absorbed.estimate.coordinates.basis)
        further = fitted_by(absorbed.batch.members, extended.effects)
        super().__init__(extended, absorbed.batch, Block(np.vstack([slopes, further])), raw)
        self._with_leverage = absorbed if extended.groups else None

    @property
    def q(self) -> Block:
        return self.whiten(self.x)  # the columns are orthonormal already

    def group_leverage(self) -> Array | float:
        absorbed = self._with_leverage
        return absorbed.leverage() - self.design_leverage() if absorbed else 0.0


@dataclass(frozen=True, eq=False)
class PaddedDegrees(Degrees):
    """The df of contrasts of the slopes, among the slopes and the further columns together."""

    degrees: Degrees
    rank: int

    def of(self, contrasts: Contrasts) -> Array | float:
        return self.degrees.of(self._padded(contrasts))

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        return self.degrees.joint(list(map(self._padded, hypotheses)))

    def for_new_rows(self) -> "PaddedDegrees":
        return PaddedDegrees(self.degrees.for_new_rows(), self.rank)

    def _padded(self, contrasts: Contrasts) -> Contrasts:
        directions = contrasts.dense()
        padded = np.pad(directions, ((0, self.rank - len(directions)), (0, 0)))
        return replace(contrasts, directions=Block(padded))


@dataclass(frozen=True, eq=False)
class Combinations:
    """Columns that mix an absorbed estimate's whitened columns with its dummies."""

    slopes: Array  # columns × rank
    effects: list[Array]

    def of(self, residuals: Residuals) -> Array:
        """Give them as columns × rows, in the model multiplied through by √w."""
        of_groups = Block(fitted_by(residuals.batch.members, self.effects))
        return self.slopes @ residuals.whitened() + residuals.whiten(of_groups).dense

    def __add__(self, other: "Combinations") -> "Combinations":
        effects = list(map(np.add, self.effects, other.effects))
        return Combinations(self.slopes + other.slopes, effects)

    def __mul__(self, factor: float) -> "Combinations":
        return Combinations(factor * self.slopes, [factor * effects for effects in self.effects])


def level_products(left: Sequence[Array], right: Sequence[Array]) -> Array:
    """Give the inner products of two sets of values by level, summed over the groupings."""
    first, *others = (a[:, 0] @ b[:, 0].T for a, b in zip(left, right, strict=True))
    return sum(others, first)


def orthonormal_combinations(gram: Array, lengths: Array, tolerance: float) -> Array:
    """Give combinations × columns that span the columns of a Gram matrix, by pivoted Cholesky.

    A column is left out if it adds under `tolerance` of its squared length.
    """
    scaled = gram / np.outer(lengths, lengths)
    if scaled.diagonal().max() <= tolerance:  # LAPACK takes the first pivot on trust
        return np.zeros((0, len(gram)))
    r, order, rank, _ = lapack.dpstrf(scaled, tol=tolerance)
    combinations = np.zeros((rank, len(gram)))
    combinations[:, order[:rank] - 1] = inverse(np.triu(r[:rank, :rank])).T
    return combinations / lengths
