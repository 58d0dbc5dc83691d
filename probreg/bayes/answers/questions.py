"""Questions, answered from a posterior's draws."""

from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.bayes.convergence import Mixing
from probreg.bayes.model.sandwich import MATCHED_ALPHA
from probreg.bayes.posterior import PosteriorRecord, summarised, with_reasons
from probreg.errors import ProbregError
from probreg.estimators.group_effects import Variance
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.questions import question as questions
from probreg.inference.questions.question import Question
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import check_alpha, t_critical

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
    question = as_drawn(question, posterior, covariance)
    contrasts = question.contrasts
    values = draws_of(question, posterior)
    table = with_reasons(table_of(values, question.index, alpha), contrasts.reasons, ())
    pooled = np.concatenate(values)
    for family in question.families(np.isfinite(contrasts.estimates)):
        draws = pooled[:, family]
        tail = alpha / 2 / len(family) if question.adjust == "holm" else _joint_tail(draws, alpha)
        limits = np.quantile(draws, [tail, 1 - tail], axis=0).T
        table.iloc[family, table.columns.get_indexer(["lower", "upper"])] = limits
    return table


def band(question: Question, posterior: PosteriorRecord, covariance: Covariance) -> pd.DataFrame:
    """Give a curve's means and 95% limits, without the R-hats, which would take far longer."""
    values = draws_of(as_drawn(question, posterior, covariance), posterior)
    unmeasured = Mixing(*np.full((len(Mixing._fields), values.shape[-1]), np.nan))
    return summarised(values, unmeasured, question.index, 0.05)


def skewed_table(draws: Array, question: Question, alpha: float) -> pd.DataFrame:
    """Summarise answers × draws about their medians: with few groups, exp(τ²) has no mean."""
    check_alpha(alpha)
    reasons = question.contrasts.reasons
    draws[list(reasons)] = np.nan
    median, lower, upper = np.quantile(draws, [0.5, alpha / 2, 1 - alpha / 2], axis=1)
    columns = {"estimate": median, "std_error": draws.std(axis=1), "lower": lower, "upper": upper}
    return with_reasons(pd.DataFrame(columns, question.index), reasons, ())


def as_drawn(question: Question, posterior: PosteriorRecord, covariance: Covariance) -> Question:
    """Give any absorbed levels' part a variance, from which it can be drawn."""
    if question.levels and posterior.settings.sandwich and not question.unshared:
        question = _with_robust_levels(question, covariance)
    return question.as_modelled()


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


def table_of(values: Array, index: pd.Index, alpha: float) -> pd.DataFrame:
    from probreg.bayes.containers import mixing_of  # which imports ArviZ

    return summarised(values, mixing_of(values), index, alpha)


def _joint_tail(draws: Array, alpha: float) -> float:
    """Give the tail of each interval with which 1 - alpha of the draws lie in all (Besag 1995)."""
    ranks = draws.argsort(axis=0).argsort(axis=0) / (len(draws) - 1)
    return float(np.quantile(np.minimum(ranks, 1 - ranks).min(axis=1), alpha))
