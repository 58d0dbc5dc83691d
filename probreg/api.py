"""The functions that users call: from arguments to a `Spec`, an estimator and a result.

Here and in `Fit`, what a plain fit does not need is imported on first use, to start faster.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from probreg.data.opening import open_source
from probreg.data.writing import PathLike
from probreg.design.preparing import prepare
from probreg.errors import ProbregError, check_whole, is_number, warn
from probreg.estimators.least_squares import least_squares
from probreg.estimators.point import for_point_estimate
from probreg.report.notes import aliasing_notes
from probreg.results.fit import Fit
from probreg.results.fitting import fit_of
from probreg.results.multi import MultiFit
from probreg.results.origin import Origin
from probreg.spec import Context, Data, PenaltySpec, RowValues, Spec, path_of

if TYPE_CHECKING:
    from probreg.results.comparison import Comparison
    from probreg.results.descent import DescentFit
    from probreg.results.loading import Result
    from probreg.results.penalised import PenalisedFit
    from probreg.results.posterior import Posterior


def fit(
    formula: str,
    data: Data,
    *,
    weights: RowValues = None,
    weight_type: str = "relative",
    variance: str | None = None,
    cov_type: str | None = None,
    cluster: RowValues = None,
    lags: int | None = None,
    reml: bool = True,
    solver: str = "auto",
    subset: str | None = None,
    time: RowValues = None,
    panel: RowValues = None,
    missing: str = "drop",
    context: Context | None = None,
) -> Fit | MultiFit:
    """Fit y ~ N(Xβ, σ²/w) by least squares, which is maximum likelihood.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ log(x) + g"``. ``"y1 + y2 ~ x"`` fits several responses.
    data : table, dict of arrays, path, glob or probreg.read(...)
        A pandas, Polars, PyArrow or Dask table, or CSV, Parquet, Excel or Stata files.
    weights : str, Series or array, optional
        A column, an expression such as ``"1 / sd**2"``, or values. A Series is aligned by index.
    weight_type : {"relative", "known", "frequency"}
        Whether a row's variance is σ²/w, or is 1/w exactly, or the row occurs w times.
    variance : str, optional
        Estimate the weights: a formula for the log-variance, such as ``"~ log(x)"``; ``"mean"``,
        for an sd that is a power of the mean; or ``"auto"``, to choose by an extended BIC.
    cov_type : str, optional
        ``"classical"``, ``"HC0"`` to ``"HC4"``, ``"HAC"``, ``"cluster"`` or ``"robust"``. The
        default is classical, but robust with `cluster` or `variance`. Robust errors have each
        contrast's own df, and allow for estimated weights; with `cluster` they are CR2.
        ``"cluster"`` and the HC types match other software, and allow for neither.
    cluster : str, list of two, Series or array, optional
        What groups the rows whose errors may be correlated. Two give the sum of their
        covariances, which is conservative. An estimate that rests on one cluster has a NaN error.
    lags : int, optional
        For ``cov_type="HAC"``: plain Newey-West. By default the scores are prewhitened, and the
        lags and df are chosen. If rows share a `time`, either is Driscoll-Kraay.
    reml : bool
        Whether a variance model is fitted by REML, or by maximum likelihood. `llf`, `aic` and
        `bic` come from the ordinary likelihood either way.
    solver : {"auto", "qr", "svd", "normal"}
        All give the same fit. ``"normal"`` refuses a design on which it would lose accuracy.
    subset : str, optional
        A condition, such as ``"age >= 18 and region != 'Total'"``. Only rows for which it is true
        are kept, before anything is learned or checked.
    time : str, Series or array, optional
        The numbers or dates that order the rows, for `lag`, `diff`, HAC and the serial checks.
    panel : str, Series or array, optional
        The units within which time runs.
    missing : {"drop", "raise"}
        What to do with rows that lack a value.
    context : dict, optional
        Your own row-wise functions and constants for the formula, by name.

    Returns
    -------
    Fit or MultiFit
        A `MultiFit` if there are several responses.

    Examples
    --------
    >>> import probreg
    >>> fit = probreg.fit("foodexp ~ income", "examples/data/engel.csv")
    >>> fit.params.round(4).to_dict()
    {'Intercept': 147.4754, 'income': 0.4852}
    """
    spec = Spec(
        formula,
        path_of(data),
        weights=weights,
        weight_type=weight_type,
        cluster=cluster,
        subset=subset,
        context=context,
        missing=missing,
        variance=variance,
        cov_type=cov_type,
        lags=lags,
        reml=reml,
        solver=solver,
        time=time,
        panel=panel,
    )
    return fit_of(Origin(open_source(data), spec))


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
    return PenalisedFit(estimate, rows.source.paths, spec.without_data(), penalty_spec)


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
    return DescentFit(descent, rows.source.paths)


def compare(
    *fits: Fit | Posterior,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    keep: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    digits: int | None = None,
    stars: bool = False,
) -> Comparison:
    """Set fits, or posteriors, side by side in a table to publish.

    Neighbouring fits are tested where one is nested in the other on the same rows, under the
    covariance of the larger. Posteriors are ranked by `Posterior.loo`.

    Parameters
    ----------
    *fits : Fit or Posterior
        One or more, all of one kind.
    names : list of str, optional
        A heading for each. By default, "(1)", "(2)" and so on.
    labels : dict, optional
        Words for columns of the data, which carry into their levels, transforms and interactions.
        A key may also name a term or a coefficient. Keys that no model has are passed over.
    keep, drop : list of str, optional
        Coefficients, terms or variables to show, in this order, or to hide. A variable stands for
        every coefficient that it has a part in.
    digits : int, optional
        Decimal places. By default three, but never under two digits of an error, nor over four.
    stars : bool
        Mark p-values under 0.05, 0.01 and 0.001, each from its own fit's `table`.

    Examples
    --------
    >>> import probreg
    >>> weighted = probreg.fit("foodexp ~ income", "examples/data/engel.csv", variance="mean")
    >>> both = probreg.compare(fit, weighted, names=["OLS", "WLS"], labels={"income": "Income"})
    >>> both.table["aic"].idxmin()
    'WLS'
    >>> both.to_markdown().splitlines()[4]
    '| Income | 0.485 | 0.584 |'
    """
    from probreg.results import comparison
    from probreg.results.posterior import Posterior

    plain = [one for one in fits if isinstance(one, Fit)]
    posteriors = [one for one in fits if isinstance(one, Posterior)]
    if not fits or len(fits) not in (len(plain), len(posteriors)):
        raise ProbregError(
            "compare takes one or more fits, or one or more posteriors, but not both kinds. To set "
            "a posterior beside its fit, use posterior.compare()."
        )
    names = comparison.model_names(names, len(fits))
    layout = comparison.checked_layout(labels, keep, drop, digits, stars)
    if plain:
        return comparison.compare_fits(dict(zip(names, plain, strict=True)), layout)
    return comparison.compare_posteriors(dict(zip(names, posteriors, strict=True)), layout)


def load(path: PathLike, context: Context | None = None) -> Result:
    """Open a saved result. No code in the file is run.

    Parameters
    ----------
    path : path
        A file written by a result's `save`.
    context : dict, optional
        Your own functions that the formula calls. Constants are in the file.

    Examples
    --------
    >>> import probreg
    >>> fit.save(folder / "engel.json")
    >>> probreg.load(folder / "engel.json").predict({"income": [1000]}).round(1).tolist()
    [632.7]
    """
    from probreg.results.loading import load_result

    return load_result(path, context)
