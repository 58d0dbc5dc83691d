"""The opening of a report: the findings, which numbers to quote, and what to do next."""

from collections.abc import Iterator

import pandas as pd

from probreg.diagnostics.diagnosis import Diagnostics
from probreg.errors import counted
from probreg.inference.estimate import cautions
from probreg.models.fit import Fit
from probreg.present.numbers import significant
from probreg.present.page import Block, Bullets, Heading

MOST_FINDINGS = 4


def verdict(
    fit: Fit, quoted: Fit, effects: pd.DataFrame, checks: Diagnostics, repaired: Fit | None
) -> list[Block]:
    advice = dict(checks._advice)
    findings = [
        *_quality(fit),
        *cautions(fit._estimate),
        *_associations(quoted, effects),
        advice.pop("verdict"),
    ]
    findings += filter(None, [advice.pop("alarms", "")])
    if checks.heteroskedastic:  # which errors to use is settled under "Which numbers to quote"
        del advice["standard errors"]
    nothing = (
        "The checks found nothing to mend."
        if checks.status != "untestable"
        else "Too little could be checked to give advice."
    )
    return [
        Heading("Findings"),
        Bullets(findings),
        Heading("Which numbers to quote"),
        " ".join(_which_numbers(fit, quoted, repaired, "dependence" in advice)),
        Heading("What to do next"),
        Bullets(list(advice.values()) or [nothing]),
    ]


def _quality(fit: Fit) -> Iterator[str]:
    if fit.ssr and fit.df_model:
        about = (
            "" if fit._estimate.solution.has_constant else " (uncentred R², as it has no constant)"
        )
        yield (
            f"The model accounts for {fit.rsquared_unweighted:.1%} of the variation in "
            f"{fit._estimate.recipe.responses[0].name}{about}, with a typical error of "
            f"{significant(fit.rmse, 3)}."
        )


def _associations(fit: Fit, effects: pd.DataFrame) -> Iterator[str]:
    recipe = fit._estimate.recipe
    design, response = recipe.design, recipe.responses[0].name
    others = ", other variables being equal" * (len(design.uses) > 1)
    labels = effects.attrs["levels"]
    variables = [labels[name].variable if name in labels else name for name in effects.index]
    doubtful = {
        c for name in fit._covariance.confined for c in design.factors[name].expression.columns
    }
    trusted = (
        effects.assign(variable=variables, size=effects["statistic"].abs())[
            [v not in doubtful for v in variables]
        ]
        if variables
        else effects
    )
    if not len(trusted) or not fit.ssr:
        return
    # One finding for each variable, so that the levels of one factor do not take them all.
    clear = (
        trusted.query("p_value < 0.05")
        .sort_values("size", ascending=False)
        .drop_duplicates("variable")
    )
    for name, row in clear.head(MOST_FINDINGS).iterrows():
        size = (
            f"{significant(abs(row['estimate']), 3)} {'higher' if row['estimate'] > 0 else 'lower'}"
        )
        low, high = (significant(end, 3) for end in sorted(row[["lower", "upper"]].abs()))
        _, level, baseline = labels.get(name, (name, None, None))
        unit = "day" if recipe.kinds.get(name) == "date" else "unit"
        where = (
            f"with one {unit} more of {name}"
            if name in design.uses
            else f"where {row['variable']} is {level} than where it is {baseline}"
        )
        yield f"On average {response} is {size} {where}{others} (95% interval {low} to {high})."
    if len(clear) > MOST_FINDINGS:
        yield (
            "The effects below show an association for "
            f"{counted(len(clear) - MOST_FINDINGS, 'more variable')}."
        )
    if not len(clear):
        yield (
            f"No variable has a clear average association with {response}: the 95% intervals "
            "include zero."
        )


def _which_numbers(fit: Fit, quoted: Fit, repaired: Fit | None, dependent: bool) -> Iterator[str]:
    if not fit.ssr:
        yield "Only the coefficients: the fit is perfect, so there are no errors to quote."
        return
    if quoted is fit:
        yield (
            "Quote the effects and coefficients below. Their errors are "
            f"{fit._covariance.description}."
        )
    else:
        yield (
            "Quote the robust errors, since the variance is not constant. The findings above and "
            "the effects below use them."
        )
    if dependent:
        yield (
            "But they take the rows to be independent, which is in doubt: if the order of the "
            "rows means anything, they may be much too small."
        )
    yield from quoted._covariance.notes
    if repaired:
        yield "For prediction intervals, use the weighted fit in the section on variance."
    yield "All of these are associations in this data, and need not be causes."
