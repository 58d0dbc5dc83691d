"""The search behind `variance="auto"`: forward selection of the log-variance's terms by BIC."""

from collections.abc import Iterator

import numpy as np

from probreg.design.preparing import with_spread
from probreg.design.rows import Rows
from probreg.design.words import quoted
from probreg.diagnostics.spread import FEWEST_DF, score, suspects_of
from probreg.errors import ProbregError
from probreg.inference.estimate import Estimate, Residuals, least_squares
from probreg.inference.variables import Variable, describe
from probreg.inference.variance import fit_variance, power_of_the_mean

SEARCHED_ROWS = 100_000  # the form is chosen on a sample this large, then fitted to all rows
SCREENED = 3  # variables tried at each step: those that the residuals follow most
MOST_STEPS = 6
MOST_LEVELS = 50
PROMISING = 0.2  # a variable with a larger p-value has no chance against BIC


def with_form(constant: Estimate, rows: Rows, form: str) -> Rows:
    """Give rows whose recipe has the variance model to be fitted."""
    return power_of_the_mean(constant, rows) if form == "mean" else with_spread(rows, form)


def choose_variance(constant: Estimate, rows: Rows) -> str | None:
    """Give the `variance=` with the least kurtosis-corrected BIC, or None for constant variance."""
    if not constant.ssr or constant.df_resid < FEWEST_DF:
        return None
    variables = describe(rows)
    if constant.census.used > SEARCHED_ROWS:
        rows = rows.sample(SEARCHED_ROWS)
        constant = least_squares(rows)
    best: tuple[float, str | None, Estimate, Rows] = (0.0, None, constant, rows)

    def attempt(form: str) -> tuple[float, str | None, Estimate, Rows]:
        try:
            estimate, weighted_rows, model = fit_variance(constant, with_form(constant, rows, form))
        except ProbregError:  # a form that collapses or diverges is simply not the one
            return np.inf, form, constant, rows
        return (
            model.test.df * np.log(constant.nobs) - model.test.statistic,
            form,
            estimate,
            weighted_rows,
        )

    unused, tried_mean = dict(variables), False
    rival = best
    for _ in range(MOST_STEPS):
        _, chosen, estimate, current = best
        tests = score(estimate, current, suspects_of(estimate, current, unused), 1.0).tests
        if (
            not tried_mean
            and any(t.p_value < PROMISING for t in tests.values())
            and _mean_keeps_its_sign(constant, rows)
        ):
            rival, tried_mean = attempt("mean"), True
        names = [name for name, t in tests.items() if name in unused and t.p_value < PROMISING][
            :SCREENED
        ]
        start = f"{chosen} + " if chosen else "~ "
        attempts = [
            (attempt(start + term), name) for name in names for term in _terms(variables[name])
        ]
        found, name = min(attempts, key=lambda pair: pair[0][0], default=(best, ""))
        if found[0] >= best[0]:
            break
        best = found
        del unused[name]
    # The power of the mean leans on the fitted coefficients, so it must win by a clear margin.
    return rival[1] if rival[0] < best[0] - 2 else best[1]


def _terms(variable: Variable) -> Iterator[str]:
    name, moments = quoted(variable.name), variable.moments
    if moments is None:
        if len(variable.levels) <= MOST_LEVELS:
            yield f"C({name})"
        return
    yield name
    if moments.low > 0:
        yield f"log({name})"
    elif moments.low == 0:
        yield f"sqrt({name})"
    else:
        yield f"abs({name})"
        yield f"log(abs({name}))"
    yield f"{name} + I({name}**2)"


def _mean_keeps_its_sign(constant: Estimate, rows: Rows) -> bool:
    signs = rows.total(
        lambda batch: np.bincount(
            np.sign(Residuals(constant, batch).fitted).astype(int) + 1, minlength=3
        )
    )
    return bool(constant.df_model) and np.count_nonzero(signs) == 1
