"""What the variance is tested against: the variables, the fitted values and the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from probreg.design.mask import WEIGHT
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.variables import Variable
from probreg.diagnostics.auxiliary import standard_fitted
from probreg.diagnostics.sharing import SHARING
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.arrays import Array, commonest
from probreg.numerics.sums import Moments

FITTED = "fitted values"
WEIGHTS = "the weights"
FEWEST_ROWS = 8  # in a group whose variance is tested
MOST_LEVELS = 100
STRONG_FIT = 10  # times the number of slopes: the F statistic past which fitted values are tested
_STANDARD = Moments(count=1, mean=0, squares=1, low=-np.inf, high=np.inf)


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
        """Give the position of each row's level in `levels`, or -1."""
        assert self.slots is not None
        return self.slots.take(self.values(residuals))


def candidates_of(
    estimate: Estimate, rows: Rows, variables: dict[str, Variable]
) -> list[Candidate]:
    candidates = list(filter(None, map(_variable_candidate, variables.values())))
    derived: dict[str, Callable[[Residuals], Array]] = {}
    # Weak fitted values are mostly the errors themselves, whose skew would pass for a variance.
    is_strong = estimate.ess > STRONG_FIT * estimate.df_model**2 * estimate.variance
    if len(estimate.recipe.design.uses) > 1 and is_strong:
        derived[FITTED] = standard_fitted
    if estimate.recipe.has_given_precisions:
        derived[WEIGHTS] = lambda residuals: np.log(residuals.batch.chunk.columns[WEIGHT].values)

    def measure(batch: Batch) -> tuple[Moments, ...]:
        residuals = estimate.residuals(batch)
        return tuple(Moments.of(values(residuals), residuals.counts) for values in derived.values())

    # Unweighted, standard fitted values have mean 0 and sd 1 by construction.
    moments: Sequence[Moments] = [_STANDARD] * len(derived)
    if derived and (estimate.recipe.has_precisions or not estimate.coordinates.has_constant):
        moments = rows.total(measure)
    return candidates + [
        Candidate(name, values, measured)
        for (name, values), measured in zip(derived.items(), moments, strict=True)
        if measured.sd > 1e-9
    ]


def _variable_candidate(variable: Variable) -> Candidate | None:
    def values(residuals: Residuals) -> Array:
        return variable.values(residuals.batch.chunk)

    if variable.moments:
        return _numeric_candidate(variable.name, values, variable.moments)
    return _grouped_candidate(variable, values)


def _numeric_candidate(
    name: str, values: Callable[[Residuals], Array], moments: Moments
) -> Candidate | None:
    if moments.low == moments.high:
        return None
    below = moments.mean - moments.low
    above = moments.high - moments.mean
    # A variance reaches this bound only if there are two values (Bhatia and Davis's inequality).
    is_dummy = below * above <= (1 + 1e-9) * moments.sd**2
    if not is_dummy:
        return Candidate(name, values, moments)
    rarer_rows = round(moments.count * min(below, above) / (below + above))
    if rarer_rows < FEWEST_ROWS:
        return None
    return Candidate(name, values, moments, excess=SHARING / rarer_rows)


def _grouped_candidate(
    variable: Variable, values: Callable[[Residuals], Array]
) -> Candidate | None:
    """Keep the common levels. The rest make one group or, if they are too few, join the largest."""
    counts = variable.counts
    assert counts is not None
    order = commonest(counts, MOST_LEVELS)
    kept = np.sort(order[counts[order] >= FEWEST_ROWS])
    is_rest_tested = np.delete(counts, kept).sum() >= FEWEST_ROWS
    if len(kept) + is_rest_tested < 2:
        return None
    slot_of_rest = -1 if is_rest_tested else counts[kept].argmax()
    slots = np.full(len(counts), slot_of_rest, np.int32)
    slots[kept] = np.arange(len(kept))
    return Candidate(
        variable.name,
        values,
        levels=tuple(variable.levels[position] for position in kept),
        slots=slots,
        excess=SHARING * np.mean(1 / counts[kept]),
    )
