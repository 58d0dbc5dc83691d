"""How a survey drew its rows: primary units within strata, counted before any row is left out."""

from dataclasses import dataclass

import numpy as np

from probreg.data.columns import keys_of
from probreg.data.source import Chunk
from probreg.design.crossed import crossed, labels_of
from probreg.design.mask import Mask, shown_name
from probreg.design.masked import MaskedSource
from probreg.errors import ProbregError, listing
from probreg.formula.expressions import Expression, Scope
from probreg.numerics.arrays import Array
from probreg.numerics.sums import GroupSums
from probreg.spelling import option


@dataclass(frozen=True, eq=False)
class Strata:
    """The number of units in each stratum."""

    expression: Expression | None  # None if there is one stratum
    keys: Array  # in ascending order
    sizes: Array

    def codes(self, chunk: Chunk, scope: Scope) -> Array:
        return np.searchsorted(self.keys, _keys(self.expression, chunk, scope))


@dataclass(frozen=True, eq=False)
class Survey:
    """The whole design, of which the rows in use are a domain."""

    strata_name: str | None
    strata_count: int
    unit_name: str | None  # None if each row is a unit
    unit_count: int
    mean_weight: float  # of the rows in use
    strata: Strata | None = None  # which a saved model lacks

    @property
    def df(self) -> int:
        return self.unit_count - self.strata_count


def within_strata(
    clusters: tuple[Expression, ...], strata: Expression | None
) -> tuple[Expression, ...]:
    """Make a label that two strata share into two units."""
    return tuple(crossed([strata, cluster]) for cluster in clusters) if strata else clusters


def learn_survey(
    masked: MaskedSource, strata: Expression | None, clusters: tuple[Expression, ...]
) -> Survey:
    """Count the units of all the rows that have a place in the design, in one pass."""
    if len(clusters) > 1:
        raise ProbregError(
            f"A survey's {option('cluster')} is its primary unit, so it is one column and not two. "
            "Name the first stage alone: its errors hold those of the later ones."
        )
    unit = next(iter(within_strata(clusters, strata)), None)
    scope = masked.mask.scope
    columns = dict.fromkeys(name for part in (strata, unit) if part for name in part.columns)
    counts = masked.row_counts
    if columns:
        placed = MaskedSource(masked.source, Mask(tuple(columns), scope))
        sizes = _count_units(placed, strata, unit)
        learned = Strata(strata, sizes.keys, sizes.sums[:, 0])
    else:
        learned = Strata(None, np.zeros(1, np.uint64), np.array([float(counts.given)]))
    _check_sizes(masked, learned, unit)
    return Survey(
        strata_name=shown_name(strata.name) if strata else None,
        strata_count=len(learned.keys),
        unit_name=shown_name(clusters[0].name) if clusters else None,
        unit_count=int(learned.sizes.sum()),
        mean_weight=counts.weight / counts.used,
        strata=learned,
    )


def _keys(groups: Expression | None, chunk: Chunk, scope: Scope) -> Array:
    if groups is None:
        return np.zeros(chunk.size, np.uint64)
    return keys_of(groups.evaluate(chunk, scope), shared_codes=False)


def _count_units(
    placed: MaskedSource, strata: Expression | None, unit: Expression | None
) -> GroupSums:
    scope = placed.mask.scope

    def counted(keys: Array) -> GroupSums:
        return GroupSums.of(keys, np.ones((len(keys), 1)))

    def units_and_strata(chunk: Chunk) -> list[Array]:
        units, first = np.unique(_keys(unit, chunk, scope), return_index=True)
        return [np.array([units, _keys(strata, chunk.take(first), scope)])]

    if unit is None:
        return placed.total(lambda chunk: counted(_keys(strata, chunk, scope)))
    units, their_strata = np.hstack(placed.total(units_and_strata))
    return counted(their_strata[np.unique(units, return_index=True)[1]])


def _check_sizes(masked: MaskedSource, strata: Strata, unit: Expression | None) -> None:
    """Refuse a stratum of one unit, unless it has no row in use, and so adds no error."""
    if strata.sizes.min() > 1:
        return
    if not (expression := strata.expression):
        raise ProbregError(
            "This survey has one unit, and its errors come from the differences between units. "
            f"Check the data, and any {option('cluster')}."
        )
    scope = masked.mask.scope

    def lone_strata(chunk: Chunk) -> list[object]:
        lone = chunk.take(np.flatnonzero(strata.sizes[strata.codes(chunk, scope)] == 1))
        return list(dict.fromkeys(labels_of(expression, lone, scope)))

    if not (labels := list(dict.fromkeys(masked.total(lone_strata)))):
        return
    name = shown_name(expression.name)
    subject = f"The stratum {listing(labels)} of {name!r} has"
    if len(labels) > 1:
        subject = f"{len(labels):,} strata of {name!r} ({listing(labels)}) each have"
    raise ProbregError(
        f"{subject} only one {'unit' if unit else 'row'}, which shows nothing of the sampling "
        "error there. Merge it with a similar stratum. If rows were removed before the fit, pass "
        f"them all, and choose among them with {option('subset')}."
    )
