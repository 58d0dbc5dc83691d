"""What is said of the priors alone."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from probreg.bayes.answers.prior_checks import PriorChecks
from probreg.bayes.model.settings import NU_RATE, NU_SHAPE
from probreg.bayes.posterior import PosteriorRecord
from probreg.errors import counted, listing
from probreg.numerics.distributions import check_alpha
from probreg.priors import HalfCauchy, Horseshoe, Prior, StudentT
from probreg.report.formats.document import Document, Part, Table
from probreg.report.formats.numbers import level
from probreg.report.summaries.posterior import prior_table


def prior_document(prior: PosteriorRecord, alpha: float) -> Document:
    """Give the summary. It quotes medians, since a prior need have no mean."""
    check_alpha(alpha)
    values = np.concatenate(prior.values)
    quantiles = np.quantile(values, [0.5, alpha / 2, 1 - alpha / 2], axis=0)
    terms = pd.DataFrame(quantiles.T, prior.names, ["estimate", "lower", "upper"])
    facts = {"Draws": f"{len(values):,}, independent, seed {prior.draws.seed}"}
    if prior.settings.is_student:
        facts["Errors"] = f"Student-t, with df ~ Gamma({NU_SHAPE:g}, {NU_RATE:g})"
    parts: list[Part] = [
        "These are the priors alone, with no likelihood: what the model allows before the data.",
        facts,
        prior_table(prior.priors, prior),
        Table(terms, {"estimate": "median", "lower": f"{level(alpha)} lower"}),
        *_notes(prior),
    ]
    return Document(f"Priors: {prior.estimate.recipe.formula}", parts)


def check_note(checks: PriorChecks) -> str:
    """Say how to read the check, and what it found."""
    table = checks.table
    rows = f"{'a sample of' if checks.is_sample else 'the'} {counted(checks.rows, 'row')}"
    opening = (
        f"The response is set beside {checks.simulated.shape[1]:,} data sets simulated from the "
        f"priors, at {rows}."
    )
    if checks.rule_out_data:
        names = ", ".join(table.index[table["flagged"]])
        return f"{opening} The priors all but rule out data like this, in its: {names}."
    if table["flagged"].any():
        return f"{opening} The priors are vague: they expect data far more spread out than this."
    return f"{opening} The priors allow data like this."


def _notes(prior: PosteriorRecord) -> Iterator[str]:
    if prior.settings.has_defaults:
        yield "Default priors take their centres and scales from the data, and are wide on purpose."
    log_variance = prior.estimate.recipe.log_variance
    if log_variance and not prior.settings.variance:
        yield "The variance weights have no prior: as in the posterior, they are the fit's."
    elif log_variance and not log_variance.design:
        yield "As in the posterior, the variance follows the fit's own means."
    if heavy := [name for name, family in prior.priors.items() if _lacks_sd(family)]:
        yield (
            f"The prior of {listing(heavy)} has tails too heavy for an sd, so the means and sds of "
            "these draws change from seed to seed. Go by the intervals."
        )


def _lacks_sd(prior: Prior) -> bool:
    is_heavy_t = isinstance(prior, StudentT) and prior.df <= 2 and len(prior.bounds) < 2
    return is_heavy_t or isinstance(prior, Horseshoe | HalfCauchy)
