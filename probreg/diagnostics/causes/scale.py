"""A response that wants a log, perhaps with its positive predictors (Box and Cox 1964)."""

from dataclasses import replace

import numpy as np

from probreg.diagnostics.causes.case import Case, Rival
from probreg.diagnostics.causes.dependence import suspected
from probreg.diagnostics.causes.mean import MOST_CURVED, curve, interaction
from probreg.diagnostics.causes.records import LogResponse
from probreg.diagnostics.causes.shape import tails
from probreg.diagnostics.causes.spread import NOTICEABLE, growth, reweighted, spreads
from probreg.diagnostics.causes.trial import Trial
from probreg.formula.editing import with_factor, with_response
from probreg.formula.scales import scale_of

LEAST_GAIN = 5.0  # in log-likelihood
NARROW = 3.0  # the greatest response over the least
MOSTLY_GONE = 0.25  # the share of a flaw that the log may leave


def scale(case: Case, bend: Rival | None) -> Rival | None:
    """Set the log against its rival: the best term for the mean, with a model of the variance."""
    trial = case.trial
    if not _can_log(case):
        return None
    logs = np.log(trial.y)
    # Times their geometric mean, the logs have a Jacobian of 1.
    logged = _with_logs(replace(trial, y=logs * np.exp(logs.mean())))
    gain = case.penalised_llf(logged) - case.penalised_llf(trial)
    if gain < LEAST_GAIN:
        return None
    rivals = [trial, _with_logs(trial), *([bend.mended.trial] if bend else [])]
    best_weighted = max(reweighted(rival).penalised_llf for rival in set(rivals))
    over_weights = logged.penalised_llf - best_weighted
    over_time = case.penalised_llf(logged) - max(map(case.penalised_llf, set(rivals)))
    lead = min(over_weights, over_time) - trial.penalty
    if lead < 0:
        return None
    # Over a narrow range the log is all but straight, and what it gains there is only the skew's.
    is_narrow = trial.y.max() < NARROW * trial.y.min()
    is_close = bend is not None and lead < LEAST_GAIN / 2  # and a curve keeps the units
    if (is_narrow or is_close) and not spread_of(bend.mended if bend else case, NOTICEABLE):
        return None

    changed = [old for name, old in trial.predictors.items() if logged.predictors[name] is not old]
    response = trial.sample.recipe.responses[0]
    formula = with_response(case.formula, f"log({response.span.text})")
    for predictor in changed:
        formula = with_factor(
            formula, predictor.factor or "", logged.predictors[predictor.name].text
        )
    mended = case.mended(replace(logged, y=logs), formula=formula)
    spread = spread_of(case, NOTICEABLE)
    if not _is_cured(case, mended, bend, spread, lead):
        return None
    cause = LogResponse(
        variable=response.name,
        logged=[predictor.name for predictor in changed],
        bends=bend is not None,
        spreads=bool(spread),
        gain=gain,
        fix=mended.changes,
    )
    return Rival(cause, mended, gain - trial.penalty)


def _can_log(case: Case) -> bool:
    trial = case.trial
    sample = trial.sample
    response = sample.recipe.responses[0]
    is_positive = min(trial.y.min(), sample.least_response) > 0
    is_scale_settled = (
        sample.estimate.is_scale_known or scale_of(response) or sample.recipe.log_variance
    )
    return is_positive and not is_scale_settled and trial.has_constant


def _with_logs(trial: Trial) -> Trial:
    """Log all the predictors that allow it, if that fits better, and then reconsider each."""
    loggable = list(filter(trial.can_log, trial.predictors.values()))[:MOST_CURVED]

    def logging(names: set[str]) -> Trial:
        logged = trial
        for predictor in loggable:
            if predictor.name in names:
                logged = logged.with_log_of(predictor)
        return logged

    chosen = {predictor.name for predictor in loggable}
    best = logging(chosen)
    if trial.rss <= best.rss:
        chosen, best = set(), trial
    # Logs of all or of none are the customary models, so an exception must pay for itself.
    for predictor in loggable if len(loggable) > 1 else ():
        other = logging(chosen ^ {predictor.name})
        if other.penalised_llf - 1 > best.penalised_llf:
            chosen, best = chosen ^ {predictor.name}, other
    return best


def spread_of(case: Case, level: float) -> float:
    """Give the statistic of a change in the variance, or 0 if it is not significant."""
    trial = case.trial
    for worst in spreads(trial)[:1]:
        if worst.p_value() < level and worst.allowed_p_value(trial, suspected(case, trial)) < level:
            return worst.statistic
    return 0.0


def _is_cured(case: Case, mended: Case, bend: Rival | None, spread: float, lead: float) -> bool:
    """Tell whether the log clears what was seen, or leaves less than its lead over its rival."""
    if mended.trial.is_exact:
        return True
    spread_left = spread_of(mended, case.alphas.variance)
    terms_left = filter(None, [curve(mended), interaction(mended)])
    bend_left = max((term.gain for term in terms_left), default=0.0)
    left = spread_left / 2 + bend_left  # a χ² is twice a gain
    if (bend or spread) and lead > max(left, LEAST_GAIN):
        return True
    if bend:
        return left < MOSTLY_GONE * (spread / 2 + bend.gain)
    if spread_left or bend_left:
        return False
    # If the errors were fixed amounts, the log sd of their logs would have a slope of -1.
    sd_growth = growth(mended.trial)
    is_proportional = sd_growth.exceeds(-1) and sd_growth.slope > -0.5
    return bool(spread or (tails(case) and (is_proportional or not tails(mended))))
