"""Short phrases on tests, covariances and variance models, and what a reader must know of a fit."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from probreg.design.lost_units import LostUnits
from probreg.errors import counted, listing
from probreg.estimators.estimate import Estimate
from probreg.estimators.variance.fitting import VarianceEstimate
from probreg.inference.aliasing import Alias, aliases, unidentified_coefficients
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Autocorrelation, Covariance
from probreg.inference.covariances.prewhitening import independent_periods
from probreg.inference.tables import NO_DF, NO_VARIANCE
from probreg.inference.weighting import Shift, UnweightedSlope
from probreg.numerics.significance import Significance
from probreg.report.formats.numbers import p_text, significant
from probreg.report.words.correlation import correlation_notes
from probreg.report.words.survey import design_name, few_units_notes
from probreg.spelling import per_reader

MOST_ALIASES = 5
FEW_PERIODS = 50
FEW_INDEPENDENT_PERIODS = 5
UNEVEN_SMEARING_NOTE = (
    "The residuals' variance changes in a way that the model does not follow, so these means are "
    "too low where it is large, and too high where it is small. Fit a model of the variance."
)


def outcome(test: Significance) -> str:
    if test.reason:
        return f"not available, as {test.reason}"
    name = f"F({test.df:g}, {round(test.df_denom, 1):.12g})"
    if np.isnan(test.df_denom):
        name = f"chi2({test.df:g})"
    text = f"{name} = {significant(test.statistic)}, {p_text(test.p_value)}"
    if test.is_df_bound:
        text += " (on the least df involved, as a saved model has no rows)"
    return f"{text} ({test.method})" if test.method else text


def outcome_sentence(test: Significance) -> str:
    return f"Test of {test.hypothesis}: {outcome(test)}"


def equation(variance: VarianceEstimate) -> str:
    if variance.formula == "mean":
        return f"sd proportional to |fitted|^{variance.gamma[1]:.3g}"
    return f"log variance {variance.formula}"


def covariance_name(covariance: Covariance) -> str:
    clusters = " and ".join(
        f"{name} ({count:,} clusters)" for name, count in covariance.clusterings
    )
    df = "approximate Bell-McCaffrey df" if covariance.is_df_approximate else "Bell-McCaffrey df"
    name = covariance.kind
    if survey := covariance.estimate.recipe.survey:
        name = f"design-based, from {design_name(survey)}, with {survey.df:,} df"
    elif covariance.autocorrelation:
        name = _hac_name(covariance.autocorrelation)
    elif covariance.kind == "classical" and (rule := covariance.estimate.description.df_rule):
        name = f"model-based, with {rule} df"
    elif covariance.kind == "kenward-roger":
        name = "model-based, with Kenward and Roger's adjustment and df"
    elif covariance.is_own_sandwich:
        name = f"sandwich, with {covariance.estimate.description.df_rule} df"
    elif covariance.kind == "cluster":
        name = f"clustered by {clusters}"
    elif len(covariance.clusterings) == 2:
        name = f"the sum of CR2 by {clusters}, which is conservative, with the smaller {df}"
    elif covariance.clusterings:
        name = f"CR2 by {clusters} with {df}"
    elif covariance.kind == "robust":
        name = f"{'HC3' if covariance.allows_for_weights else 'HC2'} with {df}"
    if covariance.is_leverage_approximate:
        name += ", from approximate leverages"
    return f"{name}, allowing for estimated weights" if covariance.allows_for_weights else name


def _hac_name(autocorrelation: Autocorrelation) -> str:
    name = (
        f"Driscoll-Kraay over {autocorrelation.periods:,} times"
        if autocorrelation.is_pooled
        else "Newey-West"
    )
    name += f", {counted(autocorrelation.lags, 'lag')}"
    return (
        name
        if autocorrelation.persistence is None
        else f"{name}, prewhitened, with small-sample df"
    )


def covariance_notes(covariance: Covariance) -> list[str]:
    if covariance.remarks:
        return list(covariance.remarks)
    notes = []
    if rows := covariance.saturated:
        notes.append(
            f"Leverage is 1 in {counted(len(rows), 'row')} ({listing(rows)}), which the model fits "
            "exactly. Robust errors take the pooled variance there."
        )
    notes += _unknown_errors(covariance) + few_units_notes(covariance)
    autocorrelation = covariance.autocorrelation
    if autocorrelation and autocorrelation.persistence is not None:
        periods = autocorrelation.periods
        effective = float(independent_periods(periods, autocorrelation.persistence))
        if periods < FEW_PERIODS or effective < FEW_INDEPENDENT_PERIODS:
            worth = ""
            if round(effective) < periods:
                worth = f"worth about {counted(max(round(effective), 1), 'independent one')}, "
            notes.append(
                f"These {periods:,} times are {worth}too few to measure their correlation "
                "well. 95% intervals may cover only 80 to 90% of the time."
            )
    return notes


def has_unknown_errors(covariance: Covariance) -> bool:
    """Tell whether some coefficient has no standard error, or one that must not be used."""
    return bool(_unknown_errors(covariance))


def _unknown_errors(covariance: Covariance) -> list[str]:
    if not covariance.can_lack_errors:
        return []
    estimate = covariance.estimate
    coefficients = Contrasts.of_coefficients(estimate, labelled=False)
    # Residuals cannot measure the error of an estimate that rests on one cluster or time.
    is_unmeasured = covariance.is_blind_to(coefficients)
    is_zero = np.isnan(covariance.standard_errors) & ~is_unmeasured
    is_unmeasured[coefficients.unknown] = False
    is_zero[coefficients.unknown] = False
    notes = []
    if names := list(compress(estimate.names, is_unmeasured)):
        reason = covariance.blind_reason
        if len(names) > 1:
            reason = f"each {reason.removeprefix('it ')}"
        if covariance.is_calibrated:
            notes.append(f"There is no standard error for {listing(names)}, as {reason}.")
        elif len(names) == 1:
            notes.append(
                f"The error of {listing(names)} matches other software's, but is far too small, as "
                f"{reason}. Do not quote it."
            )
        else:
            notes.append(
                f"The errors of {listing(names)} match other software's, but are far too small, as "
                f"{reason}. Do not quote them."
            )
    if names := list(compress(estimate.names, is_zero)):
        notes.append(f"There is no standard error for {listing(names)}, as {NO_VARIANCE}.")
    return notes


def unweighted_notes(slopes: list[UnweightedSlope]) -> list[str]:
    listed = ", ".join(
        f"{slope.column} {significant(slope.estimate)} ({significant(slope.std_error, 2)})"
        for slope in slopes
    )
    return [f"Without the estimated weights, with robust errors: {listed}."] if slopes else []


def shift_notes(shift: Shift | None) -> list[str]:
    if shift is None:
        return []
    return [
        f"Weighting moves {shift.column} from {significant(shift.unweighted)} to "
        f"{significant(shift.weighted)}, which is more than chance allows ({shift.size:.1f} "
        "standard errors of the move). The model of the mean is probably wrong, and OLS and WLS "
        f"then estimate different things: see {per_reader('diagnose()', '--diagnose')}."
    ]


def aliasing_notes(estimate: Estimate) -> list[str]:
    if not (count := len(estimate.coordinates.aliased)):
        return []
    causes = [_alias_cause(alias, estimate) for alias in aliases(estimate, MOST_ALIASES)]
    if count > MOST_ALIASES:
        causes.append(f"and {count - MOST_ALIASES:,} more")
    note = f"Aliased, and so not estimated: {'; '.join(causes)}."
    if names := [estimate.names[column] for column in unidentified_coefficients(estimate)]:
        note += (
            f" There is no standard error for {listing(names, 2)}, which would change if another "
            "column were dropped instead. To settle that, merge some levels, leave out a term, or "
            "name a baseline with Treatment()."
        )
    return [note]


def lost_notes(units: Sequence[LostUnits], words: Callable[[str], str] = str) -> list[str]:
    counts = [f"{lost:,} of the {given:,} levels of {words(name)}" for name, lost, given in units]
    return [f"Missing values drop every row of {', and of '.join(counts)}."] if counts else []


def nesting_note(names: Sequence[str]) -> str:
    return (
        f"{listing(names)} are nested, so each mean is over the combinations of them that occur. "
        "Its error describes those levels, and not others like them."
    )


def estimate_notes(estimate: Estimate) -> list[str]:
    notes = aliasing_notes(estimate) + correlation_notes(estimate.recipe.correlation)
    if not (estimate.df_scale or estimate.is_constant):
        notes.append(
            f"The fit is perfect only because it has as many coefficients as rows: {NO_DF}, so "
            "there are no intervals or tests. Use fewer terms, or more rows."
        )
    elif not estimate.ssr and not estimate.is_scale_known:
        cause = f"The fit of {estimate.recipe.response!r} is perfect"
        if estimate.is_constant:
            cause = f"The response {estimate.recipe.response!r} is constant"
        notes.append(f"{cause}: the residuals are rounding error, so there are no tests.")
    return notes


def _alias_cause(alias: Alias, estimate: Estimate) -> str:
    if names := estimate.groups_behind(estimate.names.index(alias.column)):
        groups = f"the absorbed effects of {listing(names)}"
        if not alias.others:
            return f"{alias.column!r} is explained by {groups}"
        return f"{alias.column!r} is a combination of {listing(alias.others)} and {groups}"
    if not alias.others:
        return f"{alias.column!r} is zero in every row"
    verb = "duplicates" if len(alias.others) == 1 else "is a combination of"
    return f"{alias.column!r} {verb} {listing(alias.others)}"
