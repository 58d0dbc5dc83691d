"""Rivals for independent errors: a random effect of a grouping, a slope or a study."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.data.columns import LABELLED
from probreg.diagnostics.causes import records
from probreg.diagnostics.causes.criterion import Case, Rival, peak, restricted_gains, spanning
from probreg.diagnostics.causes.layout import is_nested
from probreg.diagnostics.causes.mean import MOST_VARIABLES
from probreg.diagnostics.causes.model import FEWEST_LEVELS, Model, level_means
from probreg.diagnostics.causes.records import ErrorGap, Fix
from probreg.diagnostics.design_effects import clustered
from probreg.formula.editing import (
    with_random_slope,
    with_term,
)
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array
from probreg.numerics.groups.sums import LevelSums

RATIOS = np.geomspace(0.2, 2000, 21)  # of an effect's variance to that of its level's estimate


class Effect(NamedTuple):
    """A random effect: each level's own multiple of one column."""

    codes: Array
    column: Array  # whitened
    sizes: Array  # each level's sum of its squares, less what the fit's own groups explain
    ratio: float = 0.0  # of its variance to σ²
    gain: float = 0.0

    @classmethod
    def of(cls, model: Model, codes: Array, column: Array) -> "Effect":
        """Fit it as if the mean were known, which is enough to choose among effects."""
        column = left = model.filtered(model.within.whiten(column[None]))[0]
        if not model.filters and all(
            is_nested(inner.codes, codes) for inner in model.within.members
        ):
            left = model.within.without_groups(column[None])[0, : model.n]
        sizes = np.maximum(np.bincount(codes, column * left), 0)
        effect = cls(codes, column, sizes)
        return effect._best(model, model.e[None] / np.sqrt(model.rss))

    def fitted(self, model: Model, is_known: bool = False) -> "Effect":
        return self._best(model, spanning(model), is_known)

    def _best(self, model: Model, rows: Array, is_known: bool = False) -> "Effect":
        if self.sizes.sum() <= 1e-9 * (self.column @ self.column):
            return self
        ratios = RATIOS / self.sizes.mean()
        sums = LevelSums.of(self.codes, rows * self.column, len(self.sizes)).total()
        shrunk = ratios[:, None] / (1 + ratios[:, None] * self.sizes)
        grams = np.eye(len(rows)) - (sums * shrunk[:, None]) @ sums.T
        log_dets = -np.log1p(ratios[:, None] * self.sizes).sum(axis=1)
        log_ratio, gain = peak(np.log(ratios), restricted_gains(model, grams, log_dets, is_known))
        return self._replace(ratio=float(np.exp(log_ratio)), gain=gain)

    def whiten(self, columns: Array) -> Array:
        """Take off a share of each level's own fit (Fuller and Battese 1973)."""
        squares = np.bincount(self.codes, np.square(self.column)) + 1e-300
        shares = (1 - (1 + self.ratio * self.sizes) ** -0.5) / squares
        sums = LevelSums.of(self.codes, columns * self.column, len(squares)).total()
        return columns - (sums * shares)[:, self.codes] * self.column


def _best_effect(model: Model, effects: dict[str, Effect]) -> tuple[str, Effect]:
    """Fit the most promising in full, unless it has no promise at all."""
    name = max(effects, key=lambda name: effects[name].gain)
    return name, effects[name].fitted(model) if effects[name].gain > -1 else effects[name]


def shared(case: Case) -> Rival | None:
    """Give a grouping's levels a random effect. It is free where the fit's errors allow for it."""
    model = case.model
    recipe = model.sample.recipe
    is_hac = case.covariance.autocorrelation or _allows_series(case)
    groupings = case.clusters | ({} if is_hac else _undeclared_groupings(case))
    effects = {
        name: Effect.of(model, codes, np.ones(model.n))
        for name, codes in groupings.items()
        if name not in (*model.filters, *recipe.predictors, *case.layout.seasons)
    }
    if not effects:
        return None
    name, effect = _best_effect(model, effects)
    mended = case.mended(model.filtering(name, effect.whiten))
    if _is_clustered(case, effect.codes):
        return Rival(effect.gain, None, mended)
    # A variance can only be positive, so each counts as half a candidate.
    if (score := case.score(effect.gain, 1, len(effects) / 2)) <= case.bar:
        return None
    fix = clustering(case, name, effect.codes)
    if case.is_mixed:
        fix = case.fix(formula=with_term(case.formula, f"(1 | {quoted(name)})"))
        if not case.covariance.is_model_based:  # robust errors need clusters that hold every level
            fix = case.fix(formula=fix["formula"], cov_type="classical", cluster=None)
    holds_units = all(order.share(effect.codes) == 1 for order in case.layout.orders)
    if recipe.correlation and not holds_units:
        fix = None
    alone = Effect.of(model.unfiltered, effect.codes, np.ones(model.n)).fitted(model.unfiltered)
    ratio = alone.ratio * np.mean(np.square(alone.column))
    cause = records.SharedErrors(
        variable=name,
        levels=len(effect.sizes),
        correlation=float(ratio / (1 + ratio)),
        gap=error_gap(case, effect.codes),
        fix=fix,
    )
    return Rival(score, cause, replace(mended, clusters=case.clusters | {name: effect.codes}))


def _undeclared_groupings(case: Case) -> dict[str, Array]:
    """Give those that might be clusters. A survey may have forgotten its units, but no more."""
    sample = case.model.sample
    groupings = case.layout.groupings
    if not (survey := sample.recipe.survey):
        return groupings
    if case.clusters or not survey.strata:
        return {}
    strata = survey.strata.codes(sample.chunk, sample.recipe.scope)
    return {name: codes for name, codes in groupings.items() if not is_nested(strata, codes)}


def _is_clustered(case: Case, codes: Array) -> bool:
    return any(is_nested(codes, clusters) for clusters in case.clusters.values())


def _allows_series(case: Case) -> bool:
    """Tell whether the fix so far is for one series, which clusters would cut up."""
    return any(
        isinstance(cause, records.SerialErrors) and not cause.within for cause in case.causes
    )


def clustering(case: Case, name: str, codes: Array) -> Fix | None:
    """Cluster by a column, and by any earlier one that crosses it."""
    crossed = [other for other, inner in case.clusters.items() if not is_nested(inner, codes)]
    can_name = all(other in case.layout.columns for other in (*crossed, name))
    is_two_way_refused = crossed and (case.spec.correlation or case.is_mixed)
    if not can_name or len(crossed) > 1 or is_two_way_refused:
        return None
    return case.clustering(*crossed, name)


def error_gap(case: Case, codes: Array) -> ErrorGap | None:
    """Find the slope whose classical standard error falls furthest short of a clustered one."""
    model = case.model.unfiltered
    if case.changes or case.is_mixed or case.spec.is_survey or model.sample.thinning < 1:
        return None
    slopes = {
        predictor.factor for predictor in model.predictors.values() if not predictor.is_grouping
    }
    columns = [j for j in model.directions if model.terms[j] in slopes][:MOST_VARIABLES]
    directions = {model.names[j]: model.directions[j][None] for j in columns}
    ratios = {
        name: clustered(d, model.std_residuals, codes, d).ratio for name, d in directions.items()
    }
    worst = max(ratios, key=ratios.__getitem__, default=None)
    return ErrorGap(worst, ratios[worst] ** 0.5) if worst else None


def slopes(case: Case) -> Rival | None:
    """Give a slope a random effect by one of the formula's groupings."""
    model = case.model
    recipe = model.sample.recipe
    groupings = {
        name: codes for name, codes in case.layout.groupings.items() if name in recipe.predictors
    }
    groupings |= {
        grouping.name: members.codes
        for grouping, members in zip(recipe.groupings, model.within.members, strict=False)
    }
    fitted = {grouping.name: grouping for grouping in recipe.groupings}
    pairs = {
        f"{predictor.name} | {by}": (predictor, by, codes, centred)
        for by, codes in groupings.items()
        for predictor in model.numeric[:MOST_VARIABLES]
        if predictor.factor and not (by in fitted and predictor.name in fitted[by].variables)
        if np.var(centred := predictor.values - level_means(codes, predictor.values))
        > 1e-9 * np.var(predictor.values)
    }
    effects = {
        key: Effect.of(model, *pair[2:]) for key, pair in pairs.items() if key not in model.filters
    }
    if not effects:
        return None
    key, effect = _best_effect(model, effects)
    predictor, by, codes, _ = pairs[key]
    mended = case.mended(model.filtering(key, effect.whiten))
    if (score := case.score(effect.gain, 1, len(effects) / 2) - case.trivial) <= case.bar:
        return None
    if case.covariance.autocorrelation or _is_clustered(case, codes):
        return Rival(score, None, mended)
    columns = fitted[by].levels.columns if by in fitted else (by,)
    if case.is_mixed:
        fix: Fix | None = case.fix(formula=with_random_slope(case.formula, columns, predictor.text))
    elif codes.max() >= FEWEST_LEVELS - 1:
        fix = clustering(case, by, codes)
        mended = replace(mended, clusters=case.clusters | {by: codes})
    else:
        levels = ":".join(f"C({quoted(name)})" for name in columns)
        fix = case.fix(formula=with_term(case.formula, f"{predictor.text}:{levels}"))
    sd = float(np.sqrt(effect.ratio * mended.model.variance))
    return Rival(score, records.Slopes(variable=predictor.name, by=by, sd=sd, fix=fix), mended)


def studies(case: Case) -> Rival | None:
    """Give each row with a known variance a random effect."""
    model = case.model
    recipe = model.sample.recipe
    if not model.sample.estimate.is_scale_known or recipe.random or model.variance <= 1:
        return None
    if "studies" in model.filters:
        return None
    effect = Effect.of(model, np.arange(model.n), np.ones(model.n)).fitted(model, is_known=True)
    if (score := case.score(effect.gain, 1, 1 / 2) - case.trivial) <= case.bar:
        return None
    layout = case.layout
    distinct = [name for name, codes in layout.codes.items() if codes.max() == model.n - 1]
    labels = [name for name in distinct if layout.columns[name].kind in LABELLED]
    name = None if recipe.absorbed or case.spec.resistant else next(iter(labels + distinct), None)
    fix = case.fix(weight_type="relative")
    if name:
        kind = case.spec.cov_type if case.spec.cov_type in ("classical", "robust") else None
        fix = case.fix(
            formula=with_term(case.formula, f"(1 | {quoted(name)})"), cov_type=kind, lags=None
        )
    cause = records.Studies(variable=name, ratio=model.variance**0.5, fix=fix)
    return Rival(score, cause, case.mended(model.filtering("studies", effect.whiten)))
