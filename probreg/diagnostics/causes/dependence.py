"""Rivals for independent errors: a random effect of a grouping, a slope or a study, and AR(1)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.data.columns import LABELLED
from probreg.diagnostics.causes import records
from probreg.diagnostics.causes.criterion import Case, Rival, restricted_gains, spanning
from probreg.diagnostics.causes.layout import FEWEST_LEVELS, MOSTLY, Order, is_nested
from probreg.diagnostics.causes.mean import MOST_VARIABLES
from probreg.diagnostics.causes.model import Model, level_means
from probreg.diagnostics.causes.records import ErrorGap, Fix
from probreg.diagnostics.design_effects import clustered
from probreg.formula.editing import (
    with_factor,
    with_random_slope,
    with_response,
    with_term,
    without_factor,
)
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array
from probreg.numerics.groups.sums import LevelSums

RATIOS = np.geomspace(0.2, 2000, 21)  # of an effect's variance to that of its level's estimate
CORRELATIONS = np.tanh(np.linspace(0.1, 3, 24))
STRONG = 0.4  # a correlation that is worth mentioning even if the order is a guess
WANDERING = 0.9  # and one that can hardly be told from a random walk's


class Effect(NamedTuple):
    """A random effect: each level's own multiple of one column."""

    codes: Array
    column: Array  # whitened
    sizes: Array  # each level's sum of its squares, less what the fit's own groups explain
    ratio: float = 0.0  # of its variance to σ²
    gain: float = 0.0

    @classmethod
    def of(cls, model: Model, codes: Array, column: Array) -> "Effect":
        """Take the ratio by moments, and the gain as if the mean were known."""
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
        gains = restricted_gains(model, grams, log_dets, is_known)
        return self._replace(ratio=float(ratios[gains.argmax()]), gain=float(gains.max()))

    def whiten(self, columns: Array) -> Array:
        """Take off a share of each level's own fit (Fuller and Battese 1973)."""
        squares = np.bincount(self.codes, np.square(self.column)) + 1e-300
        shares = (1 - (1 + self.ratio * self.sizes) ** -0.5) / squares
        sums = LevelSums.of(self.codes, columns * self.column, len(squares)).total()
        return columns - (sums * shares)[:, self.codes] * self.column


def _best_effect(model: Model, effects: dict[str, Effect]) -> tuple[str, Effect]:
    name = max(effects, key=lambda name: effects[name].gain)
    return name, effects[name].fitted(model) if effects[name].gain > -1 else effects[name]


def shared(case: Case) -> Rival | None:
    """Give a grouping's levels a random effect. It is free where the fit's errors allow for it."""
    model = case.model
    recipe = model.sample.recipe
    is_hac = case.covariance.autocorrelation or _allows_series(case)
    groupings = case.clusters | ({} if is_hac else case.layout.groupings)
    effects = {
        name: Effect.of(model, codes, np.ones(model.n))
        for name, codes in groupings.items()
        if name not in model.filters and name not in recipe.predictors
    }
    if not effects:
        return None
    name, effect = _best_effect(model, effects)
    mended = case.mended(model.filtering(name, effect.whiten))
    if any(is_nested(effect.codes, codes) for codes in case.clusters.values()):
        return Rival(effect.gain, None, mended)
    if (score := case.score(effect.gain, 1, len(effects) / 2)) <= case.bar:
        return None
    fix = _clustering(case, name, effect.codes)
    if case.is_mixed:
        fix = case.fix(formula=with_term(case.formula, f"(1 | {quoted(name)})"))
        if not case.covariance.is_model_based:  # robust errors need clusters that hold every level
            fix = case.fix(formula=fix["formula"], cov_type="classical", cluster=None)
    if recipe.correlation and not all(
        order.share(effect.codes) == 1 for order in case.layout.orders
    ):
        fix = None  # as a level must hold whole units
    ratio = effect.ratio * np.mean(np.square(effect.column))
    cause = records.SharedErrors(
        variable=name,
        levels=len(effect.sizes),
        correlation=float(ratio / (1 + ratio)),
        gap=_gap(case, effect.codes),
        fix=fix,
    )
    return Rival(score, cause, replace(mended, clusters=case.clusters | {name: effect.codes}))


def _allows_series(case: Case) -> bool:
    """Tell whether the fix so far is for one series, which clusters would cut up."""
    return any(isinstance(c, records.SerialErrors) and not c.within for c in case.causes)


def _clustering(case: Case, name: str, codes: Array) -> Fix | None:
    """Cluster by a column, and by any earlier one that crosses it."""
    crossed = [other for other, inner in case.clusters.items() if not is_nested(inner, codes)]
    can_name = all(other in case.layout.columns for other in (*crossed, name))
    is_two_way_refused = crossed and (case.spec.correlation or case.is_mixed)
    return (
        case.clustering(*crossed, name)
        if can_name and len(crossed) < 2 and not is_two_way_refused
        else None
    )


def _gap(case: Case, codes: Array) -> ErrorGap | None:
    """Find the slope whose classical standard error falls furthest short of a clustered one."""
    model = case.model.unfiltered
    if case.changes or case.is_mixed or model.sample.thinning < 1:
        return None
    slopes = {
        p.factor
        for p in model.predictors.values()
        if p.is_numeric or p.values.max() < FEWEST_LEVELS - 1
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
        g.name: m.codes for g, m in zip(recipe.groupings, model.within.members, strict=False)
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
    if case.covariance.autocorrelation or any(
        is_nested(codes, outer) for outer in case.clusters.values()
    ):
        return Rival(score, None, mended)
    columns = fitted[by].levels.columns if by in fitted else (by,)
    if case.is_mixed:
        fix: Fix | None = case.fix(formula=with_random_slope(case.formula, columns, predictor.text))
    elif codes.max() >= FEWEST_LEVELS - 1:
        fix = _clustering(case, by, codes)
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


class Autoregression(NamedTuple):
    """AR(1) errors along an order."""

    order: Order
    rho: float
    gain: float

    @classmethod
    def fitted(cls, model: Model, order: Order) -> "Autoregression":
        rows = spanning(model)
        earlier, later = rows[:, order.earlier], rows[:, order.later]
        firsts = np.delete(rows, order.later, axis=1)
        cross = earlier @ later.T
        rho = CORRELATIONS[:, None, None]
        squares = earlier @ earlier.T - firsts @ firsts.T
        grams = np.eye(len(rows)) - rho * (cross + cross.T) + rho**2 * squares
        gains = restricted_gains(model, grams, firsts.shape[1] * np.log1p(-(CORRELATIONS**2)))
        # The groups' effects correlate the residuals, which REML undoes, to first order, by this.
        gains += CORRELATIONS * _shared_leverage(model, order)
        return cls(order, float(CORRELATIONS[gains.argmax()]), float(gains.max()))

    def whiten(self, columns: Array) -> Array:
        """Apply Prais and Winsten's transform."""
        earlier, later = self.order[:2]
        whitened = columns * np.sqrt(1 - self.rho**2)
        whitened[:, later] = columns[:, later] - self.rho * columns[:, earlier]
        return whitened


def _shared_leverage(model: Model, order: Order) -> float:
    """Sum the groups' hat matrix over the pairs, by Hutchinson's random probes."""
    if not model.within.members:
        return 0.0
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (8, model.n))
    fits = probes - model.within.without_groups(probes)[:, : model.n]
    earlier, later = order[:2]
    return float(
        np.sum(fits[:, earlier] * probes[:, later] + fits[:, later] * probes[:, earlier]) / 16
    )


def serial(case: Case) -> Rival | None:
    model = case.model
    orders = case.layout.orders
    if not orders or "serial" in model.filters:
        return None
    order = max(orders, key=lambda order: order.correlation(model.e) * len(order.later) ** 0.5)
    is_hac = bool(case.covariance.autocorrelation)
    is_guess = order.is_guess and not is_hac
    lagged = _lagged_response(model, order)
    if is_guess and not lagged and order.correlation(model.e) < STRONG:
        return None
    found = Autoregression.fitted(model, order)
    mended = case.mended(model.filtering("serial", found.whiten))
    is_clustered = any(order.share(codes) >= 0.5 for codes in case.clusters.values())
    if (is_hac or is_clustered) and not lagged:
        return Rival(found.gain, None, mended)
    score = case.score(found.gain, 1, len(orders) / 2) - case.trivial
    if score <= case.bar:
        return None
    units = _units(case, order)
    fix = _serial_fix(case, order, units, needs_model=bool(lagged) or found.rho >= WANDERING)
    is_by_units = units is not None and "correlation" not in (fix or {})
    cause = records.SerialErrors(
        variable=order.unit or order.column,
        correlation=found.rho,
        within=order.unit,
        lagged=lagged,
        is_guess=is_guess,
        gap=_gap(case, units) if units is not None and is_by_units else None,
        fix=fix if not lagged or "correlation" in (fix or {}) else None,
    )
    if order.unit and units is not None:
        mended = replace(mended, clusters=case.clusters | {order.unit: units})
    return Rival(score, cause, mended)


def _units(case: Case, order: Order) -> Array | None:
    """Give the codes of a panel's units, if they are enough to cluster by."""
    if not order.unit:
        return None
    timing = case.model.sample.recipe.timing
    codes = (
        case.model.sample.codes(timing.panel)
        if timing and timing.panel
        else case.layout.codes[order.unit]
    )
    return codes if codes.max() >= FEWEST_LEVELS - 1 else None


def _serial_fix(case: Case, order: Order, units: Array | None, needs_model: bool) -> Fix | None:
    """Keep the estimates and mend their errors where a sandwich can, or else model the errors."""
    model = case.model
    recipe = model.sample.recipe
    timing = {"time": order.time} if order.time else {}
    has_time = bool(order.time or recipe.timing)
    holds_units = all(order.share(members.codes) == 1 for members in model.within.members)
    is_refused = (
        recipe.absorbed or recipe.correlation or case.spec.resistant or case.has(records.Between)
    )
    can_model = (
        has_time
        and not is_refused
        and model.sample.rate == 1
        and (holds_units or not recipe.random)
    )
    is_lagged = bool(_lagged_response(model, order))
    if order.unit and units is not None and not (case.is_mixed or is_lagged):
        return _clustering(case, order.unit, units)
    if can_model and (needs_model or order.unit or case.is_mixed):
        panel = {"panel": order.unit} if order.time and order.unit else {}
        return case.fix(
            correlation="ar1", cov_type=None, cluster=None, lags=None, **timing, **panel
        )
    if case.is_mixed:
        return case.fix(cov_type="robust") if order.unit and case.has_robust_errors else None
    return case.fix(cov_type="HAC", cluster=None, **timing)


def _lagged_response(model: Model, order: Order) -> str | None:
    """Name a predictor that is the previous row's response, however it was made."""
    columns = model.sample.chunk.columns
    for name in model.sample.recipe.responses[0].columns:
        y = columns[name].values
        if np.mean(y[order.later] == y[order.earlier]) < MOSTLY:
            for predictor in model.numeric:
                later = columns[predictor.name].values[order.later]
                if np.mean(later == y[order.earlier]) > MOSTLY:
                    return predictor.name
    return None


def levels(case: Case) -> records.Levels | None:
    """Offer differences for one series whose errors all but wander (Granger and Newbold 1974)."""
    model = case.model.unfiltered
    recipe = model.sample.recipe
    if "serial" not in case.model.filters or recipe.lagging or recipe.groupings:
        return None
    order = case.layout.orders[0]
    series = [p for p in model.numeric if p.name != order.column]
    rho = order.correlation(model.e)  # which understates the errors'
    is_wandering = rho > WANDERING**2 and Autoregression.fitted(model, order).rho >= WANDERING
    if order.unit or not (series and is_wandering):
        return None
    fix = None
    others = (p for p in model.predictors.values() if p.name not in case.layout.seasons)
    if (order.time or recipe.timing) and all(p.is_alone and p.is_numeric for p in others):
        response = case.formula.partition("~")[0].strip()
        formula = with_response(case.formula, f"diff({response})")
        for p in model.numeric:
            is_trend = p.name == order.column
            formula = (
                without_factor(formula, p.terms[0])
                if is_trend
                else with_factor(formula, p.terms[0], f"diff({p.text})")
            )
        fix = case.fix(formula=formula, **({"time": order.time} if order.time else {}))
    elif order.is_guess and not case.covariance.autocorrelation:
        return None
    return records.Levels(variable=order.column, correlation=rho, fix=fix)
