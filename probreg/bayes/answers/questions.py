"""Questions, answered from a posterior's draws."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.bayes.model.sandwich import MATCHED_ALPHA
from probreg.bayes.posterior import PosteriorRecord, summarised, with_reasons
from probreg.design.coding.functions import Function
from probreg.errors import ProbregError
from probreg.estimators.group_effects import Variance
from probreg.inference.aliasing import NOT_IDENTIFIED, Identification, identification
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.questions import question as questions
from probreg.inference.questions.delta import NEEDS_ALIASED, NEXT_TO_ZERO, gradient_at
from probreg.inference.questions.question import Question
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_critical

MOST_VALUES = 100_000_000  # draws × answers


def draws_of(question: Question, posterior: PosteriorRecord) -> Array:
    """Give chains × draws × answers."""
    parameters = posterior.draws.parameters
    contrasts = question.contrasts
    if parameters.sigma.size * len(contrasts) > MOST_VALUES:
        raise ProbregError(
            f"These {len(contrasts):,} answers take over {MOST_VALUES:,} draws. Ask for fewer."
        )
    values = contrasts.estimates + parameters.theta @ contrasts.dense()
    if question.unshared:
        errors = posterior.errors(parameters.pooled()).reshape(parameters.sigma.shape)
        values += (parameters.sigma * errors)[..., None] * np.sqrt(question.unshared.variance)
    return values


def answer(
    question: Question, posterior: PosteriorRecord, covariance: Covariance, alpha: float
) -> pd.DataFrame:
    """Answer from the draws. `covariance` is that of the posterior's fit."""
    if question.levels and posterior.settings.sandwich and not question.unshared:
        question = _with_robust_levels(question, covariance)
    question = question.as_modelled()
    contrasts = question.contrasts
    values = draws_of(question, posterior)
    table = with_reasons(_table(values, question.index, alpha), contrasts.reasons, ())
    pooled = np.concatenate(values)
    for family in question.families(np.isfinite(contrasts.estimates)):
        draws = pooled[:, family]
        tail = alpha / 2 / len(family) if question.adjust == "holm" else _joint_tail(draws, alpha)
        limits = np.quantile(draws, [tail, 1 - tail], axis=0).T
        table.iloc[family, table.columns.get_indexer(["lower", "upper"])] = limits
    return table


def evaluate(
    functions: Mapping[str, Function], posterior: PosteriorRecord, alpha: float
) -> pd.DataFrame:
    values = np.dstack([values_of(function, posterior) for function in functions.values()])
    lacks_estimate, lacks_error = _identification(functions.values(), posterior)
    undefined = np.mean(~np.isfinite(values), axis=(0, 1))
    reasons = {row: _undefined(undefined[row]) for row in np.flatnonzero(undefined).tolist()}
    reasons |= dict.fromkeys(np.flatnonzero(lacks_estimate).tolist(), NEEDS_ALIASED)
    values[..., list(reasons)] = np.nan
    table = _table(values, pd.Index(list(functions), name="quantity", tupleize_cols=False), alpha)
    return with_reasons(table, reasons, np.flatnonzero(lacks_error).tolist())


def probability(margins: Sequence[Function], posterior: PosteriorRecord) -> float:
    """Give the share of the draws in which all the margins are positive."""
    values = np.dstack([values_of(margin, posterior) for margin in margins])
    lacks_estimate, lacks_error = _identification(margins, posterior)
    if lacks_estimate.any():
        reason = NEEDS_ALIASED
    elif lacks_error.any():
        reason = NOT_IDENTIFIED
    elif undefined := np.mean(~np.isfinite(values).all(axis=-1)):
        reason = _undefined(undefined)
    else:
        return float((values > 0).all(axis=-1).mean())
    raise ProbregError(f"This statement has no probability, as {reason}. Restate it.")


def values_of(function: Function, posterior: PosteriorRecord) -> Array:
    """Give a function's value in each draw, as chains × draws."""
    shape = posterior.draws.parameters.sigma.shape
    return function.values(_arguments(function, posterior)).reshape(shape)


def _arguments(function: Function, posterior: PosteriorRecord) -> dict[str, Array]:
    draws = posterior.named_draws
    aliased = np.full(posterior.draws.parameters.sigma.shape, NEXT_TO_ZERO)
    return {name: draws.get(name, aliased).ravel() for name in function.names}


def _identification(functions: Iterable[Function], posterior: PosteriorRecord) -> Identification:
    """Judge functions by their slopes at the first draw. Any point would show the same."""
    gradients = []
    for function in functions:
        point = {name: draws[:1] for name, draws in _arguments(function, posterior).items()}
        gradients.append(gradient_at(point, function, posterior.estimate))
    return identification(posterior.estimate, np.nan_to_num(gradients))


def _undefined(share: float) -> str:
    return f"it is undefined in {share:.1%} of the draws"


def _with_robust_levels(question: Question, covariance: Covariance) -> Question:
    """Give the absorbed levels' part what the fit's 95% interval has beyond the slopes' own."""

    def half_widths(asked: Question) -> pd.Series:
        table = questions.answer(asked, covariance, MATCHED_ALPHA)
        return table["upper"] - table["estimate"]

    slopes = replace(question, levels=None)
    excess = half_widths(question) ** 2 - half_widths(slopes).fillna(0) ** 2
    critical = t_critical(MATCHED_ALPHA, np.inf)
    variance = excess.to_numpy().clip(0) / critical**2 / covariance.estimate.scale
    return replace(slopes, unshared=Variance(variance, np.inf))


def _table(values: Array, index: pd.Index, alpha: float) -> pd.DataFrame:
    from probreg.bayes.containers import mixing_of  # which imports ArviZ

    return summarised(values, mixing_of(values), index, alpha)


def _joint_tail(draws: Array, alpha: float) -> float:
    """Give the tail of each interval with which 1 - alpha of the draws lie in all (Besag 1995)."""
    ranks = draws.argsort(axis=0).argsort(axis=0) / (len(draws) - 1)
    return float(np.quantile(np.minimum(ranks, 1 - ranks).min(axis=1), alpha))
