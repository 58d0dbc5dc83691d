"""An absorbed fit as the fit with dummies would be, for the covariances that depend on that.

Groupings that are nested in the clusters need no dummies: they leave CR2 and its df as they are
(Pustejovsky and Tipton 2018, theorem 2). The others' dummies join the whitened columns while they
are few.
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
from probreg.numerics.groups.absorption import Absorption
from probreg.numerics.groups.matrices import dense
from probreg.numerics.groups.sparse_inverse import REDUNDANT
from probreg.numerics.groups.sums import Crossproducts, fitted_by

MOST_DUMMIES = 2_000
MOST_WORK = 5e9  # rows × dummies²
MOST_CELLS = 1e8  # rows × dummies
MOST_TABLE_CELLS = 3e7  # nested levels × dummies


class Standing(Estimate):
    """Stands in for an estimate while its covariance is found."""

    kind = Kind(
        "stand_in", "a stand-in", frozenset({Feature.ROBUST_ERRORS, Feature.ROW_SANDWICHES})
    )

    def __init__(
        self, estimate: Estimate, coordinates: Coordinates, groups: GroupEffects | None = None
    ) -> None:
        super().__init__(
            recipe=estimate.recipe,
            row_counts=estimate.row_counts,
            coordinates=coordinates,
            params=np.zeros(coordinates.width),
            coef=np.zeros(coordinates.width),
            ssr=estimate.ssr,
            shifted_mean=estimate.shifted_mean,
            solver=estimate.solver,
            groups=groups,
        )
        self.estimate = estimate

    @property
    def df_resid(self) -> int:
        return self.estimate.df_resid

    def df(self, directions: Block) -> int:
        return self.df_resid


class WithDummies(Standing):
    """An absorbed estimate whose whitened columns go on to the dummies of some groupings."""

    def __init__(self, estimate: Estimate, nested: Sequence[int]) -> None:
        assert estimate.groups is not None
        self.tables = _whitened_dummies(estimate.groups.system.products, nested)
        super().__init__(estimate, Coordinates.identity(estimate.rank + len(self.tables[0])))

    def residuals(self, batch: Batch) -> Residuals:
        own = self.estimate.residuals(batch)
        slopes = own.within().times(self.estimate.coordinates.basis)
        columns = Block(np.vstack([slopes, fitted_by(batch.members, self.tables)]))
        return WhitenedResiduals(self, batch, columns, own.raw)

    def narrowed(self, covariance: Covariance) -> Covariance:
        """Keep what a covariance of this says of the slopes."""
        own = (slice(self.estimate.rank),) * 2
        return replace(
            covariance,
            estimate=self.estimate,
            matrix=np.asarray(covariance.matrix)[own],
            degrees=Padded(covariance.degrees, self.rank),
            blind=None if covariance.blind is None else covariance.blind[own],
        )


class WhitenedResiduals(Residuals):
    """Residuals whose columns come whitened already."""

    @property
    def q(self) -> Block:
        return self.x.scaled(self.root_precision)


def can_write_out(estimate: Estimate, nested: Sequence[int]) -> bool:
    """Tell whether the dummies of the groupings that are not nested are few enough."""
    levels = [len(own.levels) for own in estimate.recipe.groupings]
    inside = sum(levels[position] for position in nested)
    dummies = sum(levels) - inside
    cells = estimate.row_counts.used * dummies
    return (
        dummies <= MOST_DUMMIES
        and cells <= MOST_CELLS
        and cells * dummies <= MOST_WORK
        and inside * dummies <= MOST_TABLE_CELLS
    )


def _whitened_dummies(products: Crossproducts, nested: Sequence[int]) -> list[Array]:
    """Give effects whose fits are orthonormal, and span what the others add to the nested ones."""
    others = [j for j in range(len(products.diagonal)) if j not in nested]
    gram = np.block([[dense(products.between(i, j)) for j in others] for i in others])
    lengths = np.sqrt(gram.diagonal())
    sums = [np.vstack([dense(products.between(j, i)) for j in others])[:, None] for i in nested]
    fits = Absorption(products.among(nested)).solve(sums) if nested else []
    for own, fit in zip(sums, fits, strict=True):
        gram = gram - own[:, 0] @ fit[:, 0].T
    scaled = gram / np.outer(lengths, lengths)
    basis = np.zeros((0, len(gram)))
    if scaled.diagonal().max() > REDUNDANT:  # LAPACK takes the first pivot on trust
        r, order, rank, _ = lapack.dpstrf(scaled, tol=REDUNDANT)
        basis = np.zeros((rank, len(gram)))
        basis[:, order[:rank] - 1] = inverse(np.triu(r[:rank, :rank])).T
        basis /= lengths
    ends = np.cumsum([products.diagonal[j].size for j in others])
    tables = dict(zip(others, np.split(basis[:, None], ends[:-1], axis=-1), strict=True))
    tables |= {i: -np.tensordot(basis, fit, 1) for i, fit in zip(nested, fits, strict=True)}
    return [tables[j] for j in range(len(tables))]


@dataclass(frozen=True, eq=False)
class Padded(Degrees):
    """The df of contrasts of the slopes, among the slopes and dummies together."""

    degrees: Degrees
    rank: int

    def of(self, contrasts: Contrasts) -> Array | float:
        return self.degrees.of(self._padded(contrasts))

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        return self.degrees.joint(list(map(self._padded, hypotheses)))

    def for_new_rows(self) -> "Padded":
        return Padded(self.degrees.for_new_rows(), self.rank)

    def _padded(self, contrasts: Contrasts) -> Contrasts:
        own = contrasts.dense()
        return replace(
            contrasts, directions=Block(np.pad(own, ((0, self.rank - len(own)), (0, 0))))
        )
