"""What a unit's last residuals say of its errors to come, in units of each row's own sd."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probreg.design.new_rows import NewBatch
from probreg.design.time.future import Future
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Carry:
    mean: Array
    variance: Array
    excess: Array
    inverse_df: Array
    rho: float = 0.0

    def of(self, columns: Callable[[NewBatch], Array]) -> Array | float:
        return 0.0

    def at(self, rows: Array) -> "Carry":
        return Carry(*(a[rows] for a in (self.mean, self.variance, self.excess, self.inverse_df)))


def carry_of(estimate: Estimate, future: Future) -> Carry:
    zeros = np.zeros(future.rows.size)
    return Carry(zeros, zeros + 1, zeros, zeros)
