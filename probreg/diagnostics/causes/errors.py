"""From the dependence that is found to its cause, with the errors that would allow for it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.diagnostics.causes.allowance import FEWEST_CLUSTERS, Allowance
from probreg.diagnostics.causes.case import Case
from probreg.diagnostics.causes.dependence import (
    GroupingColumn,
    Persistence,
    best_grouping,
    clusters_of,
    coarsest,
    is_nested,
    is_over_time,
    persistence,
)
from probreg.diagnostics.causes.heterogeneity import slopes
from probreg.diagnostics.causes.records import (
    Cause,
    Fix,
    Move,
    Omitted,
    SerialErrors,
    SharedErrors,
    Slopes,
)
from probreg.diagnostics.causes.trial import COLLINEAR, Trial, dummies
from probreg.formula.editing import with_term
from probreg.formula.words import quoted

ACROSS = 0.05  # neighbours that share a level less often than this owe it no correlation
MOST_LAGGED = 6  # other predictors that a fix lags


class Dependent(NamedTuple):
    """A cause, and how the later checks are to allow for it."""

    cause: SharedErrors | SerialErrors | Slopes
    case: Case
    allowance: Allowance
    besides: Cause | None = None  # a second one, which this does not account for


def dependent(case: Case) -> Dependent | None:
    """Choose among shared errors, persistent ones and slopes that vary, which mimic each other."""
    trial = case.trial
    grouped = None
    if not case.covariance.autocorrelation and len(clusters := clusters_of(case)) < 2:
        grouped = best_grouping(case, trial, case.alphas.grouping, clusters)
    serial = persistence(case)
    if grouped and serial and serial.neighbours.share_a_level(grouped.codes).mean() < ACROSS:
        return _both(_grouped(case, grouped), _serial(case, serial), grouped.gain > serial.gain)
    if grouped and serial:
        if is_over_time(trial, serial, grouped):
            grouped = None
        else:
            serial = None
    # Slopes that differ make neighbours alike, and an order with no time to it is only a guess.
    is_in_time = serial and (serial.neighbours.by or serial.lagged)
    rival = grouped or (serial if is_in_time else None)
    if varying := slopes(case):
        is_beaten = rival and rival.gain > varying.gain
        if not is_beaten:
            return Dependent(varying.cause, case, case.allowance)
    if grouped:
        return _grouped(case, coarsest(case, grouped))
    return _serial(case, serial) if serial else None


def _both(grouped: Dependent, serial: Dependent, is_grouped_worse: bool) -> Dependent:
    """Join shared errors with persistence across them, as in a panel with shocks to each year."""
    first, second = (grouped, serial) if is_grouped_worse else (serial, grouped)
    besides = second.cause
    clusters = [(cause.fix or {}).get("cluster") for cause in (first.cause, second.cause)]
    if all(isinstance(cluster, str) for cluster in clusters):
        besides = replace(besides, fix=(besides.fix or {}) | {"cluster": clusters})
    allowance = replace(grouped.allowance, neighbours=serial.allowance.neighbours)
    return Dependent(first.cause, grouped.case, allowance, besides)


def _grouped(case: Case, column: GroupingColumn) -> Dependent:
    if column.levels < FEWEST_CLUSTERS:  # too few to cluster by, or to have a variance
        return _omitted(case, column)
    trial = case.trial
    recipe = trial.sample.recipe
    name = quoted(column.name)
    allowance = case.allowance.within(column.codes)
    gap = None if recipe.random else Allowance((column.codes,), None).gap(trial)
    declared = case.spec.cluster
    declared = declared[0] if isinstance(declared, list) else declared
    if recipe.random:
        fix = case.fix(formula=with_term(case.formula, f"(1 | {name})"))
        if not all(is_nested(column.codes, cluster_codes) for cluster_codes in clusters_of(case)):
            # Robust errors need clusters that hold every grouping.
            fix = case.fix(formula=fix["formula"], cov_type="classical", cluster=None)
    elif isinstance(declared, str) and not is_nested(clusters_of(case)[0], column.codes):
        fix = case.clustering([declared, column.name])
    else:
        fix = case.clustering(column.name)
    cause = SharedErrors(
        variable=column.name,
        levels=column.levels,
        correlation=column.correlation,
        p_value=column.p_value,
        gap=gap,
        fix=fix,
    )
    return Dependent(cause, case, allowance)


def _omitted(case: Case, column: GroupingColumn) -> Dependent:
    trial = case.trial
    formula = with_term(case.formula, f"C({quoted(column.name)})")
    mended = case.mended(trial.adding(dummies(column.codes)), formula=formula)
    before, after = _slopes(trial), _slopes(mended.trial)
    shifts = {
        name: abs(after[name].estimate - slope.estimate) / slope.std_error
        for name, slope in before.items()
        if name in after
    }
    move = None
    if shifts and "formula" not in case.changes:
        worst = max(shifts, key=lambda name: shifts[name])
        move = Move(worst, before[worst].estimate, after[worst].estimate)
    cause = Omitted(
        variable=column.name,
        levels=column.levels,
        correlation=column.correlation,
        p_value=column.p_value,
        share=1 - mended.trial.rss / trial.rss,
        shift=max(shifts.values(), default=0.0),
        move=move,
        confounded=next((name for name in before if name not in after), None),
        fix=mended.changes,
    )
    return Dependent(cause, mended, mended.allowance)


class _EstimatedSlope(NamedTuple):
    estimate: float
    std_error: float


def _slopes(trial: Trial) -> dict[str, _EstimatedSlope]:
    """Give those that the trial can estimate: their directions are free of every other column."""
    columns = trial.transform.apply(trial.x)
    lengths = trial.transform.lengths(trial.x)
    y = trial.transform.apply(trial.y[None])[0]
    estimates = {}
    for name, direction in trial.directions.items():
        projections = columns @ direction
        position = trial.names.index(name)
        if np.abs(np.delete(projections / lengths, position)).max(initial=0) < COLLINEAR:
            error = np.sqrt(trial.variance) / abs(projections[position])
            estimate = y @ direction / projections[position]
            estimates[name] = _EstimatedSlope(float(estimate), float(error))
    return estimates


def _serial(case: Case, serial: Persistence) -> Dependent:
    allowance = replace(case.allowance, neighbours=serial.neighbours)
    units = _units(case, serial)
    # Random effects have taken up part of the persistence, which their residuals do not show.
    is_sized = not (serial.lagged or case.trial.sample.recipe.random)
    cause = SerialErrors(
        variable=serial.neighbours.by,
        correlation=serial.correlation,
        p_value=serial.p_value,
        within=units,
        lagged=serial.lagged,
        gap=allowance.gap(case.trial) if is_sized else None,
        fix=_more_lags(case, serial) if serial.lagged else _serial_errors(case, serial, units),
    )
    return Dependent(cause, case, allowance)


def _units(case: Case, serial: Persistence) -> str | None:
    """Name a column with levels enough to cluster by, that holds the neighbours together."""
    sample = case.trial.sample
    recipe = sample.recipe
    if recipe.timing and (panel := recipe.timing.panel):
        return panel.bare if sample.codes(panel).max() + 1 >= FEWEST_CLUSTERS else None
    for grouping, members in zip(recipe.groupings, case.trial.transform.members, strict=False):
        holds_neighbours = serial.neighbours.share_a_level(members.codes).mean() >= 0.5
        can_cluster = members.levels >= FEWEST_CLUSTERS and len(grouping.levels.columns) == 1
        if holds_neighbours and can_cluster:
            return grouping.levels.columns[0]
    return None


def _serial_errors(case: Case, serial: Persistence, units: str | None) -> Fix | None:
    if case.trial.sample.recipe.random:
        helps = units and case.has_robust_errors and not case.covariance.clusterings
        return case.fix(cov_type="robust") if helps else None
    if units and units in case.trial.sample.recipe.kinds and not units.startswith("("):
        declared = case.spec.cluster
        return case.clustering([declared, units] if isinstance(declared, str) else units)
    time = {"time": serial.neighbours.by} if case.spec.time is None else {}
    return case.fix(cov_type="HAC", cluster=None, **time)


def _more_lags(case: Case, serial: Persistence) -> Fix | None:
    """Errors that are AR(1) go, once the mean holds one more lag of each variable."""
    if case.spec.time is None and not serial.neighbours.by:
        return None
    recipe = case.trial.sample.recipe
    lags = {lag.name: lag for lag in recipe.lagging.lags} if recipe.lagging else {}
    outcome = recipe.responses[0]
    inner = outcome.span.text
    steps = [lag.steps for lag in lags.values() if lag.operand == outcome.root]
    formula = with_term(case.formula, f"lag({inner}, {max(steps, default=1) + 1})")
    others = [
        predictor
        for predictor in case.trial.predictors.values()
        if predictor.name not in (*lags, serial.lagged, serial.neighbours.by)
        if predictor.text == quoted(predictor.name) and f"lag({predictor.text})" not in lags
    ]
    for predictor in others[:MOST_LAGGED]:
        formula = with_term(formula, f"lag({predictor.text})")
    time = {"time": serial.neighbours.by} if case.spec.time is None else {}
    return case.fix(formula=formula, **time)
