"""The opening of a report: the findings, which numbers to quote, and what to do next."""

from collections.abc import Iterator

import pandas as pd

from probreg.diagnostics.diagnosis import Diagnostics
from probreg.inference.estimate import cautions
from probreg.models.fit import Fit
from probreg.present.numbers import significant
from probreg.present.page import Block, Bullets, Heading

MOST_FINDINGS = 4


def verdict(
    fit: Fit, quoted: Fit, effects: pd.DataFrame, checks: Diagnostics, repaired: Fit | None
) -> list[Block]:
    response = fit._estimate.recipe.responses[0].name
    findings = [*cautions(fit._estimate), *_associations(quoted, effects), checks.advice[0]]
    if fit.ssr and fit.df_model:
        about = "" if fit._estimate.solution.has_constant else " about zero"
        findings.insert(
            0,
            f"The model accounts for {fit.rsquared_unweighted:.1%} of the variation in "
            f"{response}{about}, with a typical error of {significant(fit.rmse, 3)}.",
        )
    steps = [
        sentence
        for sentence in checks.advice[1:]
        if 'with_cov("robust")' not in sentence or quoted is fit
    ]
    return [
        Heading("Findings"),
        Bullets(findings),
        Heading("Which numbers to quote"),
        _which_numbers(fit, quoted, repaired),
        Heading("What to do next"),
        Bullets(steps or ["The checks found nothing to mend."]),
    ]


def _associations(fit: Fit, effects: pd.DataFrame) -> Iterator[str]:
    recipe = fit._estimate.recipe
    response, clear = recipe.responses[0].name, effects[effects["p_value"] < 0.05]
    others = ", other variables being equal" * (len(recipe.design.uses) > 1)
    strongest = clear.loc[clear["statistic"].abs().sort_values(ascending=False).index]
    # One finding for each variable, so that the levels of one factor do not take them all.
    strongest = strongest[~strongest.index.str.replace(": .*", "", regex=True).duplicated()]
    for name, row in strongest.head(MOST_FINDINGS).iterrows():
        size, way = (
            significant(abs(row["estimate"]), 3),
            "higher" if row["estimate"] > 0 else "lower",
        )
        low, high = (significant(end, 3) for end in sorted(row[["lower", "upper"]].abs()))
        unit = "day" if recipe.kinds.get(name) == "date" else "unit"
        subject = (
            f"One {unit} more of {name}" if name in recipe.design.uses else f"The contrast {name}"
        )
        yield (
            f"{subject} goes with {response} {way} by {size} on average{others} (95% interval "
            f"{low} to {high})."
        )
    if len(strongest) > MOST_FINDINGS:
        yield (
            f"{len(strongest) - MOST_FINDINGS:,} more variables show an association; see the "
            "effects."
        )
    if len(effects) and not len(clear) and fit.ssr:
        yield (
            f"No variable has a clear average association with {response}: every 95% interval "
            "includes zero."
        )


def _which_numbers(fit: Fit, quoted: Fit, repaired: Fit | None) -> str:
    if not fit.ssr:
        return "Only the coefficients: the fit is perfect, so there are no errors to quote."
    advice = (
        "Quote the effects and coefficients below. Their errors are "
        f"{quoted._covariance.description}."
    )
    if quoted is not fit:
        advice = (
            "Quote the robust errors, since the variance is not constant. The findings above and "
            "the effects below use them."
        )
    if repaired:
        advice += " For prediction intervals, use the weighted fit in the section on variance."
    return f"{advice} All of these are associations in this data, and need not be causes."
