"""Predictive distributions of rows, as mixtures over draws or over values of σ."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.bayes.model.observations import ByRow
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_log_density


@dataclass(frozen=True, eq=False)
class Predictive(ByRow):
    """What each row's predictive distribution makes of its response, on the model's scale."""

    log_density: Array
    errors: Array  # from its mean
    below: Array  # the probability of a lower response
    mean_variance: Array  # in which that of absorbed effects counts as negative
    noise_variance: Array  # of the row's own error


class Mixture(NamedTuple):
    """Normal or Student-t components. Arrays broadcast to components × rows."""

    errors: Array  # the response less each one's centre
    sds: Array
    mean_variances: Array | float = 0.0  # the part of sds² that is not the row's own error
    nu: Array | None = None
    shares: Array | None = None  # None if they are equal

    def log_densities(self) -> Array:
        squares = self.errors / self.sds
        np.square(squares, out=squares)
        if self.nu is not None:
            return t_log_density(squares, self.nu) - np.log(self.sds)
        log = np.multiply(squares, -0.5, out=squares)
        log -= np.log(np.sqrt(2 * np.pi) * self.sds)
        return log

    def log_density(self) -> Array:
        log = self.log_densities()
        largest = log.max(axis=0)
        log -= largest
        return largest + np.log(self._average(np.exp(log, out=log)))

    def predictive(self) -> Predictive:
        errors = self._average(self.errors)
        z = self.errors / self.sds
        below = scipy.special.ndtr(z) if self.nu is None else scipy.special.stdtr(self.nu, z)
        between = self._average(np.square(self.errors - errors))
        return Predictive(
            log_density=self.log_density(),
            errors=errors,
            below=self._average(below),
            mean_variance=between + self._average(self.mean_variances),
            noise_variance=self._average(self.sds**2 - np.abs(self.mean_variances)),
        )

    def _average(self, values: Array | float) -> Array:
        values = np.broadcast_to(values, self.errors.shape)
        if self.shares is None:
            return values.mean(axis=0)
        return np.einsum("ij,ij->j", np.broadcast_to(self.shares, values.shape), values)
