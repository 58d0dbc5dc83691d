"""Whether one model lies within another on the same rows, and the test between them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg

from probreg.core.arrays import Array, weighted
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.inference.covariance import Covariance
from probreg.inference.estimate import Estimate, Residuals
from probreg.inference.records import Test
from probreg.inference.wald import f_test, within


def fingerprint(rows: Rows, by_label: bool) -> tuple[int, Array]:
    """Give sums that differ if the rows' labels, responses or frequencies do, in any order."""

    def summarise(batch: Batch) -> tuple[int, Array]:
        marks = pd.util.hash_pandas_object(batch.chunk.index).to_numpy() >> np.uint64(40)
        marks *= by_label
        y = batch.y[0] + batch.recipe.shift[-1]
        return int(marks.sum()) + batch.size, weighted(
            np.array([np.abs(y), np.abs(y) * marks, np.sign(y) + 2]), batch.counts
        ).sum(axis=1)

    return rows.total(summarise)


def why_not_alike(first: Rows, second: Rows) -> str:
    """Say why two fits' likelihoods cannot be compared, or nothing if they can."""
    by_label = first.table.source.keeps_order and second.table.source.keeps_order
    labels, sums = fingerprint(first, by_label)
    other_labels, other_sums = fingerprint(second, by_label)
    if labels != other_labels:
        used = first.table.census.used, second.table.census.used
        return f"they are fitted on different rows ({used[0]:,} and {used[1]:,})"
    return "" if np.allclose(sums, other_sums, rtol=1e-11, atol=0) else "their responses differ"


def nested_test(
    small: Estimate, large: Estimate, rows: Rows, covariance: Covariance, hypothesis: str
) -> Test:
    """Test the directions that the larger model adds, under its covariance."""
    not_nested = Test(hypothesis, reason="they are not nested")
    if small.recipe.spread or large.recipe.spread:
        return Test(hypothesis, reason="their weights are estimated, and so differ; compare AIC")
    if not small.recipe.design.uses.keys() <= large.recipe.design.uses.keys():
        return not_nested
    recipe = replace(small.recipe, responses=(), shift=small.recipe.shift[:-1])

    def summarise(batch: Batch) -> tuple[Array, Array, Array]:
        at = Residuals(large, batch)
        own = weighted(Batch(recipe, batch.chunk).x.times(small.solution.basis), at.root)
        loaded = weighted(own, at.counts)
        return (
            at.q.against(loaded),
            loaded @ own.T,
            loaded
            @ weighted(batch.y[0] + (large.solution.shift[-1] - small.solution.shift[-1]), at.root),
        )

    inside, gram, fitted = rows.total(summarise, width=small.solution.rank)
    inside, factor = large.whitener.lower(inside), gram.trace() / len(gram)
    # On the same weights, up to a factor, the small model's whitened columns stay orthonormal.
    same = np.allclose(gram / factor, np.eye(len(gram)), atol=1e-6)
    size = np.sqrt(small.ess + small.ssr + np.square(small.solution.fitted).sum())
    if not same or not np.allclose(
        fitted / factor, small.solution.fitted[:, 0], rtol=0, atol=1e-6 * size
    ):
        return Test(hypothesis, reason="their weights or predictors' values differ")
    if not np.allclose(inside.T @ inside, gram, rtol=0, atol=1e-9 * factor):
        return not_nested
    if small.solution.rank == large.solution.rank:
        return Test(hypothesis, reason="they are the same model")
    added, solution = linalg.qr(inside)[0][:, len(gram) :], large.solution
    level = 0 if small.solution.has_constant else solution.shift[-1]
    gaps = (solution.fitted[:, 0] + level * solution.ones) @ added
    involved = [at for at in solution.kept if large.names[at] not in set(small.names)]
    return f_test(hypothesis, gaps, within(covariance, added), covariance, involved)
