"""Rivals for the errors' size and shape: a variance that changes, other units, and long tails."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.design.mask import WEIGHT
from probreg.diagnostics.causes import records
from probreg.diagnostics.causes.criterion import Case, Rival, gain
from probreg.diagnostics.causes.model import Model, dummies, level_means, standardised
from probreg.diagnostics.causes.sample import codes_of
from probreg.diagnostics.variance.candidates import (
    FEWEST_ROWS,
    FITTED,
    MOST_LEVELS,
    STRONG_FIT,
    WEIGHTS,
)
from probreg.diagnostics.variance.profile import SdProfile
from probreg.diagnostics.variance.verdict import REASSURING, TRIVIAL_RATIO
from probreg.estimators.variance.sizes import CLIP, FEWEST_DF, clipped_sizes
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import chi2_score

WRONG_UNITS = 2.0  # a ratio of variances
SLIGHT = 0.5, 4.0  # a skewness and a kurtosis


class Driver(NamedTuple):
    """Something that the variance may follow."""

    name: str
    values: Array
    is_numeric: bool

    def basis(self) -> Array:
        """Give orthonormal columns for its levels, or for a parabola that no one row decides."""
        if not self.is_numeric:
            return np.linalg.qr(standardised(dummies(self.values)).T)[0].T
        line = standardised(standardised(self.values).clip(-CLIP, CLIP))
        bend = line * line - 1 - np.mean(line**3) * line
        return np.array([line, standardised(bend)][: 1 + (bend.std() > 1e-6)]) / np.sqrt(len(line))

    def strength(self, sizes: Array) -> float:
        """Give the normal score of Glejser's test."""
        if self.is_numeric:
            basis = self.basis()
            return round(chi2_score(np.square(basis @ sizes).sum(), len(basis)), 9)
        df = len(np.unique(self.values)) - 1
        return round(chi2_score(np.square(level_means(self.values, sizes)).sum(), df), 9)

    def forms(self, sizes: Array) -> Iterator[Array]:
        yield self.basis()
        if self.is_numeric:
            yield self.values[None]
        if self.is_numeric and self.values.min() > 0:
            yield np.log(self.values)[None]
        if not self.is_numeric:  # the two levels that stand out most, against the rest
            means = level_means(self.values, sizes)
            yield np.array([means == means.max(), means == means.min()]) * 1.0


def drivers(model: Model) -> Iterator[Driver]:
    """Yield those that the verdict tests. Rare levels join the commonest."""
    sample = model.sample
    recipe = sample.recipe
    given = [
        Driver(predictor.name, predictor.values, predictor.is_numeric)
        for predictor in model.predictors.values()
    ]
    for grouping, members in zip(recipe.groupings, sample.batch.members, strict=True):
        given.append(Driver(grouping.name, codes_of(members.codes), False))
    slopes = len(model.basis) + model.within.rank
    is_strong = model.n * np.var(model.fitted) > STRONG_FIT * slopes**2 * np.var(
        model.y - model.fitted
    )
    given += [Driver(FITTED, model.fitted, True)] * bool(is_strong and len(given) > 1)
    if recipe.has_given_precisions:
        given.append(Driver(WEIGHTS, 1 / sample.chunk.columns[WEIGHT].values, True))
    for name, values, is_numeric in given:
        if not is_numeric and len(counts := np.bincount(values)) <= MOST_LEVELS:
            values = np.where(counts[values] < FEWEST_ROWS, counts.argmax(), values)
        elif not is_numeric:
            continue
        rarer = min((values < values.max()).sum(), (values > values.min()).sum())
        if rarer >= min(FEWEST_ROWS, model.n // 2):
            yield Driver(name, values, is_numeric)


def sizes_of(model: Model) -> Array:
    """Give the standardised sizes of the residuals, with Im's (2000) correction for skew."""
    residuals = model.std_residuals
    sizes = clipped_sizes(residuals)
    sizes = sizes - np.mean(np.sign(residuals) * (sizes < CLIP)) * residuals
    return standardised(np.where(model.has_residual, sizes, sizes[model.has_residual].mean()))


def variance(case: Case) -> Rival | None:
    """Let the log sd follow the strongest driver, or all the numbers together.

    While the mean is the user's own, the verdict has the last word on whether there is a change.
    """
    model, verdict = case.model, case.verdict
    is_own = not case.changes
    if "variance" in model.filters or model.df < FEWEST_DF or case.has(records.KnownScale):
        return None
    if (is_own and verdict.status != "changes") or not (candidates := list(drivers(model))):
        return None
    sizes = sizes_of(model)
    driver = max(candidates, key=lambda driver: driver.strength(sizes))
    numbers = [other.values for other in candidates if other.is_numeric and other.name != FITTED]
    forms = [*driver.forms(sizes), *([np.array(numbers)] if numbers[1:] else [])]
    fits = [(*_log_sds(model, form), len(form)) for form in forms]
    _, log_sds, slopes = max(fits, key=lambda fit: case.score(fit[0], fit[2]))
    weighted = model.filtering("variance", lambda columns: columns * np.exp(-log_sds))
    score = case.score(gain(model, weighted), slopes, len(candidates)) - case.trivial
    profile = verdict.profile if is_own else _profile(model.unfiltered, driver)
    is_modelled = model.sample.recipe.log_variance  # with errors that are robust to the rest
    least = REASSURING if is_modelled else 0 if is_own else TRIVIAL_RATIO
    if not profile or profile.ratio < least:
        return None
    cause = records.ChangingVariance(
        variable=verdict.scores.drivers[0] if is_own else driver.name,
        profile=None if is_own else profile,
        fix=_variance_fix(case),
    )
    return Rival(score, cause, case.mended(weighted))


def _log_sds(model: Model, columns: Array) -> tuple[float, Array]:
    """Fit log E|e| by Fisher scoring, and give its gain under the present mean too.

    The logs are centred as REML would, so that the weights leave the Jacobian as it is.
    """
    kept = model.has_residual
    z = np.vstack([np.ones(model.n), standardised(columns)])
    sizes = np.abs(model.std_residuals[kept])
    inverse = np.linalg.pinv(z[:, kept] @ z[:, kept].T, hermitian=True) @ z[:, kept]
    logs = np.zeros(model.n)
    for _ in range(6):
        step = inverse @ (sizes * np.exp(-logs[kept]) - 1) @ z
        logs += step / max(np.abs(step[kept]).max(), 1)
    logs = logs.clip(logs[kept].min(), logs[kept].max())
    logs -= np.average(logs, weights=model.one_minus_h)
    return -model.df * np.log(np.mean(sizes * np.exp(-logs[kept])) / sizes.mean()) * 2, logs


def _profile(model: Model, driver: Driver) -> SdProfile:
    bins = driver.values
    if driver.is_numeric:
        count = 2 if model.n < 30 else 3 if model.n < 100 else 5
        edges = np.unique(np.quantile(bins, np.arange(1, count) / count))
        edges = edges[edges < bins.max()]
        bins = np.searchsorted(edges if len(edges) else [bins.mean()], bins)
    sizes = np.bincount(bins, model.has_residual)
    filled = np.flatnonzero(sizes)
    sds = np.sqrt(np.bincount(bins, np.square(model.std_residuals))[filled] / sizes[filled])
    labels = range(len(sizes)) if driver.is_numeric else _levels(model, driver.name)
    return SdProfile([labels[code] for code in filled.tolist()], sds, driver.is_numeric)


def _levels(model: Model, name: str) -> Sequence[object]:
    recipe = model.sample.recipe
    if (predictor := model.predictors.get(name)) and predictor.factor:
        return recipe.design.factors[predictor.factor].levels or ()
    position = [grouping.name for grouping in recipe.groupings].index(name)
    present = pd.unique(model.sample.batch.members[position].codes)
    return recipe.groupings[position].levels.labels[present].tolist()


def _variance_fix(case: Case) -> records.Fix | None:
    estimate, spec = case.model.sample.estimate, case.spec
    if spec.is_survey:
        return None
    absorption = estimate.groups and estimate.groups.absorption
    is_refused = spec.resistant or spec.correlation == "unstructured" or estimate.is_scale_known
    if is_refused or spec.variance == "auto" or (absorption and not absorption.is_inverse_exact):
        return None
    kind = spec.with_estimated_variance().cov_type if case.has_robust_errors else "classical"
    return case.fix(variance="auto", cov_type=kind)


def known_scale(case: Case) -> records.KnownScale | None:
    """Find residuals too small for known weights, which no mending of the model would explain.

    Random effects take up any true difference between studies, so beside them too large counts too.
    """
    model = case.model
    recipe, ratio = model.sample.recipe, model.variance
    is_off = ratio < 1 / WRONG_UNITS or (recipe.random and ratio > WRONG_UNITS)
    freed = model.df * (ratio - 1 - np.log(ratio)) / 2
    if not (model.sample.estimate.is_scale_known and is_off and case.score(freed, 2) > case.bar):
        return None
    fix = _inverting(case) or case.fix(weight_type="relative")
    # Beside random effects, a free scale may be the same thing as the studies' variance.
    return records.KnownScale(ratio=ratio**0.5, fix=None if recipe.random else fix)


def _inverting(case: Case) -> records.Fix | None:
    """Take the weights for variances, if that is likelier than any scale of them as they are."""
    model = case.model
    weights = model.sample.recipe.weights
    if not (weights and isinstance(case.spec.weights, str)):
        return None
    given = np.square(model.within.root_weights)
    inverted = model.filtering("weights", lambda columns: columns / given)
    freed = -model.df / 2 * (np.log(model.variance) + 1)
    if -inverted.rss / 2 - np.log(given).mean() * model.df <= case.score(freed):
        return None
    text = quoted(weights.bare) if weights.bare else f"({case.spec.weights})"
    return case.fix(weights=f"1 / {text}")


def tails(case: Case) -> records.Tails | None:
    """Report the shape that the errors have had all along, if it is more than slight."""
    model = case.model
    errors = standardised((model.e / np.sqrt(1 - model.within.leverage))[model.has_residual])
    skewness, kurtosis = float(np.mean(errors**3)), float(np.mean(errors**4))
    is_heavy = kurtosis >= SLIGHT[1] and not case.spec.resistant
    if not (abs(skewness) >= SLIGHT[0] or is_heavy) or case.shape <= case.bar:
        return None
    # Under skewed errors a resistant fit would estimate something other than the mean.
    below, median, above = np.quantile(errors, [0.1, 0.5, 0.9])
    is_symmetric = abs(above + below - 2 * median) < (above - below) / 8
    fix = case.resisting() if is_heavy and is_symmetric else None
    name = model.sample.recipe.response
    return records.Tails(
        variable=name,
        skewness=skewness,
        kurtosis=kurtosis,
        is_filtered=bool(model.filters),
        fix=fix,
    )
