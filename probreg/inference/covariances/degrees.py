"""The degrees of freedom of contrasts and of joint tests."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts
from probreg.numerics.arrays import Array, column_squares
from probreg.numerics.block import Block

FEWEST_SIGMA_DF = 3  # far outside the data, where the approximation means little
_PROBES = 3  # vectors whose projections tell one subspace from another


class Reference(NamedTuple):
    """How a Wald F is judged: multiplied by `factor`, on `df_denom` degrees of freedom."""

    df_denom: float
    factor: float = 1.0
    is_bound: bool = False  # whether the df are only the least of the coefficients involved

    @classmethod
    def hotelling(cls, df: float, count: int) -> "Reference":
        """Take the covariance of `count` contrasts as Wishart on `df` degrees of freedom."""
        return cls(df - count + 1, (df - count + 1) / df)


def df_of_row_variance(
    estimate: Estimate, z: Array, gamma_error_root: Array | None
) -> Array | float:
    """Give the df of a new row's own variance. On d df, its log has a variance of about 2/d."""
    if gamma_error_root is None:
        return estimate.df_scale
    return np.clip(2 / column_squares(gamma_error_root.T @ z), FEWEST_SIGMA_DF, estimate.df_resid)


class Degrees(Protocol):
    """A function from contrasts to their df."""

    @abstractmethod
    def of(self, contrasts: Contrasts) -> Array | float:
        """Give each one's own df."""

    @abstractmethod
    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        """Give a reference for each set of contrasts, from at most one pass over the rows."""

    def of_coefficients(self, estimate: Estimate) -> Array | float:
        return self.of(Contrasts.of_coefficients(estimate, labelled=False))

    def for_new_rows(self) -> "Degrees":
        """Give a form of this that holds no source, and suits millions of contrasts."""
        return self


@dataclass(frozen=True)
class Fixed(Degrees):
    """The same df for all."""

    df: float

    def of(self, contrasts: Contrasts) -> float:
        return self.df

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        return [Reference(self.df)] * len(hypotheses)

    def of_coefficients(self, estimate: Estimate) -> float:
        return self.df


@dataclass(frozen=True)
class OfDesign(Fixed):
    """A survey's. Joint tests allow for the covariance's noise (Korn and Graubard 1990)."""

    df_in_use: float  # which a domain's units leave, and which bounds the covariance's rank

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        return [
            Reference.hotelling(self.df_in_use if count > 1 else self.df, count)
            for count in map(len, hypotheses)
        ]


@dataclass(frozen=True, eq=False)
class OfModel(Degrees):
    """The df that the estimator's own model gives."""

    estimate: Estimate

    def of(self, contrasts: Contrasts) -> Array | float:
        return self.estimate.df(contrasts.directions)

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        return [Reference(self._denominator(contrasts)) for contrasts in hypotheses]

    def _denominator(self, contrasts: Contrasts) -> float:
        """Match the mean of the F to that of a sum of squared t's (Fai and Cornelius 1996)."""
        df = np.atleast_1d(self.estimate.df(contrasts.directions))
        if len(df) == 1:
            return float(df[0])
        df = np.asarray(self.estimate.df(self._independent(contrasts)))
        if df.min() <= 2:
            return float(df.min()) if np.ptp(df) < 1e-3 else 2.0
        excess = (1 / (df - 2)).mean()
        return float(2 + 1 / excess) if excess else np.inf

    def _independent(self, contrasts: Contrasts) -> Block:
        """Take the principal axes of one term's coefficients, as lmerTest does.

        Those of several terms would depend on their units, so there any orthonormal ones serve.
        """
        estimate = self.estimate
        columns = np.flatnonzero(contrasts.matrix.dense)
        terms = {estimate.recipe.design.labels[column].term for column in columns}
        if len(columns) != len(contrasts) or len(terms) > 1:
            return contrasts.directions
        basis = contrasts.dense()
        axes = np.linalg.svd(estimate.coordinates.loadings[columns] @ basis)[2]
        return Block(basis @ axes.T)


@dataclass(frozen=True, eq=False)
class Smaller(Degrees):
    """The smaller of two df, as for two clusterings."""

    first: Degrees
    second: Degrees

    def of(self, contrasts: Contrasts) -> Array:
        return np.minimum(self.first.of(contrasts), self.second.of(contrasts))

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        return list(map(min, self.first.joint(hypotheses), self.second.joint(hypotheses)))

    def for_new_rows(self) -> "Smaller":
        return Smaller(self.first.for_new_rows(), self.second.for_new_rows())


class KnownTest(NamedTuple):
    """A hypothesis, recognised by its `signature`, and the reference that was found for it."""

    signature: Array
    reference: Reference


@dataclass(frozen=True, eq=False)
class Kept(Degrees):
    """What a saved model keeps: its coefficients' df, and its terms' tests.

    Any other contrast takes the least df among the coefficients that it involves.
    """

    df: Array
    tests: Sequence[KnownTest] = ()

    def of(self, contrasts: Contrasts) -> Array:
        return contrasts.least(self.df)

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        return list(map(self._reference, hypotheses))

    def of_coefficients(self, estimate: Estimate) -> Array:
        return self.df

    def _reference(self, contrasts: Contrasts) -> Reference:
        wanted = signature(contrasts)
        for test in self.tests:
            if np.allclose(test.signature, wanted, rtol=1e-7, atol=0):
                return test.reference
        is_one_coefficient = np.count_nonzero(contrasts.matrix.dense) == 1
        return Reference(float(self.of(contrasts).min()), is_bound=not is_one_coefficient)


def signature(contrasts: Contrasts) -> Array:
    """Give numbers that depend only on the subspace that some contrasts span."""
    basis = np.linalg.qr(contrasts.dense())[0]
    probes = np.sin(np.outer(np.arange(1, _PROBES + 1), np.arange(1, len(basis) + 1) ** 2))
    return np.append(np.square(probes @ basis).sum(axis=1), len(contrasts))
