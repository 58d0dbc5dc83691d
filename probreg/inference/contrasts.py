"""Linear functions of the coefficients. Tests, effects and predictions are all built as these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import linalg

from probreg.design.coding.design import Label
from probreg.estimators.estimate import Estimate
from probreg.inference.aliasing import unidentified_coefficients
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block, Dummies
from probreg.numerics.coordinates import Whitener
from probreg.numerics.groups.sums import Members

ALIASED = "it is aliased with other columns"


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Some contrasts, each with its estimate and its direction in whitened coordinates.

    A contrast involves the columns in which its row of `matrix` differs from `origin`.
    """

    estimates: Array  # NaN where the data cannot estimate one
    directions: Block
    matrix: Block
    origin: Array | float = 0.0
    labels: Sequence[Label] = ()
    reasons: dict[int, str] = field(default_factory=dict)  # for estimates that are NaN
    whitener: Whitener | None = None  # that has yet to whiten the directions, if they are sparse
    unidentified: Sequence[int] = ()  # those that have an estimate, but no error

    def __len__(self) -> int:
        return len(self.estimates)

    @classmethod
    def of_coefficients(cls, estimate: Estimate, labelled: bool = True) -> "Contrasts":
        coordinates = estimate.coordinates
        width = coordinates.width
        diagonal = Dummies(np.arange(width)[None], np.ones((1, width)), np.empty(0, int), width)
        return cls(
            estimates=coordinates.blanked(estimate.params),
            directions=Block(coordinates.loadings.T),
            matrix=Block(np.empty((0, width)), diagonal),
            labels=estimate.recipe.design.labels if labelled else (),
            reasons=dict.fromkeys(coordinates.aliased.tolist(), ALIASED),
            unidentified=unidentified_coefficients(estimate).tolist(),
        )

    @classmethod
    def of_differences(
        cls, estimate: Estimate, forms: Array, labels: Sequence[Label], reasons: dict[int, str]
    ) -> "Contrasts":
        """Take differences between rows of the design, in which the shifts cancel."""
        estimates = forms @ estimate.coef
        estimates[list(reasons)] = np.nan
        directions = Block(estimate.coordinates.basis.T @ forms.T)
        return cls(estimates, directions, Block(forms.T), labels=labels, reasons=reasons)

    @classmethod
    def of_rows(cls, estimate: Estimate, x: Block, members: Sequence[Members] = ()) -> "Contrasts":
        """Take the mean response of shifted rows. Its direction omits the groups' own error."""
        whitener = estimate.whitener
        origin = -estimate.coordinates.shift
        return cls(
            estimate.means(x, members=members),
            whitener.rows(estimate.within(x, members)),
            x,
            origin,
            whitener=whitener if whitener.is_deferred else None,
        )

    @classmethod
    def of_subspace(
        cls, basis: Array, gaps: Array, columns: Sequence[int] | Array, width: int
    ) -> "Contrasts":
        """Take a hypothesis: how far the fit is from it along each of some whitened directions."""
        involved = np.zeros((width, 1))
        involved[columns] = 1
        return cls(gaps, Block(basis), Block(involved))

    @property
    def unknown(self) -> list[int]:
        """Those that have no error under any covariance."""
        return [*self.reasons, *self.unidentified]

    @cached_property
    def squares(self) -> Array:
        """The squared length of each direction: its classical variance over σ²."""
        return (
            self.whitener.squares(self.directions) if self.whitener else self.directions.squares()
        )

    def dense(self) -> Array:
        """Give the whitened directions in full, as rank × contrasts."""
        return self.whitener.dense(self.directions) if self.whitener else self.directions.dense

    def least(self, by_column: Array) -> Array:
        """Give for each contrast the least value among the columns that it involves."""
        return self.matrix.least(by_column, np.broadcast_to(self.origin, len(by_column)))


def orthonormal(directions: Array, gaps: Array) -> tuple[Array, Array]:
    """Give a basis for some whitened rows, taken in order, and the gaps in that basis."""
    basis, triangle = np.linalg.qr(directions.T)
    return basis, linalg.solve_triangular(triangle, gaps, trans="T")


class QuadraticForm:
    """A symmetric matrix in whitened coordinates, to be taken along contrasts."""

    def __init__(self, matrix: Array, whitener: Whitener) -> None:
        self.matrix = matrix
        self._whitener = whitener

    def along(self, contrasts: Contrasts) -> Array:
        return contrasts.directions.quadratic(self._lifted if contrasts.whitener else self.matrix)

    @cached_property
    def _lifted(self) -> Array:
        return self._whitener.for_rows(self._whitener.for_rows(self.matrix).T)
