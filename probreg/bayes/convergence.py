"""Whether draws can be relied on, as a verdict."""

from collections.abc import Iterator

import numpy as np

from probreg.bayes.draws import Draws
from probreg.core.arrays import Array
from probreg.errors import counted

R_HAT, ESS = 1.01, 400  # Vehtari et al. (2021)


def troubles(draws: Draws, mixing: Array) -> Iterator[str]:
    """Name what is wrong with NUTS draws, given R-hat and the two ESS of each parameter."""
    r_hat, ess = np.fmax.reduce(mixing[0]), np.nanmin(mixing[1:], initial=np.inf)
    if not r_hat < R_HAT:
        yield f"R-hat is up to {r_hat:.3f}" if r_hat > 0 else "one chain gives no R-hat"
    if ess < ESS:
        yield f"the effective sample size is down to {ess:.0f}"
    if divergences := draws.statistics["diverging"].sum():
        yield f"{counted(divergences, 'step')} diverged"
    if draws.rivalled:
        yield "a prior and the data conflict, giving a second mode that was not sampled"


def in_words(draws: Draws, mixing: Array) -> str:
    if draws.sampler == "exact":
        return "The draws are exact and independent, so there is nothing to converge."
    if found := ", ".join(troubles(draws, mixing)):
        return (
            f"NOT CONVERGED: {found}. Do not rely on these draws: take more, in several chains, "
            "or choose priors nearer the data's scale."
        )
    return (
        f"Converged: R-hat at most {np.nanmax(mixing[0]):.3f}, effective sample size at least "
        f"{np.nanmin(mixing[1:]):,.0f}, no divergences."
    )
