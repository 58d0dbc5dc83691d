"""The rows of a fit, with more attached: a variance formula, clusters, a time, or a column."""

from dataclasses import replace

import numpy as np

from probreg.design.preparing.binding import Binder
from probreg.design.preparing.checks import check_times
from probreg.design.preparing.learning import learn_factors, learn_states
from probreg.design.preparing.prepare import log_variance_of
from probreg.design.rows import Rows
from probreg.design.time.timing import Timing
from probreg.errors import ProbregError, counted
from probreg.formula.parsing import parse
from probreg.spec import RowValues


def with_variance_formula(rows: Rows, variance: str) -> Rows:
    """Add a variance formula over columns that are already in use."""
    formula = parse(variance)
    # Its transforms learn into a copy of the scope, which the fit that owns these rows never sees.
    scope = replace(rows.recipe.scope, states=dict(rows.recipe.scope.states))
    masked = rows.masked.with_source(rows.source)
    masked.mask = replace(masked.mask, scope=scope)
    expressions = Binder(masked.source, None).predictors(formula).values()
    head = masked.head()
    learn_states(masked, expressions)
    factors = learn_factors(masked, head, expressions)
    log_variance = log_variance_of(formula, factors, head, scope)
    return Rows(masked, replace(rows.recipe, scope=scope, log_variance=log_variance))


def with_clusters(rows: Rows, cluster: RowValues) -> Rows:
    """Cluster the same rows another way."""
    binder = Binder(rows.source, rows.recipe.scope.context)
    clusters = binder.clusters(cluster)
    return _with_bound_columns(rows, binder).under(clusters=clusters)


def with_time(rows: Rows, time: RowValues) -> Rows:
    """Order the same rows by another time, within the same units."""
    binder = Binder(rows.source, rows.recipe.scope.context)
    panel = rows.recipe.timing.panel if rows.recipe.timing else None
    timing = Timing(binder.argument("time", time), panel)
    timed = _with_bound_columns(rows, binder).under(timing=timing)
    check_times(timed.masked, timed.masked.head(), timing)
    return timed


def with_column(rows: Rows, name: str) -> Rows:
    """Bring in a column that the model does not use."""
    if not isinstance(name, str):
        raise ProbregError(f"A column is given by its name, not by a {type(name).__name__}.")
    binder = Binder(rows.source, None)
    if binder.grouping("column", name).bare != name:
        raise ProbregError(f"{name!r} is not a column. Give a column's name.")
    return _with_bound_columns(rows, binder)


def _with_bound_columns(rows: Rows, binder: Binder) -> Rows:
    masked = rows.masked.with_source(binder.selected())
    names = list(binder.columns)
    gaps = masked.total(
        lambda chunk: np.array([chunk.columns[name].missing().sum() for name in names])
    )
    for name, count in zip(names, gaps, strict=True):
        if count:
            raise ProbregError(
                f"{name!r} is missing in {counted(count, 'row')} of this fit. Fill those values, "
                "or fit again without those rows."
            )
    head = masked.head()
    kinds = {name: head.columns[name].stored_kind for name in names}
    return Rows(masked, replace(rows.recipe, kinds=kinds | rows.recipe.kinds, dtypes=head.dtypes))
