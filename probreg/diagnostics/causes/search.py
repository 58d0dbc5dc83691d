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
    Curve,
    Fix,
    Grouped,
    KnownScale,
    MissingTerm,
    Omitted,
    Outliers,
    Scale,
    Serial,
    Slopes,
    Variance,
)
from probreg.diagnostics.causes.scale import scale, spread_of
from probreg.diagnostics.causes.spread import NOTICEABLE, reweighted, spreads
from probreg.diagnostics.variance.verdict import REASSURING, TRIVIAL_RATIO, Verdict

FEWEST_DF = 3
MOST_CODED = 8  # columns
MOST_REPAIRS = 4  # of the mean
AFTER_SEARCH = 2.0  # a ratio of sds that still matters, once the best form has been fitted
FAR_MORE = 10  # a ratio of gains in log-likelihood


def causes(case: Case, verdict: Verdict) -> list[Cause]:
    """Give what is worth acting on, the root cause first, without symptoms of those before."""
    found = _sought(case, verdict)
    if (units := known_scale(case)) and units.ratio < 1:  # of which nothing else can be the cause
        return [units, *(own for own in found if not isinstance(own, KnownScale))]
    return found


def _sought(case: Case, verdict: Verdict) -> list[Cause]:
    found: list[Cause] = []
    while _is_open(case) and len(found) < MOST_CODED and (coded := response.code(case)):
        found.append(coded.cause)
        case = coded.mended
    if not _is_open(case):
        return found
    if limited := response.bounded(case):  # which bends the mean, and shapes the errors
        found.append(limited)
        if limited.form != "binary" and (far := rows.outliers(case, is_heavy=True)):
            found.append(far.cause)
            case = far.mended
        shared = dependent(case) if _is_open(case) else None
        return [*found, *filter(None, [shared and shared.cause, shape.collinear(case)])]
    return found + _of_model(case, verdict, is_mended=bool(found))


def _of_model(case: Case, verdict: Verdict, is_mended: bool) -> list[Cause]:
    """Mend the mean, and then check the errors."""
    before = case
    repairs: list[Cause] = []
    gain = 0.0
    while _is_open(case) and len(repairs) < MOST_REPAIRS and (best := _best_rival(case, repairs)):
        repairs.append(best.cause)
        case = best.mended
        gain += best.gain
    later = list(_of_errors(case, verdict, is_mended or bool(repairs))) if _is_open(case) else []
    return _ordered(before, case, verdict, repairs, gain, later, is_mended)


def _is_open(case: Case) -> bool:
    return case.trial.df >= FEWEST_DF and not case.trial.is_exact


def _best_rival(case: Case, earlier: list[Cause]) -> Rival | None:
    curved = frozenset(own.variable or "" for own in earlier if isinstance(own, Curve))
    terms = filter(None, [mean.curve(case, curved), mean.interaction(case)])
    bend = max(terms, key=lambda own: own.gain, default=None)
    far = logged = None
    if not any(isinstance(own, Outliers) for own in earlier):
        far = rows.outliers(case)
    if all(isinstance(own, Outliers) for own in earlier):
        logged = scale(case, bend)
    if far and logged and not rows.outliers(logged.mended):
        return logged  # which explains the outliers too
    return max(filter(None, [logged or bend, far]), key=lambda own: own.gain, default=None)


def _of_errors(case: Case, verdict: Verdict, is_mended: bool) -> Iterator[Cause]:
    """Check the errors of a model whose mean is sound."""
    allowance = case.allowance
    if units := known_scale(case):
        yield units
    shared = dependent(case)
    differing = studies(case)
    if shared and not (differing and not isinstance(shared.cause, Grouped)):
        yield from filter(None, [shared.cause, shared.besides])
        is_mended |= shared.case is not case
        if differing and differ_within(case, shared.cause.variable or ""):
            yield from filter(None, [studies(shared.case)])
        case, allowance = shared.case, shared.allowance
    elif differing:
        yield differing
    changing = long_tails = pulling = None
    # Effects that differ pass for a changing variance, and that for long tails and outliers.
    is_explained = units or differing or (shared and isinstance(shared.cause, Slopes))
    if not is_explained and _is_open(case):
        if long_tails := shape.tails(case):  # there is a finding either way, so none is added
            case = replace(case, levels=case.levels._replace(variance=case.levels.alpha))
        changing = _variance(case, verdict, allowance, is_mended, is_dependent=bool(shared))
        row = None if shared else rows.influential(case)
        if (
            row
            and not (changing and spread_of(row.mended, NOTICEABLE))
            and (changing or not long_tails)
        ):
            pulling, changing = row.cause, None  # it may tilt the fit into a changing spread
        if changing or pulling:
            long_tails = None
    lone = None if pulling else rows.lone_row(case)
    yield from filter(None, [changing, lone, shape.collinear(case), pulling, long_tails])


def _variance(
    case: Case, verdict: Verdict, allowance: Allowance, is_mended: bool, is_dependent: bool = False
) -> Variance | None:
    trial = case.trial
    level = case.levels.variance
    is_modelled = trial.sample.recipe.log_variance is not None
    least = TRIVIAL_RATIO
    if is_modelled:  # with errors that are robust to the rest, by default
        least = AFTER_SEARCH if case.spec.variance == "auto" else REASSURING
    tests = spreads(trial)
    if not is_mended:
        if verdict.status != "changes" or verdict.scores.p_value >= level:
            return None
        if is_modelled and verdict.sd_ratio < least:
            return None
        driver = verdict.scores.drivers[0]
        own = next((test for test in tests if test.name == driver), None)
        is_doubtful = is_dependent or case.covariance.allows_dependence
        if (
            is_doubtful
            and own
            and trial.sample.rate == 1
            and own.allowed_p_value(trial, allowance) >= level
        ):
            return None
        return Variance(variable=driver, fix=_variance_fix(case))
    for worst in tests[:1]:
        profile = worst.profile(trial)
        p_value = worst.allowed_p_value(trial, allowance)
        if p_value < level and profile.ratio >= least:
            fix = _variance_fix(case)
            return Variance(variable=worst.name, profile=profile, p_value=p_value, fix=fix)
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
    match later:  # an order that nobody declared is only a guess
        case [Serial(variable=None, within=None, lagged=None) as serial, Variance() as own, *rest]:
            if before.spec.time is None:
                later = [own, serial, *rest]
    if not repairs:
        return later
    match later:
        case _ if isinstance(repairs[0], Outliers):
            pass
        case [Grouped(variable=name), *rest]:  # on which every other test rests
            first = dependent(before)
            if first and isinstance(first.cause, Grouped) and first.cause.variable == name:
                if isinstance(first.cause, Omitted):  # which may have been all that bent the mean
                    return [first.cause, *_of_model(first.case, verdict, is_mended=True)]
                return [first.cause, *repairs, *rest]
        case [Variance(), *rest]:
            gains = [own.gain if isinstance(own, MissingTerm) else inf for own in repairs]
            is_larger = reweighted(after.trial).merit - after.trial.merit > FAR_MORE * sum(gains)
            if is_larger and (own_first := _variance(before, verdict, before.allowance, is_mended)):
                return [own_first, *repairs, *rest]
        case [Serial(lagged=str()), *_] if not isinstance(repairs[0], Scale):
            # Biased coefficients bend the residuals.
            if (first := dependent(before)) and isinstance(first.cause, Serial):
                return [first.cause]
        case [Serial(variable=str(), lagged=None), *rest]:  # series that wander seem to bend
            is_larger = after.allowance.serial_gain(after.trial) > gain
            if is_larger and (first := dependent(before)) and isinstance(first.cause, Serial):
                return [first.cause, *repairs, *rest]
    return repairs + later
