"""Whether NUTS draws can be relied on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.bayes.model.draws import Draws
from probreg.numerics.arrays import Array

# Vehtari et al. (2021).
R_HAT_LIMIT = 1.01
LEAST_ESS = 400


class Mixing(NamedTuple):
    """R-hat and the effective sample sizes of each parameter, or NaN for one that is fixed."""

    r_hat: Array
    ess_bulk: Array
    ess_tail: Array


@dataclass(frozen=True)
class Convergence:
    """The worst figures among the parameters."""

    r_hat: float  # NaN for a single chain
    ess: float
    divergences: int
    has_rival_mode: bool

    @classmethod
    def of(cls, draws: Draws, mixing: Mixing) -> "Convergence":
        return cls(
            r_hat=float(np.fmax.reduce(mixing.r_hat)),
            ess=float(np.nanmin([mixing.ess_bulk, mixing.ess_tail], initial=np.inf)),
            divergences=int(draws.statistics["diverging"].sum()),
            has_rival_mode=draws.has_rival_mode,
        )

    @property
    def chains_agree(self) -> bool:
        return self.r_hat < R_HAT_LIMIT

    @property
    def has_enough_draws(self) -> bool:
        return self.ess >= LEAST_ESS

    @property
    def is_reached(self) -> bool:
        is_complete = not self.divergences and not self.has_rival_mode
        return self.chains_agree and self.has_enough_draws and is_complete
