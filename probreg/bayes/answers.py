"""Questions, answered from a posterior's draws."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.bayes.posterior import PosteriorRecord, summarised
from probreg.design.functions import Function
from probreg.errors import ProbregError
from probreg.estimators.group_effects import Variance
from probreg.inference import questions
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.delta import NEEDS_ALIASED
from probreg.inference.questions import Question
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
    table = _table(values, question.index, alpha, contrasts.reasons)
    pooled = np.concatenate(values)
    for family in question.families(np.isfinite(contrasts.estimates)):
        own = pooled[:, family]
        tail = alpha / 2 / len(family) if question.adjust == "holm" else _joint_tail(own, alpha)
        limits = np.quantile(own, [tail, 1 - tail], axis=0).T
        table.iloc[family, table.columns.get_indexer(["lower", "upper"])] = limits
    return table


def evaluate(
    functions: Mapping[str, Function], posterior: PosteriorRecord, alpha: float
) -> pd.DataFrame:
    shape = posterior.draws.parameters.sigma.shape
    values = np.full((*shape, len(functions)), np.nan)
    reasons = {}
    for row, function in enumerate(functions.values()):
        if isinstance(own := _values(function, posterior), str):
            reasons[row] = own
        else:
            values[..., row] = own.reshape(shape)
    return _table(
        values, pd.Index(list(functions), name="quantity", tupleize_cols=False), alpha, reasons
    )


def probability(margins: Sequence[Function], posterior: PosteriorRecord) -> float:
    """Give the share of the draws in which all the margins are positive."""
    holds = []
    for margin in margins:
        if isinstance(own := _values(margin, posterior), str):
            raise ProbregError(f"This statement has no probability, as {own}. Restate it.")
        holds.append(own > 0)
    return float(np.all(holds, axis=0).mean())


def _values(function: Function, posterior: PosteriorRecord) -> Array | str:
    """Give a function's value in each draw, or why it has none."""
    draws = posterior.named_draws
    if not draws.keys() >= set(function.names):
        return NEEDS_ALIASED
    values = function.values({name: draws[name].ravel() for name in function.names})
    if np.isfinite(values).all():
        return values
    return f"it is undefined in {np.mean(~np.isfinite(values)):.1%} of the draws"


def _with_robust_levels(question: Question, covariance: Covariance) -> Question:
    """Give the absorbed levels' part what the fit's 95% interval has beyond the slopes' own."""
    slopes = replace(question, levels=None)
    whole, part = (questions.answer(own, covariance, 0.05) for own in (question, slopes))
    excess = (whole["upper"] - whole["estimate"]) ** 2 - (part["upper"] - part["estimate"]).fillna(
        0
    ) ** 2
    variance = excess.to_numpy().clip(0) / t_critical(0.05, np.inf) ** 2 / covariance.estimate.scale
    return replace(slopes, unshared=Variance(variance, np.inf))


def _table(
    values: Array, index: pd.Index, alpha: float, reasons: Mapping[int, str]
) -> pd.DataFrame:
    from probreg.bayes.containers import mixing_of  # which imports ArviZ

    table = summarised(values, mixing_of(values), index, alpha)
    table.attrs["reasons"] = {index[row]: reasons[row] for row in sorted(reasons)}
    return table


def _joint_tail(draws: Array, alpha: float) -> float:
    """Give the tail of each interval with which 1 - alpha of the draws lie in all (Besag 1995)."""
    ranks = draws.argsort(axis=0).argsort(axis=0) / (len(draws) - 1)
    return float(np.quantile(np.minimum(ranks, 1 - ranks).min(axis=1), alpha))
