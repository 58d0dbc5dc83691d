"""How the residual sd changes along one candidate."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from probreg.design.learning import Gathered, gather, gathered, sampling_rate
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.candidates import Candidate
from probreg.diagnostics.variance_scores import unit_residuals
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.arrays import Array, quantiles, weighted


@dataclass(frozen=True)
class Profile:
    """The residual sd in bins or levels of one candidate."""

    labels: list[object]
    sds: Array
    ordered: bool

    @property
    def ratio(self) -> float:
        return float(self.sds.max() / self.sds.min()) if self.sds.min() else np.inf


def cut_points(
    estimate: Estimate, rows: Rows, values: Callable[[Residuals], Array]
) -> tuple[Array, Array | None]:
    """Gather values, with their counts, from which to take quantiles."""
    rate = sampling_rate(rows.masked)

    def keep(batch: Batch) -> Gathered:
        return gather(batch.chunk, values(estimate.residuals(batch)), batch.counts, rate)

    return gathered(rows.total(keep))


def profile(estimate: Estimate, rows: Rows, candidate: Candidate) -> Profile:
    """Measure the residual sd along a candidate: in its levels, or in up to five equal bins."""
    if candidate.moments:
        count = 2 if estimate.nobs < 30 else 3 if estimate.nobs < 100 else 5
        values, counts = cut_points(estimate, rows, candidate.values)
        edges = np.unique(quantiles(values, counts, np.arange(1, count) / count))
        if not len(edges := edges[edges < values.max()]):
            edges = values[values < values.max()].max(keepdims=True)
        candidate = replace(candidate, levels=tuple(range(len(edges) + 1)))
    count = len(candidate.levels) + 1

    def summarise(batch: Batch) -> Array:
        residuals = estimate.residuals(batch)
        s, counts = unit_residuals(residuals, None)
        bins = (
            np.searchsorted(edges, candidate.values(residuals))
            if candidate.moments
            else candidate.places(residuals) % count
        )
        return np.array([np.bincount(bins, w, count) for w in (counts, weighted(s * s, counts))])

    sizes, squares = rows.total(summarise)
    filled = np.flatnonzero(sizes >= min(3, np.sort(sizes)[-2] or 1))
    labels = [(*candidate.levels, "other")[position] for position in filled]
    return Profile(
        labels, np.sqrt(squares[filled] / sizes[filled]), ordered=candidate.slots is None
    )
