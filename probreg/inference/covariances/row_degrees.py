"""Satterthwaite's df for predictions, which may be millions of contrasts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from probreg.inference.contrasts import Contrasts, QuadraticForm
from probreg.inference.covariances.degrees import Degrees, Reference
from probreg.inference.covariances.leverage import Leverages
from probreg.numerics.arrays import Array, weighted


@dataclass(frozen=True, eq=False)
class RowDegrees(Degrees):
    """A cheap lower bound on each row's df, improved where it is not already ample."""

    bound: QuadraticForm
    saturated: QuadraticForm | None
    improved: Callable[[Array], Array] | None  # from whitened directions, if that needs no pass
    ample: float
    most: float

    def of(self, contrasts: Contrasts) -> Array:
        seen = contrasts.squares
        if self.saturated:
            seen = seen - self.saturated.along(contrasts)
        with np.errstate(divide="ignore", invalid="ignore"):  # where no row has a say
            df = seen**2 / (contrasts.squares * self.bound.along(contrasts))
        df = np.where(df > 0, df, self.most).clip(1, self.most)
        is_few = df < self.ample
        if self.improved and is_few.any():
            df[is_few] = self.improved(contrasts.dense()[:, is_few])
        return df

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        return [
            Reference.hotelling(self.of(contrasts).min(), len(contrasts))
            for contrasts in hypotheses
        ]


def quartic_form(decomposed: Sequence[Leverages], rank: int) -> Array:
    """Give one contrast's total variance, as a quadratic form in the products of its entries."""

    def squared(leverages: Leverages, weights: Array) -> Array:
        """Sum, over the clusters, the outer square of each one's weighted Gram matrix."""
        directions = leverages.dense
        grams = ((directions * weights[..., None]).mT @ directions).reshape(-1, rank * rank)
        return weighted(grams.T, leverages.counts) @ grams

    within = np.zeros((rank * rank,) * 2)
    between = np.zeros_like(within)
    for leverages in decomposed:
        within += squared(leverages, leverages.unsaturated)
        within -= squared(leverages, leverages.excess)
        between += squared(leverages, np.sqrt(leverages.inflation))
    between = between.reshape((rank,) * 4).transpose(0, 2, 1, 3).reshape(within.shape)
    first, second = np.triu_indices(rank)
    unpacking = np.zeros((rank * rank, len(first)))
    unpacking[first * rank + second, np.arange(len(first))] = 1
    unpacking[second * rank + first, np.arange(len(first))] = 1
    return 2 * unpacking.T @ (within + between.T @ between) @ unpacking


def quartic_variance(form: Array, directions: Array) -> Array:
    first, second = np.triu_indices(len(directions))
    products = directions[first] * directions[second]
    return np.einsum("ij,ij->j", products, form @ products)
