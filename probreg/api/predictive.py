"""Fits that give estimates with no standard errors: under a penalty, or by descent."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from probreg.design.preparing.prepare import prepare
from probreg.errors import ProbregError, check_whole, is_number, warn
from probreg.estimators.least_squares import least_squares
from probreg.estimators.point import for_point_estimate
from probreg.inference.prediction.smearing import smear_point
from probreg.report.words.notes import aliasing_notes
from probreg.spec import Context, Data, PenaltySpec, RowValues, Spec, path_of

if TYPE_CHECKING:
    from probreg.results.descent import DescentFit
    from probreg.results.penalised import PenalisedFit


def elastic_net(
    formula: str,
    data: Data,
    *,
    l1_ratio: float = 0.5,
    penalty: float | str = "cv",
    folds: int = 10,
    seed: int = 0,
    weights: RowValues = None,
    weight_type: str = "relative",
    cluster: RowValues = None,
    subset: str | None = None,
    time: RowValues = None,
    panel: RowValues = None,
    missing: str = "drop",
    context: Context | None = None,
) -> PenalisedFit:
    """Minimise (1/2n)·RSS + penalty·(l1_ratio·‖β‖₁ + (1 - l1_ratio)/2·‖β‖²).

    Columns are scaled to unit population sd, the intercept is free, and coefficients come back
    in the data's own units. There may be more columns than rows.

    Parameters
    ----------
    formula, data, weights, weight_type, subset, panel, missing, context
        As for `probreg.fit`.
    l1_ratio : float
        From 0, which is ridge, to 1, which is the lasso.
    penalty : float, "cv" or "1se"
        A number; or that with the least cross-validated error; or the largest whose error is
        within one standard error of the least.
    folds, seed : int
        The number of folds, and the seed that deals the rows to them. A row's copies under
        frequency weights stay in one fold.
    cluster : str, Series or array, optional
        Make the folds of whole clusters.
    time : str, Series or array, optional
        Orders the rows for `lag` and `diff`. Without `cluster`, the folds are stretches of time.

    Examples
    --------
    >>> import probreg
    >>> shrunk = probreg.elastic_net("foodexp ~ income", "examples/data/engel.csv", penalty=0.1)
    >>> shrunk.params.round(3)["income"].item()
    0.462
    """
    from probreg.estimators.penalised.fitting import fit_penalised
    from probreg.report.penalised import edge_notes
    from probreg.results.penalised import PenalisedFit

    penalty_spec = PenaltySpec(l1_ratio, penalty, folds, seed)
    spec = Spec(
        formula,
        path_of(data),
        weights=weights,
        weight_type=weight_type,
        cluster=cluster,
        subset=subset,
        context=context,
        missing=missing,
        time=time,
        panel=panel,
    )
    rows = for_point_estimate(prepare(spec, data))
    estimate = fit_penalised(rows, penalty_spec)
    for note in edge_notes(estimate):
        warn(note)
    smearing = smear_point(estimate, rows)
    return PenalisedFit(
        estimate, rows.source.paths, smearing, spec.without_data(), penalty_spec, _rows=rows
    )


def ridge(
    formula: str,
    data: Data,
    *,
    penalty: float | str = "cv",
    folds: int = 10,
    seed: int = 0,
    weights: RowValues = None,
    weight_type: str = "relative",
    cluster: RowValues = None,
    subset: str | None = None,
    time: RowValues = None,
    panel: RowValues = None,
    missing: str = "drop",
    context: Context | None = None,
) -> PenalisedFit:
    """Minimise (1/2n)·RSS + penalty/2·‖β‖². This is `elastic_net` with ``l1_ratio=0``.

    Examples
    --------
    >>> import probreg
    >>> shrunk = probreg.ridge("foodexp ~ income", "examples/data/engel.csv", penalty=1)
    >>> shrunk.params.round(3).tolist()
    [385.813, 0.243]
    """
    return elastic_net(**locals(), l1_ratio=0)


def lasso(
    formula: str,
    data: Data,
    *,
    penalty: float | str = "cv",
    folds: int = 10,
    seed: int = 0,
    weights: RowValues = None,
    weight_type: str = "relative",
    cluster: RowValues = None,
    subset: str | None = None,
    time: RowValues = None,
    panel: RowValues = None,
    missing: str = "drop",
    context: Context | None = None,
) -> PenalisedFit:
    """Minimise (1/2n)·RSS + penalty·‖β‖₁. This is `elastic_net` with ``l1_ratio=1``.

    Examples
    --------
    >>> import probreg
    >>> formula = "invest ~ value + capital + year"
    >>> probreg.lasso(formula, "examples/data/grunfeld.csv", penalty=10).selected
    ['value', 'capital']
    """
    return elastic_net(**locals(), l1_ratio=1)


def gradient_descent(
    formula: str,
    data: Data,
    *,
    learning_rate: float | str = "auto",
    batch_size: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    weights: RowValues = None,
    weight_type: str = "relative",
    subset: str | None = None,
    missing: str = "drop",
    context: Context | None = None,
) -> DescentFit:
    """Minimise the mean squared error by w ← w - η·(2/m)·X'(Xw + b - y), and likewise for b.

    Columns are centred and scaled inside, and coefficients come back in the data's own units.

    Parameters
    ----------
    formula, data, weights, weight_type, subset, missing, context
        As for `probreg.fit`.
    learning_rate : float or "auto"
        A number is η in the plain rule, from zero; one that diverges is an error. "auto" takes
        its step from the curvature, and adds momentum and, for batches, variance reduction.
    batch_size : int, optional
        The m rows of a step. By default, all of them.
    epochs : int, optional
        Passes over the rows. By default, as many as convergence takes.
    seed : int
        For shuffling the rows in each epoch.

    Examples
    --------
    >>> import probreg
    >>> descended = probreg.gradient_descent("foodexp ~ income", "examples/data/engel.csv")
    >>> descended.converged, descended.params.round(4).tolist()
    (True, [147.4754, 0.4852])
    """
    from probreg.estimators.descent import MOST_EPOCHS, descend
    from probreg.report.descent import shortfall
    from probreg.results.descent import DescentFit

    is_auto = isinstance(learning_rate, str) and learning_rate == "auto"
    if not (is_auto or (is_number(learning_rate) and 0 < float(learning_rate) < np.inf)):
        raise ProbregError(
            f'learning_rate={learning_rate!r} is not known. Use a positive number, or "auto".'
        )
    if batch_size is not None:
        batch_size = check_whole("batch_size", batch_size, 1, 2**62)
    if epochs is not None:
        epochs = check_whole("epochs", epochs, 1, 10 * MOST_EPOCHS)
    seed = check_whole("seed", seed, 0, 2**62)
    spec = Spec(
        formula,
        path_of(data),
        weights=weights,
        weight_type=weight_type,
        subset=subset,
        context=context,
        missing=missing,
    )
    rows = for_point_estimate(prepare(spec, data))
    exact = least_squares(rows)
    for note in aliasing_notes(exact):
        warn(note)
    rate = None if is_auto else float(learning_rate)
    descent = descend(exact, rows, rate, batch_size, epochs, seed)
    if epochs is None and not descent.converged:
        warn(shortfall(descent))
    return DescentFit(descent, rows.source.paths, smear_point(descent, rows), _rows=rows)
