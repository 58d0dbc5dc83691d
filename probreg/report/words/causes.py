"""Each cause in plain words: what was seen, how large it is, and what it does to the answers."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from probreg.diagnostics.causes import records
from probreg.diagnostics.causes.records import Cause, ErrorGap
from probreg.diagnostics.variance.verdict import Verdict
from probreg.errors import listing
from probreg.estimators.description import Feature
from probreg.report.formats.numbers import digits_for, significant
from probreg.report.records import Fitted
from probreg.report.words.verdict import course, verdict_sentence
from probreg.spelling import option

NOTABLE_GAP = 1.1  # a ratio of standard errors
NOTABLE_SHIFT = 0.5  # standard errors
NOTABLE_WIDENING = 1.05  # a ratio of residual sds
LARGEST = 10_000  # a multiple past this is the rounding of an exact fit
FORMS = {
    "log": "Its logarithm follows the data better.",
    "added log": "Adding its logarithm lets the line bend.",
    "square": "Adding its square lets the line bend.",
    "spline": "A smooth curve, a spline, follows the data better.",
}


Words = Callable[[str], str]  # from the name of a column or a coefficient to a reader's for it


def message(cause: Cause, fit: Fitted, verdict: Verdict, words: Words) -> str:
    """Describe a cause whose columns have already been renamed by `in_words`."""
    response = words(fit.estimate.recipe.response)
    drivers = list(map(words, verdict.scores.drivers))
    verdict = replace(verdict, scores=replace(verdict.scores, drivers=drivers))
    match cause:
        case records.MissingCode():
            sentences = _code(cause)
        case records.Bounded():
            sentences = _bounded(cause, fit)
        case records.Outliers():
            sentences = _outliers(cause)
        case records.LoneRow():
            sentences = _lone_row(cause)
        case records.LogResponse():
            sentences = _scale(cause)
        case records.MissingCurve():
            sentences = _curve(cause, response)
        case records.Interaction():
            sentences = _interaction(cause)
        case records.Season():
            sentences = _season(cause, response)
        case records.Between():
            sentences = _between(cause)
        case records.Levels():
            sentences = _levels(cause)
        case records.SharedErrors():
            sentences = _grouped(cause)
        case records.SerialErrors():
            sentences = _serial(cause)
        case records.Studies() | records.KnownScale():
            sentences = _studies(cause)
        case records.Slopes():
            sentences = _slopes(cause)
        case records.ChangingVariance():
            sentences = _variance(cause, fit, verdict)
        case records.Tails():
            sentences = _tails(cause, fit)
        case records.Collinear():
            sentences = _collinear(cause)
        case _:
            raise AssertionError(cause)
    return " ".join(filter(None, sentences))


def in_words(cause: Cause, words: Words) -> Cause:
    """Put the reader's words in place of the names of the columns that a cause mentions."""
    changes: dict[str, Any] = {}
    for field, value in vars(cause).items():
        if value and field in ("variable", "within", "lagged", "by", "column"):
            changes[field] = words(value)
        elif field in ("logged", "pair", "terms"):
            changes[field] = list(map(words, value))
        elif isinstance(value, ErrorGap):
            changes[field] = value._replace(column=words(value.column))
    return replace(cause, **changes)


def _percent(share: float) -> str:
    return f"{share:.0%}" if 0.095 <= share < 0.995 else f"{share:.1%}"


def _multiple(value: float) -> str:
    return f"{value:,.1f}" if value < LARGEST else f"over {LARGEST:,}"


def joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _code(cause: records.MissingCode) -> list[str]:
    values = " or ".join(f"{value:.10g}" for value in cause.values)
    return [
        f"{cause.variable} is exactly {values} in {_percent(cause.share)} of the rows, well away "
        "from its other values, which looks like a code for a missing value.",
        "The fit takes it for a measurement. If it is a code, leave those rows out.",
    ]


def _bounded(cause: records.Bounded, fit: Fitted) -> list[str]:
    name = cause.variable
    share = _percent(cause.share)
    impossible = ""
    if cause.impossible:
        impossible = f"Fitted values are impossible in {_percent(cause.impossible)} of the rows."
    errors = (
        "Use robust errors for them, as the spread"
        if fit.covariance.kind == "classical"
        else "The spread"
    )
    match cause.form:
        case "binary":
            return [
                f"{name} takes only two values, the higher in {share} of the rows, so the "
                "coefficients describe average changes in the chance of it.",
                f"{errors} depends on that chance, and intervals for single rows have no meaning.",
                impossible,
                "To predict the chance itself, use logistic regression.",
            ]
        case "count":
            zeros = f", and is 0 in {share} of the rows" if cause.share else ""
            return [
                f"{name} looks like a count: it holds only whole numbers, none negative{zeros}.",
                f"The coefficients describe average changes in it. {errors} of a count grows with "
                "its mean, and intervals for single rows will mislead.",
                impossible,
                "For rates, or to predict, use Poisson or negative binomial regression.",
            ]
    return [
        f"{name} piles up at one end of its range, in {share} of the rows, as if it were cut off "
        "there.",
        "If the true values go beyond that limit, the slopes here are too flat.",
        impossible,
        "A censored (Tobit) or two-part model suits such data.",
    ]


def _outliers(cause: records.Outliers) -> list[str]:
    labels = dict.fromkeys(cause.rows)  # the copies of a row share its label
    is_one = len(labels) == 1
    rows = f"Row {listing(labels)} is" if is_one else f"Rows {listing(labels)} are"
    what = "an outlier" if is_one else "outliers"
    if cause.kind == "leverage":
        what = f"far out in {cause.variable}, and off the line"
    distance = f"{_multiple(cause.distance)} sd from the fit to the other rows"
    they, them = ("It makes", "it") if is_one else ("They make", "them")
    harm = f"{they} the residual sd {_multiple(cause.widening)} times as large"
    if cause.shift >= NOTABLE_SHIFT:
        errors = f"{_multiple(cause.shift)} standard errors"
        harm += f", and move{'s' * is_one} the estimates by up to {errors}"
    is_notable = cause.widening >= NOTABLE_WIDENING or cause.shift >= NOTABLE_SHIFT
    return [
        f"{rows} {what}: {distance if is_one else f'up to {distance}'}.",
        f"{harm}." if is_notable else "Among so many rows, that changes the estimates little.",
        f"Check {them} for a mistake, and see whether the answers hold without {them}.",
    ]


def _lone_row(cause: records.LoneRow) -> list[str]:
    return [
        f"Row {listing(cause.rows)} is so far out in {cause.variable} that it all but sets that "
        f"slope by itself (its leverage is {cause.leverage:.2f}, of at most 1).",
        "The other rows cannot show whether it is right, or whether the line is straight so far.",
        "Check it, and get more rows in between if you can.",
    ]


def _scale(cause: records.LogResponse) -> list[str]:
    also = f", and of {joined(cause.logged)}" if cause.logged else ""
    return [
        f"{cause.variable} seems to change by percentages, and not by fixed amounts.",
        f"The data fit better with the logarithm of {cause.variable}{also}.",
    ]


def _explains(share: float) -> str:
    return f"would explain {_percent(share)} of the residual variance"


def _curve(cause: records.MissingCurve, response: str) -> list[str]:
    return [
        f"The mean of {response} bends with {cause.variable}: a curve {_explains(cause.share)}.",
        "The fit is too high over part of that range, and too low elsewhere.",
        FORMS[cause.form],
    ]


def _interaction(cause: records.Interaction) -> list[str]:
    first, second = cause.pair
    return [
        f"The effect of {first} depends on {second}: their interaction {_explains(cause.share)}.",
        "The fit gives one effect for all the rows.",
    ]


def _season(cause: records.Season, response: str) -> list[str]:
    return [
        f"There is a season in {response}: an effect for each {cause.variable} "
        f"{_explains(cause.share)}.",
        "Adding it compares like with like.",
        "" if cause.fix else "The dates are held as text, so convert them first.",
    ]


def _between(cause: records.Between) -> list[str]:
    within, between = cause.slopes
    digits = digits_for(within, abs(between - within), least=2)
    return [
        f"The coefficient of {cause.column} is {significant(within, digits)} among rows of the "
        f"same {cause.by}, but {significant(between, digits)} from one {cause.by} to another.",
        f"The fit mixes the two. Giving each {cause.by} a level of its own keeps only the first.",
    ]


def _understated(gap: ErrorGap | None) -> str:
    if not gap:
        return "The standard errors do not allow for that, and may be too small."
    if gap.ratio < NOTABLE_GAP:
        return "That changes the slopes' standard errors little."
    return (
        f"Allowing for that, the standard error of {gap.column} is about {gap.ratio:.1f} times the "
        "classical one."
    )


def _step(cause: Cause, by: str | None) -> str:
    """Say what the fix for a dependence does."""
    fix = cause.fix or {}
    if "correlation" in fix:
        return "Let each error carry over part of the one before (AR(1) errors)."
    if fix.get("cluster"):
        return f"Cluster the errors by {by}{' too' * isinstance(fix['cluster'], list)}."
    if fix.get("cov_type") == "HAC":
        return "Use errors that allow for correlation over time (HAC)."
    return "Use robust errors." if fix.get("cov_type") == "robust" else ""


def _grouped(cause: records.SharedErrors) -> list[str]:
    name = cause.variable
    return [
        f"Rows with the same {name} are alike: its {cause.levels:,} groups hold about "
        f"{_percent(cause.correlation)} of the residual variance.",
        _understated(cause.gap),
        _step(cause, name) or (f"Give each {name} a random effect." if cause.fix else ""),
    ]


def _serial(cause: records.SerialErrors) -> list[str]:
    size = f"about {cause.correlation:.1f}" if cause.correlation < 0.95 else "nearly 1"
    seen = f"The residuals are correlated over time ({size} from one time to the next)."
    if cause.within:
        when = "" if cause.is_guess else " over time"
        seen = (
            f"Rows with the same {cause.within} are alike: their residuals are correlated{when} "
            f"({size} from one row to the next)."
        )
    elif cause.is_guess:
        return [
            "Are the rows in time order? The residuals of neighbouring rows are correlated "
            f"({size}).",
            "If so, use errors that allow for that (HAC). If they are in groups, cluster by those.",
        ]
    harm = _understated(cause.gap)
    if cause.lagged:
        harm = (
            f"As {cause.lagged} is the response's own previous value, that biases the coefficients "
            "themselves, and no choice of standard errors mends it."
        )
    step = _step(cause, cause.within)
    if cause.within and not (step or cause.lagged):
        step = f"Try absorbing any groups, with errors clustered by {cause.within} alone."
    return [seen, harm, step]


def _levels(cause: records.Levels) -> list[str]:
    return [
        "The series drifts away from the fit and hardly comes back (successive residuals have a "
        f"correlation of at least {math.floor(10 * cause.correlation) / 10}).",
        "Series that drift can seem related when they are not, so their levels may mislead.",
        "See whether their changes from one time to the next are related too.",
    ]


def _studies(cause: records.Studies | records.KnownScale) -> list[str]:
    seen = f"The residuals are {cause.ratio:.3g} times as large as the known weights say"
    if isinstance(cause, records.KnownScale):
        wrong = "wide" if cause.ratio < 1 else "narrow"
        return [
            f"{seen}, so the intervals are too {wrong}.",
            "Check the weights' units: each must be 1 / variance, and not the variance itself.",
        ]
    step = "Let the data set the scale, or name the studies in a column, for a random effect."
    if cause.variable:
        step = f"Give each {cause.variable} a random effect."
    i_squared = 1 - cause.ratio**-2  # Higgins and Thompson (2002), whose H is the ratio
    return [
        f"{seen}: {_percent(i_squared)} of their variance is "
        "real difference between the studies, unless the weights are in the wrong units.",
        "The intervals leave that out, and are too narrow.",
        step,
    ]


def _slopes(cause: records.Slopes) -> list[str]:
    return [
        f"The slope of {cause.variable} differs from one {cause.by} to another, with an sd of "
        f"about {significant(cause.sd, 2)}.",
        _understated(None),
        _step(cause, cause.by) or (f"Let each {cause.by} have its own slope." if cause.fix else ""),
    ]


def _variance(cause: records.ChangingVariance, fit: Fitted, verdict: Verdict) -> list[str]:
    if cause.profile:
        seen = f"The variance {course(cause.variable or '', cause.profile)}."
    else:
        seen = verdict_sentence(verdict)
        if others := verdict.scores.drivers[1:]:
            seen += f" It also changes with {', '.join(others)}."
    errors = ""
    if gap := cause.gap:
        size = f"standard error of {gap.column} is {gap.ratio:.2f} times the classical one"
        errors = f"This fit's errors allow for a changing variance: its {size}."
        if fit.covariance.kind == "classical":
            errors = f"The robust {size}, so quote the robust ones."
            if 1 / NOTABLE_GAP < gap.ratio < NOTABLE_GAP:
                errors = f"That changes the slopes' errors little: the robust {size}."
    harm = "Intervals for single rows are too wide in some places and too narrow in others."
    return [seen, errors, harm, _variance_step(cause, fit)]


def _variance_step(cause: records.ChangingVariance, fit: Fitted) -> str:
    if cause.fix:
        return "A model of the variance mends that, and gives the noisier rows less weight."
    if fit.spec.is_survey:
        return "The design's errors allow for it, so the estimates need no change."
    if fit.failed_variance:
        return f"The form {fit.failed_variance!r} could not be fitted to all the rows."
    if fit.spec.variance == "auto" and not fit.variance:
        return "No model of the variance did better by BIC, though one can be named."
    if fit.variance or fit.estimate.is_scale_known:
        return "The weights leave this much unexplained."
    if fit.estimate.recipe.absorbed:
        return "The absorbed levels are too many to model the variance beside them."
    return ""


def _tails(cause: records.Tails, fit: Fitted) -> list[str]:
    start = "Apart from any dependence or change in variance, the" if cause.is_filtered else "The"
    return [
        f"{start} residuals are not normal (skewness {cause.skewness:z.1f}, kurtosis "
        f"{cause.kurtosis:.1f}, where normal ones have 0 and 3).",
        "That matters for intervals for single rows, and little for the coefficients.",
        f"Intervals with {option('shape', 'empirical')} follow the residuals' own shape."
        if fit.estimate.kind.supports(Feature.EMPIRICAL_INTERVALS)
        else "",
        "A resistant fit gives the wildest rows less weight." if cause.fix else "",
    ]


def _collinear(cause: records.Collinear) -> list[str]:
    return [
        f"Collinearity widens the errors of {listing(cause.terms)}, by up to "
        f"{cause.widening:,.3g} times: the other variables nearly repeat them, so the data cannot "
        "tell their effects apart.",
        "Predictions are not harmed. Test such terms together, or keep fewer of them.",
    ]
