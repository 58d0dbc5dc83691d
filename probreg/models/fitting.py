"""`probreg.fit`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from probreg.core.solve import SOLVERS
from probreg.design.preparing import prepare
from probreg.design.rows import Rows
from probreg.diagnostics.evidence import Evidence
from probreg.diagnostics.repair import choose_variance, with_form
from probreg.errors import ProbregError, check_choice, warn
from probreg.inference.call import Call
from probreg.inference.covariance import settle
from probreg.inference.estimate import Estimate, cautions, least_squares
from probreg.inference.variance import fit_variance
from probreg.models.fit import Fit
from probreg.models.multi import MultiFit


def fit(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    weight_type: str = "relative",
    variance: str | None = None,
    cov_type: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    solver: str = "auto",
    subset: str | None = None,
    missing: str = "drop",
    context: Mapping[str, Any] | None = None,
) -> Any:
    """Fit y ~ N(Xβ, σ²/w) by least squares, which is maximum likelihood.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ log(x) + g"``. ``"y1 + y2 ~ x"`` fits several responses.
    data : table, dict of arrays, path, glob or probreg.read(...)
        A pandas, Polars, PyArrow or Dask table, or CSV, TSV, Parquet or xlsx files.
    weights : str, Series or array, optional
        A column, an expression such as ``"1 / sd**2"``, or values. A Series is aligned by index.
    weight_type : {"relative", "known", "frequency"}
        Whether a row's variance is σ²/w, or is 1/w exactly, or the row occurs w times.
    variance : str, optional
        Estimate the weights: a formula for the log-variance, such as ``"~ log(x)"``; ``"mean"``,
        for an sd that is a power of the mean; or ``"auto"``, to choose by BIC.
    cov_type : str, optional
        ``"classical"``, ``"HC0"`` to ``"HC4"``, ``"HAC"``, ``"cluster"`` or ``"robust"``. The
        default is classical; with `cluster`, cluster; with ``variance="auto"``, robust.
    cluster : str, list of two, Series or array, optional
        What groups the rows whose errors may be correlated.
    lags : int, optional
        For ``cov_type="HAC"``.
    solver : {"auto", "qr", "svd", "normal"}
        All give the same fit. ``"normal"`` refuses a design on which it would lose accuracy.
    subset : str, optional
        A condition, such as ``"age >= 18 and region != 'Total'"``. Only rows for which it is true
        are kept, before anything is learned or checked.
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
    check_choice("solver", solver, SOLVERS)
    is_formula = _is_formula(variance, weight_type)
    kind = settle(
        cov_type, cluster is not None, lags, "robust" if variance == "auto" else "classical"
    )
    options = {
        "weights": weights,
        "weight_type": weight_type,
        "cluster": cluster,
        "subset": subset,
        "context": context,
    }
    rows = prepare(
        formula, data, variance=variance if is_formula else None, missing=missing, **options
    )
    options["weight_type"] = None if weight_type == "relative" else weight_type
    call = Call.of("fit", formula, data, **options, variance=variance, cov_type=cov_type, lags=lags)
    responses = rows.recipe.responses
    if variance and len(responses) > 1:
        raise ProbregError("variance= models one response. Fit each response by itself.")
    plain = rows.under(spread=None) if is_formula else rows
    estimate = least_squares(plain, solver)
    if len(responses) == 1:
        result: Any = completed(estimate, rows, call, variance, solver, kind, lags)
        fits = [result]
    else:
        parts = map(estimate.response, range(len(responses)))
        fits = [
            completed(
                e,
                Rows(rows.table, e.recipe),
                call.of_formula(e.recipe.formula),
                None,
                solver,
                kind,
                lags,
            )
            for e in parts
        ]
        result = MultiFit(estimate, {r.name: one for r, one in zip(responses, fits, strict=True)})
    for note in dict.fromkeys(
        n for one in fits for n in (*cautions(one._estimate), *one._covariance.notes)
    ):
        warn(note)
    return result


def _is_formula(variance: Any, weight_type: str) -> bool:
    if variance is None:
        return False
    if not isinstance(variance, str) or ("~" not in variance and variance not in ("mean", "auto")):
        raise ProbregError(
            f'variance={variance!r} is not known. Use a formula such as "~ x", "mean" or "auto".'
        )
    if weight_type == "known":
        raise ProbregError(
            'Known weights leave no variance to estimate. Drop variance= or weight_type="known".'
        )
    return "~" in variance


def completed(
    estimate: Estimate,
    rows: Rows,
    call: Call,
    variance: str | None,
    solver: str,
    kind: str,
    lags: int | None,
) -> Fit:
    """Go on from the constant-variance estimate to the variance model and the covariance."""
    model = failed = None
    if form := choose_variance(estimate, rows) if variance == "auto" else variance:
        try:
            spreading = rows if rows.recipe.spread else with_form(estimate, rows, form)
            estimate, rows, model = fit_variance(estimate, spreading, solver)
        except ProbregError:
            if variance != "auto":
                raise
            failed = form  # it was chosen on a sample; robust errors now have to do
    evidence = Evidence(estimate, rows)
    return Fit(
        evidence,
        evidence.covariance(rows, kind, lags),
        replace(call, failed_variance=failed),
        model,
    )
