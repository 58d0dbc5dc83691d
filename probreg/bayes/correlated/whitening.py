"""Rows under one draw of the errors' parameters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from probreg.bayes.model.draws import Parameters
from probreg.design.recipe import Batch
from probreg.design.time.correlation import Decorrelator, Innovations, Unstructured, powers
from probreg.numerics.arrays import Array


def visits_of(batch: Batch) -> Array | None:
    """Give each row's visit, if those have their own variances."""
    correlation = batch.recipe.correlation
    if not isinstance(correlation, Unstructured):
        return None
    return correlation.visit(batch.chunk, batch.recipe.scope)


def decorrelators(batch: Batch, pooled: Parameters) -> Iterator[Decorrelator]:
    """Give the batch's own under each draw in turn."""
    fitted, correlation = batch.decorrelator, batch.recipe.correlation
    if isinstance(fitted, Innovations):
        assert pooled.rho is not None
        return (Innovations(fitted.chain, powers(rho, fitted.chain.steps)) for rho in pooled.rho)
    assert isinstance(correlation, Unstructured) and pooled.visits is not None
    drawn = (replace(correlation, covariance=covariance) for covariance in pooled.visits)
    return (unstructured.innovations(fitted.attendance) for unstructured in drawn)


def decorrelated(batch: Batch, pooled: Parameters, errors: Array) -> Array:
    """Take each draw's correlation out of draws × rows that have unit variance."""
    by_draw = zip(decorrelators(batch, pooled), errors, strict=True)
    return np.vstack([decorrelate(row[None]) for decorrelate, row in by_draw])


def correlated(batch: Batch, pooled: Parameters, errors: Array) -> Array:
    """Put each draw's correlation into independent draws × rows."""
    by_draw = zip(decorrelators(batch, pooled), errors, strict=True)
    return np.vstack([decorrelator.solved(row[None]) for decorrelator, row in by_draw])
