"""Rivals for errors along time: AR(1), and a series that wanders."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.diagnostics.causes import records
from probreg.diagnostics.causes.criterion import Case, Rival, peak, restricted_gains, spanning
from probreg.diagnostics.causes.dependence import clustering, error_gap
from probreg.diagnostics.causes.layout import MOSTLY
from probreg.diagnostics.causes.model import FEWEST_LEVELS, Model
from probreg.diagnostics.causes.records import Fix
from probreg.diagnostics.design_effects import Order
from probreg.formula.editing import with_factor, with_response, without_factor
from probreg.numerics.arrays import Array

CORRELATIONS = np.tanh(np.linspace(0.1, 3, 24))
STRONG = 0.4  # a correlation that is worth mentioning even if the order is a guess
WANDERING = 0.9  # and one that can hardly be told from a random walk's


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
        z, gain = peak(np.arctanh(CORRELATIONS), gains)
        return cls(order, float(np.tanh(z)), gain)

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
    both_ways = fits[:, earlier] * probes[:, later] + fits[:, later] * probes[:, earlier]
    return float(both_ways.mean(axis=0).sum() / 2)


def serial(case: Case) -> Rival | None:
    """Try AR(1) errors along the likeliest order. They are free where the fit allows for them."""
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
    fix = _serial_fix(case, order, found.rho, bool(lagged))
    has_clusters = bool(fix and fix.get("cluster"))
    cause = records.SerialErrors(
        variable=order.unit or order.column,
        correlation=found.rho,
        within=order.unit,
        lagged=lagged,
        is_guess=is_guess,
        gap=error_gap(case, units) if units is not None and has_clusters else None,
        fix=fix,
    )
    if order.unit and units is not None:
        mended = replace(mended, clusters=case.clusters | {order.unit: units})
    return Rival(score, cause, mended)


def _units(case: Case, order: Order) -> Array | None:
    """Give the codes of a panel's units, if they are enough to cluster by."""
    if not order.unit:
        return None
    sample = case.model.sample
    panel = sample.recipe.timing and sample.recipe.timing.panel
    codes = sample.codes(panel) if panel else case.layout.codes[order.unit]
    return codes if codes.max() >= FEWEST_LEVELS - 1 else None


def _serial_fix(case: Case, order: Order, rho: float, is_lagged: bool) -> Fix | None:
    """Keep the estimates and mend their errors where a sandwich can, or else model the errors."""
    units = _units(case, order)
    timing = {"time": order.time} if order.time else {}
    has_time = bool(order.time or case.model.sample.recipe.timing)
    if order.unit and units is not None and not (case.is_mixed or is_lagged):
        return clustering(case, order.unit, units)
    needs_model = is_lagged or rho >= WANDERING or order.unit or case.is_mixed
    if needs_model and has_time and _can_correlate(case, order):
        timing |= {"panel": order.unit} if order.time and order.unit else {}
        return case.fix(correlation="ar1", cov_type=None, cluster=None, lags=None, **timing)
    if is_lagged:
        return None
    if case.is_mixed:
        return case.fix(cov_type="robust") if order.unit and case.has_robust_errors else None
    is_in_order = has_time or (order.later == order.earlier + 1).all()
    return case.fix(cov_type="HAC", cluster=None, **timing) if is_in_order else None


def _can_correlate(case: Case, order: Order) -> bool:
    """Tell whether `correlation=` would be taken. It holds the rows in memory."""
    sample = case.model.sample
    recipe = sample.recipe
    if recipe.absorbed or recipe.correlation or case.spec.resistant or case.has(records.Between):
        return False
    random = case.model.within.members if recipe.random else []
    return sample.rate == 1 and all(order.share(members.codes) == 1 for members in random)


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


def levels(case: Case) -> Rival | None:
    """Offer differences for one series whose errors all but wander (Granger and Newbold 1974)."""
    model = case.model.unfiltered
    recipe = model.sample.recipe
    if "serial" not in case.model.filters or case.has(records.Levels) or recipe.lagging:
        return None
    order = case.layout.orders[0]
    is_in_time = case.covariance.autocorrelation or not order.is_guess
    is_series = is_in_time and not (order.unit or recipe.groupings)
    rho = order.correlation(model.e)  # which understates the errors'
    if (
        not is_series
        or rho < WANDERING**2
        or all(predictor.name == order.column for predictor in model.numeric)
    ):
        return None
    if (found := Autoregression.fitted(model, order)).rho < WANDERING:
        return None
    cause = records.Levels(variable=order.column, correlation=rho, fix=_differences(case, order))
    return Rival(found.gain, cause, case)


def _differences(case: Case, order: Order) -> Fix | None:
    """Take the change in the response and in each number. A trend's is in the intercept."""
    model = case.model
    predictors = [
        predictor
        for predictor in model.predictors.values()
        if predictor.name not in case.layout.seasons
    ]
    has_time = order.time or model.sample.recipe.timing
    are_plain = all(predictor.is_alone and predictor.is_numeric for predictor in predictors)
    is_refused = model.sample.recipe.scope.states or case.spec.variance == "mean"
    if is_refused or not (has_time and are_plain):
        return None
    formula = with_response(case.formula, f"diff({case.formula.partition('~')[0].strip()})")
    for predictor in predictors:
        if predictor.name == order.column:
            formula = without_factor(formula, predictor.terms[0])
        else:
            formula = with_factor(formula, predictor.terms[0], f"diff({predictor.text})")
    return case.fix(formula=formula, **({"time": order.time} if order.time else {}))
