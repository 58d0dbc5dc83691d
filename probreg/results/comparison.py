"""The result of `probreg.compare`."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

from probreg.errors import ProbregError
from probreg.inference.nesting import nested_test, why_not_alike
from probreg.numerics import significance
from probreg.report import comparison as words
from probreg.report.document import Document, Facts, Part
from probreg.results.fit import Fit
from probreg.results.hypothesis import Test
from probreg.results.nested_groups import grouped_test
from probreg.results.posterior import Posterior, described, ranked
from probreg.results.row_facts import RowFacts
from probreg.results.state import FitState

MEASURES = ("nobs", "rsquared_unweighted", "rmse", "llf", "aic", "bic")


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
        Of each fit against the next. Where there is none, its `reason` says why. Fixed terms
        get the Wald test under the larger fit, absorbed groups the classical F test, and random
        terms the likelihood ratio by ML.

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


def compare_fits(fits: dict[str, Fit]) -> Comparison:
    states = {name: fit._state for name, fit in fits.items()}
    table = pd.DataFrame(
        {measure: [getattr(fit, measure) for fit in fits.values()] for measure in MEASURES},
        pd.Index(fits, name="model"),
    )
    tests = tuple(
        Test.of(_test(f"{first} against {second}", states[first], states[second]))
        for first, second in pairwise(fits)
    )
    covariances = {name: state.covariance for name, state in states.items()}
    descriptions = {name: words.fit_description(own) for name, own in covariances.items()}
    ending = words.fits_compared(table, tests, covariances)
    return _comparison(fits, descriptions, ending, table, tests)


def compare_posteriors(posteriors: dict[str, Posterior]) -> Comparison:
    table, left_out = ranked(posteriors)
    descriptions = {name: described(posterior) for name, posterior in posteriors.items()}
    ending = words.posteriors_compared(table, left_out)
    return _comparison(posteriors, descriptions, ending, table, ())


def _comparison(
    models: Mapping[str, Fit | Posterior],
    descriptions: Facts,
    ending: list[Part],
    table: pd.DataFrame,
    tests: tuple[Test, ...],
) -> Comparison:
    tables = {name: model.table() for name, model in models.items()}
    params = pd.concat({name: own["estimate"] for name, own in tables.items()}, axis=1)
    bse = pd.concat({name: own["std_error"] for name, own in tables.items()}, axis=1)
    parts = [descriptions, words.estimates_side_by_side(params, bse), *ending]
    return Comparison("Comparison", parts, params, bse, table, tests)


def _test(hypothesis: str, first: FitState, second: FitState) -> significance.Test:
    if not (isinstance(first.facts, RowFacts) and isinstance(second.facts, RowFacts)):
        return Test(hypothesis, reason="a saved model has no rows to show that they are the same")
    if reason := why_not_alike(first.rows, second.rows):
        return Test(hypothesis, reason=f"{reason}, so AIC and BIC do not compare either")
    small, large = sorted((first, second), key=lambda state: state.estimate.parameter_count)
    test = grouped_test if small.estimate.groups or large.estimate.groups else nested_test
    try:
        return test(small.estimate, large.covariance, large.rows, hypothesis)
    except ProbregError:  # the smaller design cannot even be made from the larger one's data
        return Test(hypothesis, reason="their predictors' values differ")
