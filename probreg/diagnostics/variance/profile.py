"""How the residual sd changes along one candidate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probreg.design.preparing.learning import KeptValues, joined_values, keep_values, sampling_rate
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.variance.candidates import Candidate
from probreg.diagnostics.variance.scores import unit_residuals
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.arrays import Array, quantiles, weighted

FEWEST_IN_BIN = 3  # rows, unless that would leave fewer than two bins


@dataclass(frozen=True)
class SdProfile:
    """The residual sd in bins or levels of one candidate."""

    labels: list[object]
    sds: Array
    ordered: bool  # whether they are bins of a number

    @property
    def ratio(self) -> float:
        return float(self.sds.max() / self.sds.min()) if self.sds.min() else np.inf


def cut_points(
    estimate: Estimate, rows: Rows, values: Callable[[Residuals], Array]
) -> tuple[Array, Array | None]:
    """Gather values, with their counts, from which to take quantiles."""
    rate = sampling_rate(rows.masked)

    def keep(batch: Batch) -> KeptValues:
        return keep_values(batch.chunk, values(estimate.residuals(batch)), batch.counts, rate)

    return joined_values(rows.total(keep))


def profile(estimate: Estimate, rows: Rows, candidate: Candidate) -> SdProfile:
    """Measure the residual sd along a candidate: in its levels, or in up to five equal bins."""
    edges = _edges(estimate, rows, candidate) if candidate.moments else None
    levels = candidate.levels if edges is None else range(len(edges) + 1)
    labels = [*levels, "other"]

    def summarise(batch: Batch) -> tuple[Array, Array]:
        residuals = estimate.residuals(batch)
        standardised, counts = unit_residuals(residuals)
        if edges is None:
            bins = candidate.places(residuals) % len(labels)  # rare levels, at -1, go to "other"
        else:
            bins = np.searchsorted(edges, candidate.values(residuals))
        sizes = np.bincount(bins, counts, len(labels))
        return sizes, np.bincount(bins, weighted(standardised * standardised, counts), len(labels))

    sizes, squares = rows.total(summarise)
    second_largest = np.sort(sizes)[-2]
    filled = np.flatnonzero(sizes >= min(FEWEST_IN_BIN, second_largest or 1))
    sds = np.sqrt(squares[filled] / sizes[filled])
    return SdProfile([labels[position] for position in filled], sds, ordered=edges is not None)


def _edges(estimate: Estimate, rows: Rows, candidate: Candidate) -> Array:
    """Cut a numeric candidate at quantiles, into at least two bins however many values tie."""
    bins = 2 if estimate.nobs < 30 else 3 if estimate.nobs < 100 else 5
    values, counts = cut_points(estimate, rows, candidate.values)
    edges = np.unique(quantiles(values, counts, np.arange(1, bins) / bins))
    edges = edges[edges < values.max()]
    return edges if len(edges) else values[values < values.max()].max(keepdims=True)
