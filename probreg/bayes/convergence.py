"""Whether NUTS draws can be relied on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.bayes.model.draws import Draws
from probreg.numerics.arrays import Array

# Vehtari et al. (2021).
R_HAT_LIMIT = 1.01
LEAST_ESS = 400
ENOUGH_DRAWS = 4 * LEAST_ESS  # for chains that mix well
WILD_NU = 2.0  # Student-t errors with fewer df have no variance
OFTEN = 0.05  # a share of the draws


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
    is_only_short: bool  # whether the draws are too few to pass, however well they mix
    has_rival_mode: bool  # from a prior
    has_rival_line: bool  # from wild rows
    has_wild_rows: bool  # by a Student-t likelihood's account

    @classmethod
    def of(cls, draws: Draws, mixing: Mixing) -> "Convergence":
        chains, length = draws.parameters.sigma.shape
        nu = draws.parameters.nu
        is_heavy_tailed = nu is not None and bool(np.quantile(nu, OFTEN) < WILD_NU)
        return cls(
            r_hat=float(np.fmax.reduce(mixing.r_hat)),
            ess=float(np.nanmin([mixing.ess_bulk, mixing.ess_tail], initial=np.inf)),
            divergences=int(draws.statistics["diverging"].sum()),
            is_only_short=chains < 2 or chains * length < ENOUGH_DRAWS,
            has_rival_mode=draws.has_rival_mode,
            has_rival_line=draws.has_rival_line,
            has_wild_rows=is_heavy_tailed or draws.has_rival_line or draws.has_left_majority,
        )

    @property
    def chains_agree(self) -> bool:
        return self.r_hat < R_HAT_LIMIT

    @property
    def has_enough_draws(self) -> bool:
        return self.ess >= LEAST_ESS

    @property
    def is_reached(self) -> bool:
        is_complete = not (self.divergences or self.has_rival_mode or self.has_rival_line)
        return self.chains_agree and self.has_enough_draws and is_complete
