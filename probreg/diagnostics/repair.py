"""The search behind `variance="auto"`: forward selection of the log-variance's terms by BIC."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probreg.core.arrays import commonest
from probreg.design.extending import with_spread
from probreg.design.rows import Rows
from probreg.design.words import quoted
from probreg.diagnostics.spread import FEWEST_DF, score
from probreg.diagnostics.suspects import suspects_of
from probreg.errors import ProbregError
from probreg.inference.estimate import Estimate, Residuals, least_squares
from probreg.inference.variables import Variable, describe
from probreg.inference.variance import fit_variance, power_of_the_mean

SEARCHED_ROWS = 100_000  # the form is chosen on a sample this large, then fitted to all rows
SCREENED = 3  # variables tried at each step: those that the residuals follow most
MOST_STEPS = 6
MOST_LEVELS, FEWEST_ROWS = 100, 6  # for levels with a variance of their own
MOST_LEVERAGE = 0.6  # of a row that also sets its own variance
PROMISING = 0.2  # a variable with a larger p-value has no chance against BIC


def with_form(constant: Estimate, rows: Rows, form: str) -> Rows:
    """Give rows whose recipe has the variance model to be fitted."""
    return power_of_the_mean(constant, rows) if form == "mean" else with_spread(rows, form)


def choose_variance(constant: Estimate, rows: Rows) -> str | None:
    """Give the `variance=` with the least kurtosis-corrected BIC, or None for constant variance."""
    if not constant.ssr or constant.df_resid < FEWEST_DF:
        return None
    unused = describe(rows)
    share = min(SEARCHED_ROWS / constant.census.used, 1)
    if share < 1:
        rows = rows.sample(SEARCHED_ROWS)
        constant = least_squares(rows)
    best = _Candidate(None, constant, rows, np.nan)
    tried = [best]

    def attempt(form: str) -> list[_Candidate]:
        try:
            estimate, weighted_rows, model = fit_variance(
                constant, with_form(constant, rows, form), most_leverage=MOST_LEVERAGE
            )
        except ProbregError:  # a form that collapses or diverges is simply not the one
            return []
        return [_Candidate(form, estimate, weighted_rows, model.kurtosis)]

    for _ in range(MOST_STEPS):
        suspects = suspects_of(best.estimate, best.rows, unused)
        tests = score(best.estimate, best.rows, suspects, 1.0).tests
        names = [name for name, t in tests.items() if name in unused and t.p_value < PROMISING]
        start = f"{best.form} + " if best.form else "~ "
        added = {
            candidate: name
            for name in names[:SCREENED]
            for term in _terms(unused[name], share)
            for candidate in attempt(start + term)
            if not (term.endswith("**2)") and _plunges(candidate, unused[name]))
        }
        tried += added
        if (best := _least_bic(tried)) not in added:
            break
        del unused[added[best]]
    if len(tried) > 1 and _mean_keeps_its_sign(constant, rows):
        best = _least_bic([best, *attempt("mean")])
    return best.form


@dataclass(frozen=True, eq=False)
class _Candidate:
    form: str | None
    estimate: Estimate
    rows: Rows
    kurtosis: float


def _least_bic(candidates: list[_Candidate]) -> _Candidate:
    """Compare under one kurtosis, that of the best fit: each one's own would only add noise."""
    kurtosis = max(candidates, key=lambda candidate: candidate.estimate.llf).kurtosis
    inflation = np.fmax(kurtosis - 1, 1e-3) / 2

    def bic(candidate: _Candidate) -> float:
        estimate = candidate.estimate
        price = estimate.parameter_count * np.log(estimate.nobs)
        # The power of the mean borrows the fitted coefficients, so it must win by a margin.
        return price + 2 * (candidate.form == "mean") - 2 * estimate.llf / inflation

    return min(candidates, key=bic)


def _plunges(candidate: _Candidate, variable: Variable) -> bool:
    """Tell whether a parabola peaks out in a tail, and so gives the last few rows a huge weight.

    It then mimics a variance that levels off. In simulation its intervals cover half the time.
    """
    spread, moments = candidate.estimate.recipe.spread, variable.moments
    assert spread and moments
    slope, bend = spread.gamma[-2:]
    return bool(bend < 0 and abs(slope / (2 * bend)) > moments.sd)


def _terms(variable: Variable, share: float) -> Iterator[str]:
    name, moments = quoted(variable.name), variable.moments
    if moments is None:
        assert variable.counts is not None
        order = commonest(variable.counts, MOST_LEVELS)
        common = [
            variable.levels[at] for at in order if variable.counts[at] * share**2 >= FEWEST_ROWS
        ]
        if len(common) == len(variable.levels):
            yield f"C({name})"
        elif len(common) > 1:  # a rare level's variance would collapse, so it takes the commonest's
            yield f"C(where({name} in {common}, {name}, {common[0]!r}))"
        return
    yield name
    if moments.low > 0:
        yield f"log({name})"
    elif moments.low == 0:
        yield f"sqrt({name})"
    else:
        yield f"abs({name})"
        yield f"log(abs({name}))"
    yield f"{name} + I(center({name})**2)"


def _mean_keeps_its_sign(constant: Estimate, rows: Rows) -> bool:
    signs = rows.total(
        lambda batch: np.bincount(
            np.sign(Residuals(constant, batch).fitted).astype(int) + 1, minlength=3
        )
    )
    return bool(constant.df_model) and np.count_nonzero(signs) == 1
