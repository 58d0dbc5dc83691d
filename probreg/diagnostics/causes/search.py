"""The order of the search: mend the best explanation, and look again at what it leaves."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from probreg.diagnostics.causes import mean, response, rows, shape
from probreg.diagnostics.causes.allowance import Allowance
from probreg.diagnostics.causes.case import Case, Rival
from probreg.diagnostics.causes.errors import dependent
from probreg.diagnostics.causes.heterogeneity import differ_within, known_scale, studies
from probreg.diagnostics.causes.records import (
    Cause,
    ChangingVariance,
    Fix,
    KnownScale,
    LogResponse,
    MissingCurve,
    MissingTerm,
    Omitted,
    Outliers,
    SerialErrors,
    SharedErrors,
    Slopes,
)
from probreg.diagnostics.causes.scale import scale, spread_of
from probreg.diagnostics.causes.spread import NOTICEABLE, reweighted, spreads
from probreg.diagnostics.variance.verdict import REASSURING, TRIVIAL_RATIO, Verdict

FEWEST_DF = 3
MOST_CODED = 8  # columns
MOST_REPAIRS = 4  # of the mean
AFTER_SEARCH = 2.0  # a ratio of sds that still matters, once the best form has been fitted
FAR_MORE = 10  # a ratio of gains in log-likelihood


def find_causes(case: Case, verdict: Verdict) -> list[Cause]:
    """Give what is worth acting on, the root cause first, without symptoms of those before."""
    causes = _sought(case, verdict)
    wrong_units = known_scale(case)
    if wrong_units and wrong_units.ratio < 1:  # of which nothing else can be the cause
        return [wrong_units, *(cause for cause in causes if not isinstance(cause, KnownScale))]
    return causes


def _sought(case: Case, verdict: Verdict) -> list[Cause]:
    causes: list[Cause] = []
    while _has_residuals(case) and len(causes) < MOST_CODED and (coded := response.code(case)):
        causes.append(coded.cause)
        case = coded.mended
    if not _has_residuals(case):
        return causes
    if bounded := response.bounded(case):  # which bends the mean, and shapes the errors
        causes.append(bounded)
        if bounded.form != "binary" and (outlying := rows.outliers(case, is_heavy=True)):
            causes.append(outlying.cause)
            case = outlying.mended
        dependence = dependent(case) if _has_residuals(case) else None
        return [*causes, *filter(None, [dependence and dependence.cause, shape.collinear(case)])]
    return causes + _of_model(case, verdict, is_mended=bool(causes))


def _of_model(case: Case, verdict: Verdict, is_mended: bool) -> list[Cause]:
    """Mend the mean, and then check the errors."""
    before = case
    repairs: list[Cause] = []
    gain = 0.0
    while _has_residuals(case) and len(repairs) < MOST_REPAIRS:
        if not (best := _best_rival(case, repairs)):
            break
        repairs.append(best.cause)
        case = best.mended
        gain += best.gain
    is_changed = is_mended or bool(repairs)
    later = list(_of_errors(case, verdict, is_changed)) if _has_residuals(case) else []
    return _ordered(before, case, verdict, repairs, gain, later, is_mended)


def _has_residuals(case: Case) -> bool:
    return case.trial.df >= FEWEST_DF and not case.trial.is_exact


def _best_rival(case: Case, earlier: list[Cause]) -> Rival | None:
    curved = frozenset(cause.variable or "" for cause in earlier if isinstance(cause, MissingCurve))
    terms = filter(None, [mean.curve(case, curved), mean.interaction(case)])
    bend = max(terms, key=lambda rival: rival.gain, default=None)
    outlying = logged = None
    if not any(isinstance(cause, Outliers) for cause in earlier):
        outlying = rows.outliers(case)
    if all(isinstance(cause, Outliers) for cause in earlier):
        logged = scale(case, bend)
    if outlying and logged and not rows.outliers(logged.mended):
        return logged  # which explains the outliers too
    return max(filter(None, [logged or bend, outlying]), key=lambda rival: rival.gain, default=None)


def _of_errors(case: Case, verdict: Verdict, is_mended: bool) -> Iterator[Cause]:
    """Check the errors of a model whose mean is sound."""
    allowance = case.allowance
    if wrong_units := known_scale(case):
        yield wrong_units
    dependence = dependent(case)
    heterogeneity = studies(case)
    # Studies that differ explain a persistence or varying slopes, but not errors shared in groups.
    if dependence and (not heterogeneity or isinstance(dependence.cause, SharedErrors)):
        yield from filter(None, [dependence.cause, dependence.besides])
        is_mended |= dependence.case is not case
        if heterogeneity and differ_within(case, dependence.cause.variable or ""):
            yield from filter(None, [studies(dependence.case)])
        case, allowance = dependence.case, dependence.allowance
    elif heterogeneity:
        yield heterogeneity
    changing = long_tails = influential = None
    # Effects that differ pass for a changing variance, and that for long tails and outliers.
    do_slopes_vary = dependence and isinstance(dependence.cause, Slopes)
    is_explained = wrong_units or heterogeneity or do_slopes_vary
    if not is_explained and _has_residuals(case):
        if long_tails := shape.tails(case):  # there is a finding either way, so none is added
            case = replace(case, alphas=case.alphas._replace(variance=case.alphas.overall))
        changing = _variance(case, verdict, allowance, is_mended, is_dependent=bool(dependence))
        if not dependence and (row := rows.influential(case)):
            # One row may tilt the fit into a changing spread, which then goes with it.
            has_other_cause = spread_of(row.mended, NOTICEABLE) if changing else long_tails
            if not has_other_cause:
                influential, changing = row.cause, None
        if changing or influential:
            long_tails = None
    lone = None if influential else rows.lone_row(case)
    yield from filter(None, [changing, lone, shape.collinear(case), influential, long_tails])


def _variance(
    case: Case, verdict: Verdict, allowance: Allowance, is_mended: bool, is_dependent: bool = False
) -> ChangingVariance | None:
    trial = case.trial
    level = case.alphas.variance
    is_modelled = trial.sample.recipe.log_variance is not None
    least_ratio = TRIVIAL_RATIO
    if is_modelled:  # with errors that are robust to the rest, by default
        least_ratio = AFTER_SEARCH if case.spec.variance == "auto" else REASSURING
    tests = spreads(trial)
    if not is_mended:
        if verdict.status != "changes" or verdict.scores.p_value >= level:
            return None
        if is_modelled and verdict.sd_ratio < least_ratio:
            return None
        driver = verdict.scores.drivers[0]
        test = next((test for test in tests if test.name == driver), None)
        may_depend = is_dependent or case.covariance.allows_dependence
        can_retest = may_depend and trial.sample.rate == 1
        if can_retest and test and test.allowed_p_value(trial, allowance) >= level:
            return None
        return ChangingVariance(variable=driver, fix=_variance_fix(case))
    for worst in tests[:1]:
        profile = worst.profile(trial)
        p_value = worst.allowed_p_value(trial, allowance)
        if p_value < level and profile.ratio >= least_ratio:
            fix = _variance_fix(case)
            return ChangingVariance(variable=worst.name, profile=profile, p_value=p_value, fix=fix)
    return None


def _variance_fix(case: Case) -> Fix | None:
    estimate = case.trial.sample.estimate
    absorption = estimate.groups and estimate.groups.absorption
    is_too_large = absorption and not absorption.is_inverse_exact
    if estimate.is_scale_known or is_too_large or case.spec.variance == "auto":
        return None
    kind = case.spec.with_estimated_variance().cov_type if case.has_robust_errors else "classical"
    return case.fix(variance="auto", cov_type=kind)


def _ordered(
    before: Case,
    after: Case,
    verdict: Verdict,
    repairs: list[Cause],
    gain: float,  # of the repairs
    later: list[Cause],
    is_mended: bool,
) -> list[Cause]:
    """Keep the mean first, except where what outlasts its repair matters far more."""
    match later:  # an order that nobody declared is only a guess, so the variance goes first
        case [SerialErrors(variable=None, within=None, lagged=None), ChangingVariance(), *rest]:
            if before.spec.time is None:
                later = [later[1], later[0], *rest]
    if not repairs:
        return later
    match later:
        case _ if isinstance(repairs[0], Outliers):
            pass
        case [SharedErrors(variable=name), *rest]:  # on which every other test rests
            first = dependent(before)
            if first and isinstance(first.cause, SharedErrors) and first.cause.variable == name:
                if isinstance(first.cause, Omitted):  # which may have been all that bent the mean
                    return [first.cause, *_of_model(first.case, verdict, is_mended=True)]
                return [first.cause, *repairs, *rest]
        case [ChangingVariance(), *rest]:
            gains = [repair.gain if isinstance(repair, MissingTerm) else inf for repair in repairs]
            weights_gain = reweighted(after.trial).penalised_llf - after.trial.penalised_llf
            is_larger = weights_gain > FAR_MORE * sum(gains)
            if is_larger and (variance := _variance(before, verdict, before.allowance, is_mended)):
                return [variance, *repairs, *rest]
        case [SerialErrors(lagged=str()), *_] if not isinstance(repairs[0], LogResponse):
            # Biased coefficients bend the residuals.
            if (first := dependent(before)) and isinstance(first.cause, SerialErrors):
                return [first.cause]
        case [SerialErrors(variable=str(), lagged=None), *rest]:  # series that wander seem to bend
            is_larger = after.allowance.serial_gain(after.trial) > gain
            if is_larger and (first := dependent(before)) and isinstance(first.cause, SerialErrors):
                return [first.cause, *repairs, *rest]
    return repairs + later
