"""The search behind `variance="auto"`: forward selection of the log-variance's terms by BIC."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probreg.design.rows import Rows
from probreg.design.variables import Variable, describe
from probreg.diagnostics.candidates import candidates_of
from probreg.diagnostics.variance_scores import FEWEST_DF, score
from probreg.errors import ProbregError
from probreg.estimators.least_squares import LeastSquares, least_squares
from probreg.estimators.variance.fitting import fit_variance, with_form
from probreg.formula.words import quoted
from probreg.numerics.arrays import commonest

SEARCHED_ROWS = 100_000  # the form is chosen on a sample this large, then fitted to all rows
SCREENED = 3  # variables tried at each step: those that the residuals follow most
MOST_STEPS = 6
MOST_LEVELS = 100
FEWEST_ROWS = 6  # for levels with a variance of their own
MOST_LEVERAGE = 0.6  # of a row that also sets its own variance
PROMISING = 0.2  # a variable with a larger p-value has no chance against BIC


def choose_variance(constant: LeastSquares, rows: Rows) -> str | None:
    """Give the `variance=` with the least kurtosis-corrected BIC, or None for constant variance."""
    if not constant.ssr or constant.df_resid < FEWEST_DF:
        return None
    unused = describe(rows)
    share = min(SEARCHED_ROWS / constant.row_counts.used, 1)
    if share < 1:
        rows = rows.sample(SEARCHED_ROWS)
        constant = least_squares(rows)
    best = _Form(None, constant, rows, np.nan)
    tried = [best]

    def attempt(form: str) -> list[_Form]:
        try:
            estimate, weighted_rows, model = fit_variance(
                constant, with_form(constant, rows, form), most_leverage=MOST_LEVERAGE
            )
        except ProbregError:  # a form that collapses or diverges is simply not the one
            return []
        return [_Form(form, estimate, weighted_rows, model.kurtosis)]

    for _ in range(MOST_STEPS):
        candidates = candidates_of(best.estimate, best.rows, unused)
        tests = score(best.estimate, best.rows, candidates, 1.0).tests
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
class _Form:
    form: str | None
    estimate: LeastSquares
    rows: Rows
    kurtosis: float


def _least_bic(candidates: list[_Form]) -> _Form:
    """Compare under one kurtosis, that of the best fit: each one's own would only add noise."""
    kurtosis = max(candidates, key=lambda candidate: candidate.estimate.llf).kurtosis
    inflation = np.fmax(kurtosis - 1, 1e-3) / 2

    def bic(candidate: _Form) -> float:
        estimate = candidate.estimate
        price = estimate.parameter_count * np.log(estimate.nobs)
        # The power of the mean borrows the fitted coefficients, so it must win by a margin.
        return price + 2 * (candidate.form == "mean") - 2 * estimate.llf / inflation

    return min(candidates, key=bic)


def _plunges(candidate: _Form, variable: Variable) -> bool:
    """Tell whether a parabola peaks out in a tail, and so gives the last few rows a huge weight.

    It then mimics a variance that levels off. In simulation its intervals cover half the time.
    """
    log_variance = candidate.estimate.recipe.log_variance
    moments = variable.moments
    assert log_variance and moments
    slope, bend = log_variance.gamma[-2:]
    return bool(bend < 0 and abs(slope / (2 * bend)) > moments.sd)


def _terms(variable: Variable, share: float) -> Iterator[str]:
    name = quoted(variable.name)
    moments = variable.moments
    if moments is None:
        assert variable.counts is not None
        order = commonest(variable.counts, MOST_LEVELS)
        common = [
            variable.levels[position]
            for position in order
            if variable.counts[position] * share**2 >= FEWEST_ROWS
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


def _mean_keeps_its_sign(constant: LeastSquares, rows: Rows) -> bool:
    signs = rows.total(
        lambda batch: np.bincount(
            np.sign(constant.residuals(batch).fitted).astype(int) + 1, minlength=3
        )
    )
    return bool(constant.df_model) and np.count_nonzero(signs) == 1
