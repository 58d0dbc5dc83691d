"""What the variance is tested against: the variables, the fitted values and the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from probreg.design.mask import WEIGHT
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.variables import Variable
from probreg.diagnostics.auxiliary import standard_fitted
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.arrays import Array, commonest
from probreg.numerics.sums import Moments

FITTED = "fitted values"
WEIGHTS = "the weights"
FEWEST_ROWS = 8  # in a group whose spread is tested
MOST_LEVELS = 100
# The residuals of a group of m rows share its estimated mean, which passes for a variance. That
# inflates a test by 1/m under normal errors and, in simulation, by 4/m under exponential ones.
SHARING = 4.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """Something that the variance may follow: numbers with their moments, or levels."""

    name: str
    values: Callable[[Residuals], Array]
    moments: Moments | None = None
    levels: tuple[object, ...] = ()
    slots: Array | None = None  # for each level, its place in `levels`, or -1 if it is too rare
    excess: float = 0.0  # the share by which small groups inflate its statistic

    def standardised(self, residuals: Residuals, out: Array) -> Array:
        assert self.moments is not None
        np.subtract(self.values(residuals), self.moments.mean, out=out)
        return np.multiply(out, 1 / self.moments.sd, out=out)

    def places(self, residuals: Residuals) -> Array:
        assert self.slots is not None
        return self.slots.take(self.values(residuals))


def candidates_of(
    estimate: Estimate, rows: Rows, variables: dict[str, Variable]
) -> list[Candidate]:
    candidates = [s for variable in variables.values() if (s := _variable_candidate(variable))]
    extra: dict[str, Callable[[Residuals], Array]] = {}
    # Weak fitted values are mostly the errors themselves, whose skew would pass for a variance.
    is_strong = estimate.ess > 10 * estimate.df_model**2 * estimate.variance
    if len(estimate.recipe.design.uses) > 1 and is_strong:
        extra[FITTED] = standard_fitted
    if estimate.recipe.has_given_precisions:
        extra[WEIGHTS] = lambda residuals: np.log(residuals.batch.chunk.columns[WEIGHT].values)

    def measure(batch: Batch) -> tuple[Moments, ...]:
        residuals = estimate.residuals(batch)
        return tuple(Moments.of(values(residuals), residuals.counts) for values in extra.values())

    # Unweighted, standard fitted values have mean 0 and sd 1 by construction.
    moments: Sequence[Moments] = [Moments(1, 0, 1, -np.inf, np.inf)] * len(extra)
    if extra and (estimate.recipe.has_precisions or not estimate.coordinates.has_constant):
        moments = rows.total(measure)
    return candidates + [
        Candidate(name, values, m)
        for (name, values), m in zip(extra.items(), moments, strict=True)
        if m.sd > 1e-9
    ]


def _variable_candidate(variable: Variable) -> Candidate | None:
    def values(residuals: Residuals) -> Array:
        return variable.values(residuals.batch.chunk)

    if moments := variable.moments:
        below = moments.mean - moments.low
        above = moments.high - moments.mean
        if moments.low == moments.high:
            return None
        is_dummy = below * above <= (1 + 1e-9) * moments.sd**2
        rows = round(moments.count * min(below, above) / (below + above)) if is_dummy else np.inf
        return (
            Candidate(variable.name, values, moments, excess=SHARING / rows)
            if rows >= FEWEST_ROWS
            else None
        )
    assert variable.counts is not None
    order = commonest(variable.counts, MOST_LEVELS)
    kept = np.sort(order[variable.counts[order] >= FEWEST_ROWS])
    is_rest_tested = np.delete(variable.counts, kept).sum() >= FEWEST_ROWS
    if len(kept) + is_rest_tested < 2:
        return None
    slots = np.full(
        len(variable.counts), -1 if is_rest_tested else variable.counts[kept].argmax(), np.int32
    )
    slots[kept] = np.arange(len(kept))
    return Candidate(
        variable.name,
        values,
        None,
        tuple(variable.levels[position] for position in kept),
        slots,
        SHARING * np.mean(1 / variable.counts[kept]),
    )
