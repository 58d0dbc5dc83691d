"""The free numbers in which `pm.sample` moves the plain model's coefficients."""

import numpy as np

from probreg.bayes.importing import importing
from probreg.bayes.model.bounds import Fold, Walls
from probreg.bayes.model.settings import Settings, free_rows
from probreg.bayes.pymc_bounds import folded
from probreg.bayes.pymc_priors import Tensor
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array

with importing():
    import pytensor.tensor as pt
    from pymc.logprob.transforms import Transform


class Whitening(Transform):
    """Moves in least-squares standard errors, whatever the columns' units."""

    name = "whitened"
    ndim_supp = 1

    def __init__(self, centre: Array, matrix: Array) -> None:
        self.centre = centre
        self.matrix = matrix

    @property
    def start(self) -> Array:
        """The coefficients where the free numbers are zero."""
        return self.centre

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (value - self.centre) @ np.linalg.inv(self.matrix).T

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.centre + value @ self.matrix.T

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.full(value.shape[:-1], np.linalg.slogdet(self.matrix)[1])


class BoundedWhitening(Whitening):
    """Does so within the priors' bounds."""

    def __init__(self, centre: Array, matrix: Array, walls: Walls) -> None:
        super().__init__(centre, matrix)
        self.walls = walls.through(centre, matrix)
        self.fold = Fold.fitted_to(self.walls)

    @property
    def start(self) -> Array:
        return self.centre + self.matrix @ self.fold.centre(self.walls)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.fold.unfolded(self.walls, super().forward(value), pt)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return super().backward(folded(self.fold, self.walls, value).z)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        log_jacobian = folded(self.fold, self.walls, value).log_jacobian
        return log_jacobian + self.fold.log_determinant + super().log_jac_det(value)


def whitening_of(estimate: Estimate, settings: Settings) -> Whitening:
    kept = estimate.coordinates.kept
    centre = estimate.params[kept]
    matrix = estimate.coordinates.loadings[kept] * np.sqrt(estimate.scale)
    if not (walls := Walls.of(list(settings.coef.values()))):
        return Whitening(centre, matrix)
    if settings.sigma:  # which grows by the misfit that the bounds force
        whitened = walls.through(centre, matrix)
        z = Fold.fitted_to(whitened).centre(whitened)
        matrix = matrix * np.sqrt(1 + z @ z / free_rows(estimate))
    return BoundedWhitening(centre, matrix, walls)
