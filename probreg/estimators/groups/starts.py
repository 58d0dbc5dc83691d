"""Where the search for the groupings' covariances starts. The likelihood may have several peaks."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from scipy.linalg import block_diag

from probreg.design.coding.grouping import Grouping
from probreg.errors import ProbregError, listing
from probreg.estimators.groups.newton import Minimum, Stalled, minimise
from probreg.numerics.factor import cholesky, inverse
from probreg.numerics.groups.likelihood import Likelihood
from probreg.numerics.groups.shrinkage import Root

Roots = Sequence[Root]
STARTING_SDS = (1.0, 0.03, 10.0)  # over σ
FEW_ROWS = 5_000
FEW_LEVELS = 50
CHEAP_EFFECTS = 200  # outside the largest grouping
TIED = 1e-8  # a gap in deviance
COLLINEAR = 1e-7  # the share of a random term's length that is left by the others


def equal_sds(likelihood: Likelihood, groupings: Sequence[Grouping], sd: float) -> list[Root]:
    """Give each grouping's orthonormalised terms one sd, so that no step depends on units."""
    roots = []
    for grouping, level_grams in zip(groupings, likelihood.products.diagonal, strict=True):
        gram = level_grams.sum(axis=-1) / likelihood.nobs
        r = cholesky(gram)
        if r is None or (r.diagonal() <= COLLINEAR * np.sqrt(gram.diagonal())).any():
            raise ProbregError(
                f"The terms that vary by {grouping.name!r}, {listing(grouping.terms)}, are "
                "collinear, or one is constant. Remove it."
            )
        factors = [np.linalg.cholesky(gram[block, block]).T for block in grouping.blocks]
        axes = block_diag(*map(inverse, factors))
        roots.append(Root(axes, np.full(len(axes), sd)))
    return roots


def starting_points(likelihood: Likelihood, groupings: Sequence[Grouping]) -> list[Roots]:
    """Start from several sds where the data is small enough for the likelihood to have peaks."""
    fewest_levels = min(len(grouping.levels) for grouping in groupings)
    is_small = likelihood.nobs <= FEW_ROWS and fewest_levels <= FEW_LEVELS
    is_cheap = likelihood.products.rest_width <= CHEAP_EFFECTS
    sds = STARTING_SDS if is_small and is_cheap else STARTING_SDS[:1]
    return [equal_sds(likelihood, groupings, sd) for sd in sds]


def descend(likelihood: Likelihood, groupings: Sequence[Grouping], start: Roots) -> Minimum:
    if (profile := likelihood.at(start)) is None:
        raise Stalled
    return minimise(profile, [grouping.blocks for grouping in groupings])


def lowest(starts: Sequence[Roots], minimiser: Callable[[Roots], Minimum]) -> Minimum | None:
    """Give the first of the least minima, or None if the steps stall from every start."""
    minima = []

    def attempt(start: Roots) -> None:
        with suppress(Stalled, np.linalg.LinAlgError), np.errstate(all="ignore"):
            minima.append(minimiser(start))

    for start in starts:
        attempt(start)
    if not minima:
        return None
    roots = minima[0].profile.roots
    has_slopes = any(len(root.sds) > 1 for root in roots)
    if len(starts) > 1 and has_slopes:  # a peak may lie out along the lesser axes
        attempt([Root(root.axes, np.full(len(root.sds), root.sds.max() + 1)) for root in roots])
    least = min(minimum.profile.deviance for minimum in minima)
    return next((minimum for minimum in minima if minimum.profile.deviance <= least + TIED), None)
