"""What is done with results: setting them side by side, and opening saved ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from probreg.data.writing import PathLike
from probreg.errors import ProbregError
from probreg.inference.topics.reading import Focus
from probreg.results.fit.fit import Fit
from probreg.spec import Context

if TYPE_CHECKING:
    from probreg.results.comparison import Comparison
    from probreg.results.fits import Fits
    from probreg.results.loading import Result
    from probreg.results.posterior import Posterior

MOST_MODELS = 500


def compare(
    *fits: Fit | Fits | Posterior,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    keep: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    digits: int | None = None,
    stars: bool | Sequence[float] = False,
    focus: Focus = None,
    extra: Mapping[str, Sequence[object]] | None = None,
) -> Comparison:
    """Set fits, or posteriors, side by side in a table to publish.

    Neighbouring fits are tested where one is nested in the other on the same rows, under the
    covariance of the larger. Posteriors are ranked by `Posterior.loo`, where it can rank them.

    Parameters
    ----------
    *fits : Fit, Fits or Posterior
        One or more fits, or one or more posteriors.
    names : list of str, optional
        A heading for each. By default, "(1)", "(2)" and so on, or the keys of `Fits`.
    labels : dict, optional
        Words for columns of the data, which carry into their levels, transforms and interactions.
        A key may also name a term or a coefficient. Keys that no model has are passed over.
    keep, drop : list of str, optional
        Coefficients, terms or variables to show, in this order, or to hide. A variable stands for
        every coefficient that it has a part in.
    digits : int, optional
        Decimal places. By default three, but never under two digits of an error, nor over four.
    stars : bool or sequence of float
        Mark p-values under 0.05, 0.01 and 0.001, or under the given levels.
    focus : optional
        As in `Fit.sensitivity`. Its answers take the place of the coefficients. Each model answers
        on its own rows, and is blank where it lacks what is asked about.
    extra : dict, optional
        Rows of your own, with a cell for each model: ``{"Controls": ["No", "Yes"]}``.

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
    from probreg.results import comparison, comparison_options
    from probreg.results.fits import Fits
    from probreg.results.posterior import Posterior

    groups = [given if isinstance(given, Fits) else {None: given} for given in fits]
    keys = [key for group in groups for key in group]
    if len(keys) > MOST_MODELS:
        raise ProbregError(
            f"These are {len(keys):,} models, and a table has room for {MOST_MODELS}. Use the "
            "table() of fit_each's result, which stacks them."
        )
    models = [model for group in groups for model in group.values()]
    plain = [model for model in models if isinstance(model, Fit)]
    posteriors = [model for model in models if isinstance(model, Posterior)]
    if not models or len(models) not in (len(plain), len(posteriors)):
        raise ProbregError(
            "compare takes one or more fits, or one or more posteriors, but not both kinds. To set "
            "a posterior beside its fit, use posterior.compare()."
        )
    names = comparison_options.model_names(names, keys)
    own_rows = {} if extra is None else comparison_options.extra_rows(extra, len(models))
    layout = comparison_options.checked_layout(labels, keep, drop, digits, stars, own_rows)
    if plain:
        return comparison.compare_fits(dict(zip(names, plain, strict=True)), focus, layout)
    return comparison.compare_posteriors(dict(zip(names, posteriors, strict=True)), focus, layout)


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
