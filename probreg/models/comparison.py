"""`probreg.compare`: results side by side."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from probreg.bayes.posterior import Posterior
from probreg.errors import ProbregError
from probreg.inference.nesting import nested_test, why_not_alike
from probreg.inference.records import Test
from probreg.models.fit import Fit
from probreg.models.summary import method, shortened
from probreg.present.document import Document, Part, Table
from probreg.present.numbers import digits_for, significant


@dataclass(frozen=True, repr=False)
class Comparison(Document):
    """Results side by side. It prints, and has `to_html`, `to_markdown` and `to_latex`.

    Attributes
    ----------
    params, bse : DataFrame
        By term, with a column for each model.
    table : DataFrame
        By model: how well each fits. Posteriors are ranked by LOO, best first.
    tests : tuple of Test
        Of each fit against the next. Where there is none, its `reason` says why.

    Examples
    --------
    >>> import probreg
    >>> curved = probreg.fit("foodexp ~ income + I(income**2)", "examples/data/engel.csv")
    >>> probreg.compare(fit, curved).tests
    (Test of (1) against (2): F(1, 232) = 64.16, p = 5.5e-14,)
    """

    params: pd.DataFrame
    bse: pd.DataFrame
    table: pd.DataFrame
    tests: tuple[Test, ...]


def compare(*fits: Any) -> Comparison:
    """Set fits, or posteriors, side by side.

    Neighbouring fits are tested where one is nested in the other on the same rows, under the
    covariance of the larger. Posteriors are ranked by PSIS-LOO.

    Examples
    --------
    >>> import probreg
    >>> weighted = probreg.fit("foodexp ~ income", "examples/data/engel.csv", variance="mean")
    >>> probreg.compare(fit, weighted).table["aic"].idxmin()
    '(2)'
    """
    if len(fits) < 2 or not any(
        all(isinstance(fit, kind) for fit in fits) for kind in (Fit, Posterior)
    ):
        raise ProbregError(
            "compare takes two or more fits, or two or more posteriors: compare(a, b)."
        )
    models = {f"({number})": fit for number, fit in enumerate(fits, start=1)}
    tables = {name: fit.table() for name, fit in models.items()}
    params, bse = (
        pd.concat({name: t[c] for name, t in tables.items()}, axis=1)
        for c in ("estimate", "std_error")
    )
    cells = pd.DataFrame(
        {name: list(map(_cell, params[name], bse[name])) for name in models}, params.index
    )
    parts: list[Part] = [{name: _described(fit) for name, fit in models.items()}, Table(cells)]
    if isinstance(fits[0], Posterior):
        table, tests = _ranked(models), []
        parts += [
            Table(table),
            "Posterior sds are in brackets. A difference in elpd under twice its error is no "
            "preference.",
        ]
    else:
        measures = ["nobs", "rsquared_unweighted", "rmse", "llf", "aic", "bic"]
        table = pd.DataFrame(
            {m: {name: getattr(fit, m) for name, fit in models.items()} for m in measures}
        ).rename_axis("model")
        tests = [_between(*pair) for pair in pairwise(models.items())]
        parts += [
            Table(table, {"rsquared_unweighted": "R2"}),
            "Standard errors are in brackets. R2 and rmse are unweighted.",
            *map(repr, tests),
        ]
    return Comparison("Comparison", parts, params, bse, table, tuple(tests))


def _cell(value: float, error: float) -> str:
    return (
        ""
        if np.isnan(value)
        else f"{significant(value, digits_for(value, error))} ({significant(error, 3)})"
    )


def _described(fit: Fit | Posterior) -> str:
    recipe = fit._evidence.estimate.recipe
    if isinstance(fit, Posterior):
        details = [f"{fit._settings.likelihood} likelihood"]
    else:
        details = [method(recipe), f"errors {fit._covariance.description}"]
    details += [f"variance {recipe.spread.formula}"] if recipe.spread else []
    return f"{shortened(recipe.formula)}; {', '.join(details)}"


def _between(first: tuple[str, Fit], second: tuple[str, Fit]) -> Test:
    hypothesis = f"{first[0]} against {second[0]}"
    small, large = sorted((first[1], second[1]), key=lambda fit: fit._estimate.solution.rank)
    if not (small._evidence.held and large._evidence.held):
        return Test(hypothesis, reason="a saved model has no rows to show that they are the same")
    if reason := why_not_alike(first[1]._evidence.rows, second[1]._evidence.rows):
        return Test(hypothesis, reason=f"{reason}, so AIC and BIC do not compare either")
    try:
        return nested_test(
            small._estimate, large._estimate, large._evidence.rows, large._covariance, hypothesis
        )
    except ProbregError:  # the smaller design cannot even be made from the larger one's data
        return Test(hypothesis, reason="their predictors' values differ")


def _ranked(models: dict[str, Posterior]) -> pd.DataFrame:
    from probreg.bayes.loo import ranking

    for first, second in pairwise(models.values()):
        if reason := why_not_alike(first._evidence.rows, second._evidence.rows):
            raise ProbregError(
                f"These posteriors cannot be ranked, as {reason}. Fit them to the same data."
            )
    return ranking({name: posterior._pointwise for name, posterior in models.items()})
