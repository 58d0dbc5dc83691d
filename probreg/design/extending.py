"""The rows of a fit, with more attached: a variance formula, other clusters, or a column."""

from dataclasses import replace
from typing import Any

import numpy as np

from probreg.design.binding import Binder
from probreg.design.formula import parse
from probreg.design.learning import learn_factors, learn_states
from probreg.design.preparing import spread_of
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted


def with_spread(rows: Rows, variance: str) -> Rows:
    """Add a variance formula over columns that are already in use."""
    formula = parse(variance)
    # Its transforms learn into a copy of the scope, which the fit that owns these rows never sees.
    scope = replace(rows.recipe.scope, states=dict(rows.recipe.scope.states))
    table = rows.table.with_source(rows.table.source)
    table.mask = replace(table.mask, scope=scope)
    expressions = Binder(table.source, None).predictors(formula).values()
    head = table.head()
    learn_states(table, expressions)
    factors = learn_factors(table, head, expressions)
    spread = spread_of(formula, factors, head, scope)
    return Rows(table, replace(rows.recipe, scope=scope, spread=spread))


def with_clusters(rows: Rows, cluster: Any) -> Rows:
    """Cluster the same rows another way."""
    binder = Binder(rows.table.source, rows.recipe.scope.context)
    clusters = binder.clusters(cluster)
    return _widened(rows, binder).under(clusters=clusters)


def with_column(rows: Rows, name: str) -> Rows:
    """Bring in a column that the model does not use."""
    if not isinstance(name, str):
        raise ProbregError(f"A column is given by its name, not by a {type(name).__name__}.")
    binder = Binder(rows.table.source, None)
    if binder.grouping("column", name).bare != name:
        raise ProbregError(f"{name!r} is not a column. Give a column's name.")
    return _widened(rows, binder)


def _widened(rows: Rows, binder: Binder) -> Rows:
    table, names = rows.table.with_source(binder.selected()), list(binder.columns)
    gaps = table.total(
        lambda chunk: np.array([chunk.columns[name].missing().sum() for name in names])
    )
    for name, count in zip(names, gaps, strict=True):
        if count:
            raise ProbregError(
                f"{name!r} is missing in {counted(count, 'row')} of this fit. Fill those values, "
                "or fit again without those rows."
            )
    head = table.head()
    kinds = {name: head.columns[name].stored_kind for name in names}
    return Rows(table, replace(rows.recipe, kinds=kinds | rows.recipe.kinds))
