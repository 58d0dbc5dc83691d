"""Whether one model lies within another on the same rows, and the test between them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.testing.wald import f_test
from probreg.numerics.arrays import Array, weighted, weighted_sum
from probreg.numerics.significance import Test

NOT_NESTED = "they are not nested"
SAME_MODEL = "they are the same model"
OTHER_VALUES = "their weights or predictors' values differ"
ESTIMATED_WEIGHTS = "their weights are estimated, and so differ; compare AIC"


class _Fingerprint(NamedTuple):
    """Sums that differ if the rows' labels, responses or frequencies do, in any order."""

    labels: int
    responses: Array


class _Overlap(NamedTuple):
    """Products of the smaller model's whitened columns, under the larger one's weights."""

    with_larger: Array
    with_themselves: Array
    with_response: Array


def why_not_alike(first: Rows, second: Rows) -> str:
    """Say why two fits' likelihoods cannot be compared, or nothing if they can."""
    by_label = first.source.keeps_order and second.source.keeps_order
    one, other = (_fingerprint(rows, by_label) for rows in (first, second))
    if one.labels != other.labels:
        return (
            f"they are fitted on different rows ({first.row_counts.used:,} and "
            f"{second.row_counts.used:,})"
        )
    if not np.allclose(one.responses, other.responses, rtol=1e-11, atol=0):
        return "their responses differ"
    return ""


def _fingerprint(rows: Rows, by_label: bool) -> _Fingerprint:
    def summarise(batch: Batch) -> _Fingerprint:
        marks = np.zeros(batch.size, np.uint64)
        if by_label:
            marks = pd.util.hash_pandas_object(batch.chunk.index).to_numpy() >> np.uint64(40)
        y = batch.y[0] + batch.recipe.shift[-1]
        traits = np.array([np.abs(y), np.abs(y) * marks, np.sign(y) + 2])
        return _Fingerprint(int(marks.sum()) + batch.size, weighted_sum(traits, batch.counts))

    return rows.total(summarise)


def ungrouped_test(small: Estimate, covariance: Covariance, rows: Rows, hypothesis: str) -> Test:
    """Test the directions that a larger model adds, under its covariance and on its rows."""
    large = covariance.estimate
    not_nested = Test(hypothesis, reason=NOT_NESTED)
    if small.recipe.log_variance or large.recipe.log_variance:
        return Test(hypothesis, reason=ESTIMATED_WEIGHTS)
    if not small.recipe.design.uses.keys() <= large.recipe.design.uses.keys():
        return Test(hypothesis, reason="their variables are not nested")
    overlap = _overlap(small, large, rows)
    gram = overlap.with_themselves
    # On the same weights, up to a factor, the small model's whitened columns stay orthonormal.
    factor = gram.trace() / len(gram)
    size = np.sqrt(small.ess + small.ssr + np.square(small.whitened_fit).sum())
    if not (
        np.allclose(gram / factor, np.eye(len(gram)), atol=1e-6)
        and np.allclose(overlap.with_response / factor, small.whitened_fit, 0, 1e-6 * size)
    ):
        return Test(hypothesis, reason=OTHER_VALUES)
    inside = large.whitener.lower(overlap.with_larger)
    if not np.allclose(inside.T @ inside, gram, rtol=0, atol=1e-9 * factor):
        return not_nested
    if small.rank == large.rank:
        return Test(hypothesis, reason=SAME_MODEL)
    return wald_of_added(small, inside, covariance, hypothesis)


def wald_of_added(small: Estimate, inside: Array, covariance: Covariance, hypothesis: str) -> Test:
    """Test the whitened directions at right angles to the smaller model's, which are `inside`."""
    large = covariance.estimate
    coordinates = large.coordinates
    added = linalg.qr(inside)[0][:, small.rank :]
    level = 0 if small.coordinates.has_constant else large.response_shift
    gaps = (large.whitened_fit + level * coordinates.ones) @ added
    shared = set(small.names)
    columns = [j for j in coordinates.kept if large.names[j] not in shared]
    contrasts = Contrasts.of_subspace(added, gaps, columns, coordinates.width)
    return f_test(hypothesis, contrasts, covariance)


def _overlap(small: Estimate, large: Estimate, rows: Rows) -> _Overlap:
    recipe = small.recipe.without_response()
    offset = large.response_shift - small.response_shift

    def summarise(batch: Batch) -> _Overlap:
        residuals = large.residuals(batch)
        columns = Batch(recipe, batch.chunk).x.times(small.coordinates.basis)
        columns = weighted(columns, residuals.root_precision)
        loaded = weighted(columns, batch.counts)
        response = weighted(batch.y[0] + offset, residuals.root_precision)
        return _Overlap(residuals.q.against(loaded), loaded @ columns.T, loaded @ response)

    return rows.total(summarise, width=small.rank)
