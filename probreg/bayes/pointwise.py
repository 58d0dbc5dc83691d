"""The density of each row under some draws."""

import math

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.bayes import student
from probreg.bayes.draws import Parameters
from probreg.bayes.observations import Observations
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array

BLOCK_CELLS = 2_000_000  # draws × rows


def log_likelihood(estimate: Estimate, parameters: Parameters, rows: Observations) -> Array:
    """Give draws × rows, for one occurrence of each row and on the scale of the response."""
    draws = parameters.pooled()
    sds = draws.row_sds(estimate, rows.z)
    squares = np.square((rows.e - draws.theta @ rows.q) / sds)
    if draws.nu is None:
        standard = -(squares + np.log(2 * np.pi)) / 2
    else:
        standard = student.log_density(squares, draws.nu[:, None])
    return standard - np.log(sds) + np.log(rows.precision) / 2


def log_predictive(estimate: Estimate, parameters: Parameters, rows: Observations) -> Array:
    """Give the log of each row's density, averaged over the draws."""
    count = parameters.sigma.size
    sums = [
        scipy.special.logsumexp(log_likelihood(estimate, parameters, block), axis=0)
        for block in blocks_of(rows, count)
    ]
    return np.concatenate(sums) - np.log(count)


def blocks_of(rows: Observations, width: int) -> list[Observations]:
    count = min(math.ceil(len(rows) * width / BLOCK_CELLS), len(rows))
    return [rows.take(block) for block in np.array_split(np.arange(len(rows)), count)]
