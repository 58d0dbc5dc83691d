"""What is said of a posterior, in its summary and in a report."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from probreg.bayes.answers.agreement import Disagreement, disagreement, side_by_side
from probreg.bayes.answers.checks import PredictiveChecks
from probreg.bayes.convergence import Convergence
from probreg.bayes.model.sandwich import needs_sandwich
from probreg.bayes.model.settings import NU_RATE, NU_SHAPE, ROWWISE_ROWS
from probreg.bayes.posterior import PosteriorRecord
from probreg.design.coding.design import Label
from probreg.diagnostics.variance.verdict import Verdict
from probreg.errors import counted, listing
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.evaluation.units import Unit
from probreg.priors import Prior
from probreg.report.formats.document import Document, Facts, Part, Table
from probreg.report.formats.numbers import level, significant
from probreg.report.plots.panels import Words
from probreg.report.plots.posterior import fit_name
from probreg.report.words.allowance import allowance, ignored_covariance_warning, refuted
from probreg.report.words.notes import covariance_name
from probreg.report.words.resistance import (
    FOLLOW_THE_MAJORITY,
    LEFT_THE_FIT,
    LEFT_THE_MAJORITY,
    WILD_OR_CHANGING,
    typical_notes,
)
from probreg.report.words.wording import joined

NO_POSTERIOR = "The fit is perfect, so there is no posterior."
TOO_MANY_EFFECTS = (
    "With so many effects, sampling takes minutes or more, so it is left to fit.bayes()."
)
TOO_MANY_ROWS = (
    "With so many correlated rows, sampling takes minutes or more, so it is left to fit.bayes()."
)
INDEPENDENT_ERRORS = (
    "The rows' errors are drawn independently. If those of one cluster, or of nearby times, go "
    "together, a total varies more than these draws do: fit random effects or correlation=."
)
SHORT_NAMES = {"least squares": "least sq.", "the resistant fit": "resistant"}
MOST_TOLD = 5  # priors whose moves are put in figures
FEW_GROUPS = 30  # with fewer, the doubt about their sd shows in the intervals


def posterior_document(
    posterior: PosteriorRecord,
    covariance: Covariance,
    changing: Verdict | str | None,
    unit: Unit | None,
    alpha: float,
) -> Document:
    """Give the summary. `changing` is the verdict on the variance, if it found a change."""
    doubted = doubts(posterior, covariance, changing)
    comparison = side_by_side(posterior, covariance, alpha)
    terms = pd.concat([posterior.table(alpha), posterior.error_table(alpha)])
    of_fit = {"ls_estimate": SHORT_NAMES.get(fit_name(posterior), fit_name(posterior))}
    parts: list[Part] = [
        *doubted,
        convergence_sentence(posterior.convergence),
        facts(posterior, covariance),
        Table(terms.join(comparison[["ls_estimate", "shift"]]), headings(alpha) | of_fit),
        prior_table(posterior.priors, posterior),
        *allowance(posterior, covariance, unit),
        *typical_notes(posterior.estimate),
        *agreement(posterior, covariance, bool(doubted)),
    ]
    return Document(f"Posterior: {posterior.estimate.recipe.formula}", parts)


def headings(alpha: float) -> dict[str, str]:
    lower = f"{level(alpha)} lower"
    return {"estimate": "mean", "std_error": "sd", "lower": lower, "ess_bulk": "ess"}


def convergence_sentence(convergence: Convergence | None) -> str:
    if convergence is None:
        return "The draws are exact and independent, so there is nothing to converge."
    if convergence.is_reached:
        return (
            f"Converged: R-hat at most {convergence.r_hat:.3f}, effective sample size at least "
            f"{convergence.ess:,.0f}, no divergences."
        )
    troubles = ", ".join(_troubles(convergence))
    return f"NOT CONVERGED: {troubles}. Do not rely on these draws{_remedy(convergence)}"


def _remedy(convergence: Convergence) -> str:
    if convergence.has_rival_line:
        return (
            ", as more would not help: one mode sets the wild rows aside, and the other takes them "
            f"for ordinary scatter. {FOLLOW_THE_MAJORITY}"
        )
    if convergence.has_wild_rows and not (convergence.is_only_short or convergence.has_rival_mode):
        return (
            ": wild rows give a Student-t likelihood ridges and lesser modes, in which chains "
            f"stick. {FOLLOW_THE_MAJORITY}"
        )
    return ": take more, in several chains, or choose priors nearer the data's scale."


def wild_row_doubts(posterior: PosteriorRecord) -> list[str]:
    """Say so if a Student-t posterior does not follow the majority of the rows."""
    if posterior.has_left_resistant_fit:
        return [LEFT_THE_FIT]
    return [LEFT_THE_MAJORITY] if posterior.draws.has_left_majority else []


def check_table(checks: PredictiveChecks) -> pd.DataFrame:
    names = [f"spread by {group.variable}: {group.level}" for group in checks.groups]
    index = pd.Index([*checks.shapes.index, *names], name="check")
    return pd.concat([checks.shapes, checks.sizes]).set_axis(index)


def _troubles(convergence: Convergence) -> Iterator[str]:
    if np.isnan(convergence.r_hat):
        yield "one chain gives no R-hat"
    elif not convergence.chains_agree:
        yield f"R-hat is up to {convergence.r_hat:.3f}"
    if not convergence.has_enough_draws:
        yield f"the effective sample size is down to {convergence.ess:.0f}"
    if convergence.divergences:
        yield f"{counted(convergence.divergences, 'step')} diverged"
    if convergence.has_rival_mode:
        yield "a prior and the data conflict, giving a second mode that was not sampled"
    if convergence.has_rival_line:
        yield "wild rows give the posterior two modes, which chains seldom or never cross"


def doubts(
    posterior: PosteriorRecord, covariance: Covariance, changing: Verdict | str | None
) -> list[str]:
    """Say what the likelihood assumes that the fit or the data denies."""
    if posterior.settings.follows_covariance:
        return []
    sentences = wild_row_doubts(posterior)
    if changing and posterior.estimate.recipe.log_variance is None:
        is_bent = _has_wild_rows(posterior) and not posterior.estimate.description.resistance
        sentences.append(WILD_OR_CHANGING if is_bent else refuted(changing, covariance))
    if needs_sandwich(covariance):
        sentences.append(ignored_covariance_warning(posterior.settings.likelihood, covariance))
    return sentences


def _has_wild_rows(posterior: PosteriorRecord) -> bool:
    return bool(posterior.convergence and posterior.convergence.has_wild_rows)


def facts(posterior: PosteriorRecord, covariance: Covariance) -> Facts:
    draws = posterior.draws
    chains, length = draws.parameters.sigma.shape
    method = "exact" if draws.is_exact else "NUTS"
    return {
        "Likelihood": _likelihood(posterior, covariance),
        "Draws": f"{method}, {counted(chains, 'chain')} of {length:,}, seed {draws.seed}",
    }


def _likelihood(posterior: PosteriorRecord, covariance: Covariance) -> str:
    if sandwich := posterior.settings.sandwich:
        return (
            f"for the coefficients, t on {round(sandwich.df, 1):,.12g} df with the fit's sandwich "
            f"covariance: {covariance_name(covariance)}"
        )
    errors = "normal"
    if posterior.settings.is_student:
        errors = f"Student-t, with df ~ Gamma({NU_SHAPE:g}, {NU_RATE:g})"
    if posterior.settings.groups:
        errors = "normal, with normal random effects"
    if correlation := posterior.estimate.recipe.correlation:
        effects = " and normal random effects" if posterior.settings.groups else ""
        errors = f"normal, with {correlation.title} errors{effects}"
    log_variance = posterior.estimate.recipe.log_variance
    if log_variance is None:
        return errors
    if posterior.settings.follows_covariance and correlation:
        return f"{errors}; variance weights held at their estimates"
    if posterior.estimate.recipe.groupings and not correlation:
        return f"{errors}; variance weights held at their estimates, as there are groups"
    if posterior.settings.variance is None:
        return (
            f"{errors}; variance weights held at their estimates, as the data is past "
            f"{ROWWISE_ROWS:,} rows or too wide"
        )
    sampled = f"{errors}; variance {log_variance.formula} sampled jointly"
    return sampled if log_variance.design else f"{sampled}, on the fitted means"


def prior_table(priors: Mapping[str, Prior], posterior: PosteriorRecord) -> Table:
    frame = pd.DataFrame({"prior": list(map(repr, priors.values()))}, list(priors))
    return Table(frame.rename_axis("term"), labels=labelled(list(priors), posterior))


def labelled(names: Sequence[str], posterior: PosteriorRecord) -> list[Label]:
    by_name = {label.name: label for label in posterior.estimate.recipe.design.labels}
    return [by_name.get(name, Label(name, name)) for name in names]


def agreement(
    posterior: PosteriorRecord, covariance: Covariance, is_doubted: bool, words: Words = str
) -> Iterator[str]:
    gaps = disagreement(posterior, covariance)
    method = fit_name(posterior)

    def named(names: list[str]) -> str:
        return listing(list(map(words, names)))

    # Agreement between two answers that share a false assumption is no comfort.
    if not (gaps.by_covariance or gaps.by_model or gaps.wider or is_doubted):
        yield (
            f"The posterior agrees with {method} on every term: any difference is small, or "
            "Monte Carlo error."
        )
    if gaps.wider:
        yield (
            f"For {named(gaps.wider)} the estimates agree, and the posterior is wider than "
            f"{method}'s interval."
        )
    yield from _group_notes(posterior, bool(gaps.wider), words)
    if gaps.by_covariance:
        adjective = method.removeprefix("the ").replace(" ", "-")
        yield (
            f"For {named(gaps.by_covariance)} the estimates agree but the intervals do not: "
            f"the {adjective} errors are robust ({covariance_name(covariance)}), "
            "and the likelihood does not reflect that."
        )
    if gaps.by_model:
        causes = "; and ".join(_causes(gaps, posterior))
        yield (
            f"The posterior differs from {method} for {named(gaps.by_model)} (shifts of "
            f"up to {gaps.largest_shift:.1f} standard errors), because {causes}."
        )
    for name, moves in list(gaps.moves.items())[:MOST_TOLD]:
        told = [
            f"{words(move.term)!r} from {significant(move.start)} to {significant(move.end)}"
            for move in moves
        ]
        yield f"{cause_of_move(posterior, name, repr(words(name)))} {joined(told)}."


def cause_of_move(posterior: PosteriorRecord, name: str, words: str) -> str:
    """Write "The prior on x, Normal(0, 1), moves"."""
    prior = f"on {words}, {posterior.priors[name]!r},"
    if posterior.settings.is_student and not posterior.estimate.description.resistance:
        return f"The Student-t likelihood and the priors, chiefly that {prior} move"
    if len(posterior.chosen_priors) > 1:
        return f"The priors, chiefly that {prior} move"
    return f"The prior {prior} moves"


def _group_notes(posterior: PosteriorRecord, is_wider: bool, words: Words) -> Iterator[str]:
    if not posterior.settings.groups:
        return
    method = fit_name(posterior)
    fewest = min(posterior.estimate.recipe.groupings, key=lambda grouping: len(grouping.levels))
    if len(fewest.levels) < FEW_GROUPS or (is_wider and posterior.settings.excess is None):
        yield (
            f"With {counted(len(fewest.levels), 'level')} of {words(fewest.name)}, expect a "
            f"posterior wider than {method}, and sds above its estimates: {method} takes the "
            "likeliest sd, and the posterior weighs all that the data allow, the large ones too."
        )
    if not all(root.is_live.all() for root in posterior.groups.fitted.roots):
        yield (
            f"{method} puts a variance at zero or a correlation at ±1. The posterior does not, as "
            "the data allow other values too."
        )


def _causes(gaps: Disagreement, posterior: PosteriorRecord) -> list[str]:
    settings = posterior.settings
    causes = []
    if gaps.informative:
        causes.append(f"the prior on {listing(gaps.informative)} is informative")
    if settings.is_student:
        how = " in its own way" if posterior.estimate.description.resistance else ""
        causes.append(
            f"the Student-t likelihood discounts outlying rows{how}, and its sigma is a scale, not "
            "an sd"
        )
    if settings.variance:
        causes.append(
            "the likelihood samples the variance model, which least squares holds at its estimate"
        )
    if causes:
        return causes
    if posterior.chosen_priors:
        return ["the priors are informative together"]
    if settings.correlation:
        return ["it averages over the errors' correlations, which the fit holds at their estimates"]
    if settings.groups:
        return ["it averages over the groups' variances, which the fit holds at their estimates"]
    return ["with so few rows even weak priors count"]


def checks_sentence(checks: PredictiveChecks, words: Words) -> str:
    flagged = list(checks.shapes.index[checks.shapes["flagged"]])
    for group, is_flagged in zip(checks.groups, checks.sizes["flagged"], strict=True):
        if is_flagged:
            flagged.append(f"spread by {words(group.variable)}")
    if not flagged:
        return "Data simulated from the posterior resembles the real data, in shape and in spread."
    names = ", ".join(dict.fromkeys(flagged))
    return f"Data simulated from the posterior differs from the real data in: {names}."
