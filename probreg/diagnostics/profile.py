"""How the residual sd changes along one suspect."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probreg.core.arrays import Array, quantiles, weighted
from probreg.design.learning import gather, gathered, sampling_rate
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.spread import unit_residuals
from probreg.diagnostics.suspects import Suspect
from probreg.inference.estimate import Estimate, Residuals


@dataclass(frozen=True)
class Profile:
    """The residual sd in bins or levels of one suspect."""

    labels: list[Any]
    sds: Array
    ordered: bool

    @property
    def ratio(self) -> float:
        return float(self.sds.max() / self.sds.min()) if self.sds.min() else np.inf


def cut_points(
    estimate: Estimate, rows: Rows, values: Callable[[Residuals], Array]
) -> tuple[Array, Array | None]:
    """Gather values, with their counts, from which to take quantiles."""
    rate = sampling_rate(rows.table)

    def keep(batch: Batch) -> Any:
        return gather(batch.chunk, values(Residuals(estimate, batch)), batch.counts, rate)

    return gathered(rows.total(keep))


def profile(estimate: Estimate, rows: Rows, suspect: Suspect) -> Profile:
    """Measure the residual sd along a suspect: in its levels, or in up to five equal bins."""
    if suspect.moments:
        count = 2 if estimate.nobs < 30 else 3 if estimate.nobs < 100 else 5
        values, counts = cut_points(estimate, rows, suspect.values)
        edges = np.unique(quantiles(values, counts, np.arange(1, count) / count))
        if not len(edges := edges[edges < values.max()]):
            edges = values[values < values.max()].max(keepdims=True)
        suspect = replace(suspect, levels=tuple(range(len(edges) + 1)))
    count = len(suspect.levels) + 1

    def summarise(batch: Batch) -> Array:
        at = Residuals(estimate, batch)
        s, counts = unit_residuals(at, None)
        bins = (
            np.searchsorted(edges, suspect.values(at))
            if suspect.moments
            else suspect.places(at) % count
        )
        return np.array([np.bincount(bins, w, count) for w in (counts, weighted(s * s, counts))])

    sizes, squares = rows.total(summarise)
    filled = np.flatnonzero(sizes >= min(3, np.sort(sizes)[-2] or 1))
    labels = [(*suspect.levels, "other")[at] for at in filled]
    return Profile(labels, np.sqrt(squares[filled] / sizes[filled]), ordered=suspect.slots is None)
