"""The density of each row under some draws."""

import math
from typing import TypeVar

import numpy as np

from probreg.bayes.loo.mixtures import Mixture
from probreg.bayes.model.draws import Parameters
from probreg.bayes.model.observations import Observations
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_log_density

BLOCK_CELLS = 2_000_000  # draws × rows
SomeRows = TypeVar("SomeRows", bound=Observations)


def log_likelihood(estimate: Estimate, parameters: Parameters, rows: Observations) -> Array:
    """Give draws × rows, for one occurrence of each row and on the scale of the response."""
    draws = parameters.pooled()
    sds = draws.row_sds(estimate, rows.z)
    squares = draws.theta @ rows.q
    squares -= rows.e
    squares /= sds
    np.square(squares, out=squares)
    if draws.nu is None:
        log = np.multiply(squares, -0.5, out=squares)
        log -= np.log(np.sqrt(2 * np.pi) * sds)
    else:
        log = t_log_density(squares, draws.nu[:, None]) - np.log(sds)
    log += np.log(rows.precision) / 2
    return log


def mixture(estimate: Estimate, parameters: Parameters, rows: Observations) -> Mixture:
    """Give the rows' distribution under each draw."""
    draws = parameters.pooled()
    root = np.sqrt(rows.precision)
    errors = (rows.e - draws.theta @ rows.q) / root
    nu = None if draws.nu is None else draws.nu[:, None]
    return Mixture(errors, draws.row_sds(estimate, rows.z) / root, nu=nu)


def normal_log_density(errors: Array, variances: Array) -> Array:
    """Give the log-density of normal errors."""
    return -(errors**2 / variances + np.log(2 * np.pi * variances)) / 2


def averaged(log: Array) -> Array:
    """Give the log of the mean over the draws, from logs. SciPy's logsumexp is far slower."""
    largest = log.max(axis=0)
    return largest + np.log(np.exp(log - largest).mean(axis=0))


def log_predictive(estimate: Estimate, parameters: Parameters, rows: Observations) -> Array:
    """Give the log of each row's density, averaged over the draws."""
    blocks = blocks_of(rows, parameters.sigma.size)
    by_block = [averaged(log_likelihood(estimate, parameters, block)) for block in blocks]
    return np.concatenate(by_block)


def blocks_of(rows: SomeRows, width: int, cells: int = BLOCK_CELLS) -> list[SomeRows]:
    count = min(math.ceil(len(rows) * width / cells), len(rows))
    return [rows.take(block) for block in np.array_split(np.arange(len(rows)), count)]
