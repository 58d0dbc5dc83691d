"""Least squares, in all its forms."""

from __future__ import annotations

from dataclasses import replace

from probreg.data.opening import open_source
from probreg.design.preparing.prepare import prepare
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.choice import estimates_of
from probreg.results.fit.fit import Fit
from probreg.results.multi import MultiFit
from probreg.results.state.fit import FitState, warn_of_fits
from probreg.results.state.origin import Origin
from probreg.spec import Context, Data, RowValues, Spec, path_of
from probreg.spelling import option
from probreg.terminal import watched


def fit(
    formula: str,
    data: Data,
    *,
    weights: RowValues = None,
    weight_type: str = "relative",
    variance: str | None = None,
    correlation: str | None = None,
    resistant: bool = False,
    cov_type: str | None = None,
    cluster: RowValues = None,
    strata: RowValues = None,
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
        A pandas, Polars, PyArrow or Dask table, or files: CSV, Parquet, Excel, Stata, SPSS, SAS.
    weights : str, Series or array, optional
        A column, an expression such as ``"1 / sd**2"``, or values. A Series is aligned by index.
    weight_type : {"relative", "known", "frequency", "sampling"}
        Whether a row's variance is σ²/w, or is 1/w exactly, or the row occurs w times, or it stands
        for w of a surveyed population. A survey's errors are those of its design, as in R's svyglm.
    variance : str, optional
        Estimate the weights: a formula for the log-variance, such as ``"~ log(x)"``; ``"mean"``,
        for an sd that is a power of the mean; or ``"auto"``, to choose by an extended BIC.
    correlation : {None, "ar1", "unstructured"}
        Of the errors along `time`, within any `panel`: ρᵏ at k steps apart, or a variance for
        each time and a correlation for each pair (MMRM). The fit is generalised least squares.
    resistant : bool
        Give the MM estimate, which follows the majority of the rows however wild the rest are.
        Its errors are robust by default. Under skewed errors it fits a typical row, not the mean.
    cov_type : str, optional
        ``"classical"``, ``"kenward-roger"``, ``"HC0"`` to ``"HC4"``, ``"HAC"``, ``"cluster"`` or
        ``"robust"``. The default is classical, but robust with `cluster` or `variance`, and
        Kenward and Roger's with `correlation`. Robust errors have each contrast's own df, and
        allow for estimated weights; with `cluster` they are CR2. ``"cluster"`` and the HC types
        match other software, and allow for neither.
    cluster : str, list of two, Series or array, optional
        What groups the rows whose errors may be correlated. Two give the sum of their
        covariances, which is conservative. An estimate that rests on one cluster has a NaN error.
        ``"a:b"`` clusters by pairs. In a survey it is the primary unit, within its stratum.
    strata : str, Series or array, optional
        Those of a survey. Without `weights`, every row stands for as many. The design is that of
        all the rows, so pass them all, and choose a part with `subset`.
    lags : int, optional
        For ``cov_type="HAC"``: plain Newey-West. By default the scores are prewhitened, and the
        lags and df are chosen. If rows share a `time`, either is Driscoll-Kraay.
    reml : bool
        Whether variances and correlations are fitted by REML, or by maximum likelihood. `llf`,
        `aic` and `bic` come from the ordinary likelihood either way.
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
        strata=strata,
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
        correlation=correlation,
        resistant=resistant,
    )
    return _fit(Origin(open_source(data), spec))


@watched("Fitting")
def _fit(origin: Origin) -> Fit | MultiFit:
    rows = prepare(origin.spec, origin.source)
    origin = origin.detached()
    if len(rows.recipe.responses) > 1:
        return _fit_several(origin, rows)
    state = FitState.fitted(origin, rows)
    warn_of_fits([state])
    return Fit(state)


def _fit_several(origin: Origin, rows: Rows) -> MultiFit:
    spec = origin.spec.without_data()
    if spec.variance:
        raise ProbregError(
            f"{option('variance')} models one response. Fit each response by itself."
        )
    estimates, products = estimates_of(rows, spec.solver, spec.resistant)
    states = [
        FitState.of(
            replace(spec, formula=estimate.recipe.formula),
            estimate,
            Rows(rows.masked, estimate.recipe),
            origin.changed({"formula": estimate.recipe.formula}),
        )
        for estimate in estimates
    ]
    warn_of_fits(states)
    return MultiFit(spec.formula, states, products)
