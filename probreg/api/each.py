"""One model, fitted apart to each group and each response."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from probreg.data.opening import open_source
from probreg.errors import warn
from probreg.spec import Context, Data, RowValues, Spec, path_of

if TYPE_CHECKING:
    from probreg.results.fits import Fits


def fit_each(
    formula: str,
    data: Data,
    by: str | Sequence[str] | None = None,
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
) -> Fits:
    """Fit a model to each group of rows, and to each response, as `fit` would on those rows alone.

    Transforms, levels and lags are learned within a group, and a response's missing values cost
    the others nothing. A group that cannot be fitted is NaN in the table, with its reason.

    Parameters
    ----------
    formula : str
        As in `fit`. ``"y1 + y2 ~ x"`` fits each response; ``.`` stands for no response and no
        column of `by`.
    data : table, dict of arrays, path, glob or probreg.read(...)
        As in `fit`. The columns in use are held in memory.
    by : str or list of str, optional
        The columns whose levels, or combinations of levels, make the groups. Rows that lack one
        are left out.
    weights, weight_type, variance, correlation, resistant, cov_type, cluster, strata, lags
        As in `fit`. An array has a value for each row of the whole table.
    reml, solver, subset, time, panel, missing, context
        As in `fit`.

    Returns
    -------
    Fits
        A mapping to each `Fit` from the level; from the response's name, if there is no `by`; or
        from (response, level), if there are several of both.

    Examples
    --------
    >>> import probreg
    >>> fits = probreg.fit_each("invest ~ value", "examples/data/grunfeld.csv", by="firm")
    >>> fits.table("value").loc["IBM", "estimate"].round(3).to_dict()
    {'value': 0.157}
    """
    from probreg.design.splitting import columns_named
    from probreg.results.fits import Fits
    from probreg.results.state.fits import FitsState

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
    fits = Fits(FitsState.of(spec, open_source(data), columns_named(by)))
    if warnings := fits._warnings():
        warn("\n".join(warnings))
    return fits
