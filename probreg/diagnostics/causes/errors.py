"""From the dependence that is found to its cause, with the errors that would allow for it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.diagnostics.causes.allowance import FEWEST_CLUSTERS, Allowance
from probreg.diagnostics.causes.case import Case
from probreg.diagnostics.causes.dependence import (
    Grouping,
    Persistence,
    along,
    clusters_of,
    coarsest,
    grouping,
    is_nested,
    is_over_time,
    persistence,
)
from probreg.diagnostics.causes.heterogeneity import slopes
from probreg.diagnostics.causes.records import Cause, Fix, Grouped, Move, Omitted, Serial, Slopes
from probreg.diagnostics.causes.trial import COLLINEAR, Trial, dummies
from probreg.formula.editing import with_term
from probreg.formula.words import quoted

ACROSS = 0.05  # neighbours that share a level less often than this owe it no correlation
MOST_LAGGED = 6  # other predictors that a fix lags


class Dependent(NamedTuple):
    """A cause, and how the later checks are to allow for it."""

    cause: Grouped | Serial | Slopes
    case: Case
    allowance: Allowance
    besides: Cause | None = None  # a second one, which this does not account for


def dependent(case: Case) -> Dependent | None:
    """Choose among shared errors, persistent ones and slopes that vary, which mimic each other."""
    trial = case.trial
    grouped = None
    if not case.covariance.autocorrelation and len(clusters := clusters_of(case)) < 2:
        grouped = grouping(case, trial, case.levels.grouping, clusters)
    serial = persistence(case)
    if grouped and serial and serial.neighbours.share_a_level(grouped.codes).mean() < ACROSS:
        return _both(_grouped(case, grouped), _serial(case, serial), grouped.gain > serial.gain)
    if grouped and serial:
        grouped, serial = (
            (None, serial) if is_over_time(trial, serial, grouped) else (grouped, None)
        )
    # Slopes that differ make neighbours alike, and an order with no time to it is only a guess.
    other = grouped or (serial if serial and (serial.neighbours.by or serial.lagged) else None)
    if (varying := slopes(case)) and not (other and other.gain > varying.gain):
        return Dependent(varying.cause, case, case.allowance)
    if grouped:
        return _grouped(case, coarsest(case, grouped))
    return _serial(case, serial) if serial else None


def _both(grouped: Dependent, serial: Dependent, is_grouped_worse: bool) -> Dependent:
    """Join shared errors with persistence across them, as in a panel with shocks to each year."""
    first, second = (grouped, serial) if is_grouped_worse else (serial, grouped)
    besides = second.cause
    clusters = [(own.cause.fix or {}).get("cluster") for own in (first, second)]
    if all(isinstance(own, str) for own in clusters):
        besides = replace(besides, fix=(besides.fix or {}) | {"cluster": clusters})
    allowance = replace(grouped.allowance, neighbours=serial.allowance.neighbours)
    return Dependent(first.cause, grouped.case, allowance, besides)


def _grouped(case: Case, found: Grouping) -> Dependent:
    if found.levels < FEWEST_CLUSTERS:  # too few to cluster by, or to have a variance
        return _omitted(case, found)
    trial = case.trial
    recipe = trial.sample.recipe
    name = quoted(found.name)
    allowance = case.allowance.within(found.codes)
    gap = None if recipe.random else Allowance((found.codes,), None).gap(trial)
    declared = case.spec.cluster
    declared = declared[0] if isinstance(declared, list) else declared
    if recipe.random:
        fix = case.fix(formula=with_term(case.formula, f"(1 | {name})"))
        if not all(is_nested(found.codes, own) for own in clusters_of(case)):
            # Robust errors need clusters that hold every grouping.
            fix = case.fix(formula=fix["formula"], cov_type="classical", cluster=None)
    elif isinstance(declared, str) and not is_nested(clusters_of(case)[0], found.codes):
        fix = case.clustering([declared, found.name])
    else:
        fix = case.clustering(found.name)
    cause = Grouped(
        variable=found.name,
        levels=found.levels,
        correlation=found.correlation,
        p_value=found.p_value,
        gap=gap,
        fix=fix,
    )
    return Dependent(cause, case, allowance)


def _omitted(case: Case, found: Grouping) -> Dependent:
    trial = case.trial
    formula = with_term(case.formula, f"C({quoted(found.name)})")
    mended = case.mended(trial.adding(dummies(found.codes)), formula=formula)
    before, after = _slopes(trial), _slopes(mended.trial)
    shifts = {
        name: abs(after[name].estimate - own.estimate) / own.std_error
        for name, own in before.items()
        if name in after
    }
    move = None
    if shifts and "formula" not in case.changes:
        worst = max(shifts, key=lambda name: shifts[name])
        move = Move(worst, before[worst].estimate, after[worst].estimate)
    cause = Omitted(
        variable=found.name,
        levels=found.levels,
        correlation=found.correlation,
        p_value=found.p_value,
        share=1 - mended.trial.rss / trial.rss,
        shift=max(shifts.values(), default=0.0),
        move=move,
        confounded=next((name for name in before if name not in after), None),
        fix=mended.changes,
    )
    return Dependent(cause, mended, mended.allowance)


class _Slope(NamedTuple):
    estimate: float
    std_error: float


def _slopes(trial: Trial) -> dict[str, _Slope]:
    """Give those that the trial can estimate: their directions are free of every other column."""
    columns = trial.sweep.left(trial.x)
    lengths = trial.sweep.lengths(trial.x)
    y = trial.sweep.left(trial.y[None])[0]
    found = {}
    for name, direction in trial.directions.items():
        along = columns @ direction
        own = trial.names.index(name)
        if np.abs(np.delete(along / lengths, own)).max(initial=0) < COLLINEAR:
            error = np.sqrt(trial.variance) / abs(along[own])
            found[name] = _Slope(float(y @ direction / along[own]), float(error))
    return found


def _serial(case: Case, found: Persistence) -> Dependent:
    allowance = along(case, found)
    units = _units(case, found)
    # Random effects have taken up part of the persistence, which their residuals do not show.
    is_sized = not (found.lagged or case.trial.sample.recipe.random)
    cause = Serial(
        variable=found.neighbours.by,
        correlation=found.correlation,
        p_value=found.p_value,
        within=units,
        lagged=found.lagged,
        gap=allowance.gap(case.trial) if is_sized else None,
        fix=_more_lags(case, found) if found.lagged else _serial_errors(case, found, units),
    )
    return Dependent(cause, case, allowance)


def _units(case: Case, found: Persistence) -> str | None:
    """Name a column with levels enough to cluster by, that holds the neighbours together."""
    sample = case.trial.sample
    recipe = sample.recipe
    if recipe.timing and (panel := recipe.timing.panel):
        return panel.bare if sample.codes(panel).max() + 1 >= FEWEST_CLUSTERS else None
    for own, members in zip(recipe.groupings, case.trial.sweep.members, strict=False):
        is_held = found.neighbours.share_a_level(members.codes).mean() >= 0.5
        if is_held and members.levels >= FEWEST_CLUSTERS and len(own.levels.columns) == 1:
            return own.levels.columns[0]
    return None


def _serial_errors(case: Case, found: Persistence, units: str | None) -> Fix | None:
    if case.trial.sample.recipe.random:
        helps = units and case.has_robust_errors and not case.covariance.clusterings
        return case.fix(cov_type="robust") if helps else None
    if units and units in case.trial.sample.recipe.kinds and not units.startswith("("):
        declared = case.spec.cluster
        return case.clustering([declared, units] if isinstance(declared, str) else units)
    time = {"time": found.neighbours.by} if case.spec.time is None else {}
    return case.fix(cov_type="HAC", cluster=None, **time)


def _more_lags(case: Case, found: Persistence) -> Fix | None:
    """Errors that are AR(1) go, once the mean holds one more lag of each variable."""
    if case.spec.time is None and not found.neighbours.by:
        return None
    recipe = case.trial.sample.recipe
    lags = {own.name: own for own in recipe.lagging.lags} if recipe.lagging else {}
    outcome = recipe.responses[0]
    inner = outcome.span.text
    steps = [own.steps for own in lags.values() if own.operand == outcome.root]
    formula = with_term(case.formula, f"lag({inner}, {max(steps, default=1) + 1})")
    others = [
        own
        for own in case.trial.predictors.values()
        if own.name not in (*lags, found.lagged, found.neighbours.by)
        if own.text == quoted(own.name) and f"lag({own.text})" not in lags
    ]
    for predictor in others[:MOST_LAGGED]:
        formula = with_term(formula, f"lag({predictor.text})")
    time = {"time": found.neighbours.by} if case.spec.time is None else {}
    return case.fix(formula=formula, **time)
