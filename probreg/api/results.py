"""What is done with results: setting them side by side, and opening saved ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from probreg.data.writing import PathLike
from probreg.errors import ProbregError
from probreg.results.fit.fit import Fit
from probreg.spec import Context

if TYPE_CHECKING:
    from probreg.results.comparison import Comparison
    from probreg.results.loading import Result
    from probreg.results.posterior import Posterior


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
    covariance of the larger. Posteriors are ranked by `Posterior.loo`, where it can rank them.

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

    plain = [model for model in fits if isinstance(model, Fit)]
    posteriors = [model for model in fits if isinstance(model, Posterior)]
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
