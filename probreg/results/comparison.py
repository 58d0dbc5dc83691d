"""The result of `probreg.compare`."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.bayes.loo.units import LeftOut
from probreg.errors import ProbregError
from probreg.estimators.description import Feature
from probreg.inference.testing.nesting import nested_test, why_not_alike
from probreg.inference.topics.reading import Focus
from probreg.numerics import significance
from probreg.report.formats.document import Document, Part
from probreg.report.formats.paper import PaperTable
from probreg.report.tables import comparison as words
from probreg.report.tables.estimate_lines import Columns, Estimates, coefficient_estimates
from probreg.report.tables.model_columns import TableEntry, fit_column, posterior_column
from probreg.report.tables.model_table import Layout, model_table
from probreg.report.words.allowance import unit_name
from probreg.results.compared_answers import answer_lines
from probreg.results.fit.fit import Fit
from probreg.results.fit.hypothesis import Test
from probreg.results.posterior import Posterior
from probreg.results.state.fit import FitState
from probreg.results.state.row_facts import RowFacts
from probreg.terminal import watched

MEASURES = ("nobs", "rsquared_unweighted", "rmse", "llf", "aic", "bic")


@dataclass(frozen=True, repr=False)
class Comparison(Document):
    """Results side by side.

    It prints with the formulas, measures of fit and tests. `to_latex`, `to_html`, `to_markdown`
    and `to_text` give the table for a paper alone, or with ``full=True`` all that prints.

    Attributes
    ----------
    params, bse : DataFrame
        By term, or by answer to a focus, with a column for each model. `keep`, `drop` and `labels`
        do not change them.
    table : DataFrame
        By model: how well each fits. Two or more posteriors are ranked by LOO, best first. If
        they cannot be, the printed comparison says why, and this raises an error.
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
    _table: pd.DataFrame | str  # or why there is none
    tests: tuple[Test, ...]

    @property
    def table(self) -> pd.DataFrame:
        """How well each model fits."""
        if isinstance(self._table, str):
            raise ProbregError(self._table)
        return self._table

    def to_text(self, *, full: bool = False) -> str:
        """Give the table as plain text."""
        return (repr(self) if full else self._paper.text()) + "\n"

    def to_html(self, *, full: bool = False) -> str:
        """Give the table with its styles inline, so that it pastes into a word processor."""
        return super().to_html() if full else self._paper.html() + "\n"

    def to_markdown(self, *, full: bool = False) -> str:
        """Give the table as GitHub-flavoured Markdown."""
        return super().to_markdown() if full else self._paper.markdown() + "\n"

    def to_latex(self, *, full: bool = False) -> str:
        """Give the table with its notes, to put in a `table` environment. It needs booktabs."""
        return super().to_latex() if full else self._paper.latex() + "\n"

    def _repr_html_(self) -> str:
        return self.to_html(full=True)

    @property
    def _paper(self) -> PaperTable:
        return next(part for part in self.parts if isinstance(part, PaperTable))


class _Shown(NamedTuple):
    """The estimates, for the paper and for programs."""

    estimates: Estimates
    params: pd.DataFrame
    bse: pd.DataFrame


@watched("Comparing")
def compare_fits(fits: dict[str, Fit], focus: Focus, layout: Layout) -> Comparison:
    states = {name: fit._state for name, fit in fits.items()}
    columns = {
        name: fit_column(
            state.estimate, state.covariance, fits[name].table(), layout.labels, layout.digits
        )
        for name, state in states.items()
    }
    shown = _estimates(fits, columns, focus, layout)
    paper = model_table(columns, shown.estimates, layout, words.FITS_KEY)
    table = pd.DataFrame(
        {measure: [getattr(fit, measure) for fit in fits.values()] for measure in MEASURES},
        pd.Index(fits, name="model"),
    )
    tests = tuple(
        Test.of(_test(f"{first} against {second}", states[first], states[second]))
        for first, second in pairwise(fits)
    )
    covariances = {name: state.covariance for name, state in states.items()}
    descriptions = {name: words.fit_description(covariances[name]) for name in fits}
    ending = words.fits_compared(table, tests, covariances)
    parts: list[Part] = [descriptions, paper, *ending]
    return Comparison("Comparison", parts, shown.params, shown.bse, table, tests)


def compare_posteriors(
    posteriors: dict[str, Posterior], focus: Focus, layout: Layout
) -> Comparison:
    if layout.stars:
        raise ProbregError(
            "Stars mark p-values, which a posterior does not have. Drop stars=, and see its "
            "table() or prob()."
        )
    for posterior in posteriors.values():
        posterior._state.require_likelihood("compare()")
    table, ending = _ranking(posteriors)
    elpd = {} if isinstance(table, str) else table.get("elpd_loo", {})
    states = {name: posterior._state for name, posterior in posteriors.items()}
    priors = words.differing_priors({name: state.record for name, state in states.items()})
    columns, descriptions = {}, {}
    for name, state in states.items():
        record, covariance = state.record, state.fit.covariance
        columns[name] = posterior_column(
            record, covariance, elpd.get(name), layout.labels, priors[name]
        )
        descriptions[name] = words.posterior_description(record, covariance, priors[name])
    shown = _estimates(posteriors, columns, focus, layout)
    paper = model_table(columns, shown.estimates, layout, words.POSTERIORS_KEY)
    parts: list[Part] = [descriptions, paper, *ending]
    return Comparison("Comparison", parts, shown.params, shown.bse, table, ())


def _ranking(posteriors: dict[str, Posterior]) -> tuple[pd.DataFrame | str, list[Part]]:
    """Give the ranking, or why there is none, and what prints of it."""
    if len(posteriors) == 1:
        return pd.DataFrame(index=pd.Index(posteriors, name="model")), []
    try:
        table, left_out = _ranked(posteriors)
    except ProbregError as error:
        return str(error), [str(error)]
    return table, words.posteriors_compared(table, left_out)


def _ranked(posteriors: dict[str, Posterior]) -> tuple[pd.DataFrame, LeftOut | None]:
    """Give the ranking, and how it left out the rows if not singly."""
    from probreg.bayes.loo.by_rows import ranking  # which imports ArviZ

    states = {name: posterior._state for name, posterior in posteriors.items()}
    if not all(isinstance(state.fit.facts, RowFacts) for state in states.values()):
        raise ProbregError(
            "These posteriors cannot be ranked, as LOO needs the rows, and a saved model holds "
            "none. Sample them again from their fits."
        )
    for first, second in pairwise(states.values()):
        if reason := why_not_alike(first.fit.rows, second.fit.rows):
            raise ProbregError(
                f"These posteriors cannot be ranked, as {reason}. Fit them to the same data."
            )
        if (first.unit and first.unit.kind) != (second.unit and second.unit.kind):
            raise ProbregError(
                f"These posteriors cannot be ranked, as LOO leaves out {unit_name(first.unit)} for "
                f"one and {unit_name(second.unit)} for another. Give the fits the same cluster= or "
                "time=."
            )
    folds = min(state.most_folds for state in states.values())  # so all learn from the same rows
    try:
        loos = {name: state.loo_in(folds) for name, state in states.items()}
    except ProbregError as error:
        raise ProbregError(f"These posteriors cannot be ranked. {error}") from None
    return ranking(loos), next(iter(loos.values())).left_out


def _estimates(
    models: Mapping[str, Fit | Posterior], columns: Columns, focus: Focus, layout: Layout
) -> _Shown:
    if focus is None:
        tables = {name: model.table() for name, model in models.items()}
        params = pd.concat({name: tables[name]["estimate"] for name in models}, axis=1)
        bse = pd.concat({name: tables[name]["std_error"] for name in models}, axis=1)
        estimates = coefficient_estimates(columns, layout.labels, layout.keep, layout.drop)
        return _Shown(estimates, params, bse)
    if layout.keep is not None or layout.drop:
        raise ProbregError("keep= and drop= choose coefficients, which focus= replaces. Use one.")
    states = {name: model._state for name, model in models.items()}
    lines = answer_lines(states, focus, layout.labels)
    missing = TableEntry(np.nan)
    entries = [[line.entries.get(name, missing) for name in models] for line in lines.values()]
    index = pd.Index(list(lines), name="answer")
    params = pd.DataFrame([[cell.value for cell in row] for row in entries], index, list(models))
    bse = pd.DataFrame([[cell.std_error for cell in row] for row in entries], index, list(models))
    return _Shown(Estimates(list(lines.values()), [], are_coefficients=False), params, bse)


def _test(hypothesis: str, first: FitState, second: FitState) -> significance.Significance:
    if not (isinstance(first.facts, RowFacts) and isinstance(second.facts, RowFacts)):
        return Test(hypothesis, reason="a saved model has no rows to show that they are the same")
    if reason := why_not_alike(first.rows, second.rows):
        return Test(hypothesis, reason=f"{reason}, so AIC and BIC do not compare either")
    for kind in (first.estimate.kind, second.estimate.kind):
        if not kind.supports(Feature.NESTED_TESTS):
            return Test(hypothesis, reason=f"a fit by {kind.title} has no test against another")
    small, large = sorted((first, second), key=lambda state: state.estimate.parameter_count)
    if small.spec.resistant != large.spec.resistant:
        return Test(hypothesis, reason="only one of them is a resistant fit")
    try:
        return nested_test(small.estimate, small.rows, large.covariance, large.rows, hypothesis)
    except ProbregError:  # the smaller design cannot even be made from the larger one's data
        return Test(hypothesis, reason="their predictors' values differ")
