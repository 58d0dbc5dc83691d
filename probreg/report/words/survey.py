"""What must be said wherever a survey is shown."""

from collections.abc import Callable
from itertools import compress

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.design.recipe import Recipe
from probreg.design.survey import Survey
from probreg.errors import counted, listing
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.distributions import t_critical

LEAST_COVERAGE = 0.925  # that a 95% interval may be expected to have without a note
KNOWN_MIX = (
    "Averages over the other variables are at the weighted sample's mix of them. The intervals "
    "leave out the error of that mix."
)
CHECKS_OF_SAMPLE = (
    "The checks count each row once, so they describe the sample. The estimates and their errors "
    "need neither a constant variance nor normal residuals."
)


def design_name(survey: Survey, words: Callable[[str], str] = str) -> str:
    """Give it as in "31 units of psu in 15 strata of region"."""
    name = counted(survey.unit_count, "row")
    if survey.unit_name:
        name = f"{counted(survey.unit_count, 'unit')} of {words(survey.unit_name)}"
    if survey.strata_name:
        strata = "stratum" if survey.strata_count == 1 else "strata"
        name += f" in {survey.strata_count:,} {strata} of {words(survey.strata_name)}"
    return name


def checked_sample_notes(recipe: Recipe) -> list[str]:
    return [CHECKS_OF_SAMPLE] if recipe.has_sampling_weights else []


def known_mix_notes(recipe: Recipe) -> list[str]:
    return [KNOWN_MIX] if recipe.has_sampling_weights and len(recipe.predictors) > 1 else []


def averaged_over(recipe: Recipe) -> str:
    return "the population" if recipe.has_sampling_weights else "these rows"


def few_units_notes(covariance: Covariance) -> list[str]:
    """Name the coefficients that rest on far fewer units than the design's df suppose."""
    if (effective := covariance.effective_df) is None:
        return []
    judged = slice(len(effective))
    # On d effective df, the residuals also hide about 1/d of the variance.
    critical = t_critical(0.05, covariance.df[judged]) * np.sqrt((1 - 1 / effective).clip(0))
    coverage = 2 * scipy.special.stdtr(effective, critical) - 1
    is_doubtful = (coverage < LEAST_COVERAGE) & np.isfinite(covariance.standard_errors[judged])
    if not (names := list(compress(covariance.estimate.names, is_doubtful))):
        return []
    worst = np.flatnonzero(is_doubtful)[coverage[is_doubtful].argmin()]
    return [
        f"Few units carry the estimate of {listing(names)}: the error has as few as "
        f"{effective[worst]:.0f} effective df, where the design has {covariance.df[0]:,.0f}. Its "
        f"95% interval may cover only about {coverage[worst]:.0%} of the time, and joint tests "
        "may reject too often. Merge small groups, or use fewer terms."
    ]
