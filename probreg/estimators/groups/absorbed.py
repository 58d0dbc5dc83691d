"""Absorbed effects: least squares on what the groups leave of each column (Frisch-Waugh-Lovell)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, listing
from probreg.estimators.description import Description, Feature, Kind
from probreg.estimators.group_effects import GroupEffects, left_by
from probreg.estimators.groups import grouped
from probreg.estimators.groups.grouped import EFFECTS, Grouped, read_products
from probreg.estimators.groups.summing import Summed, sum_by_level
from probreg.fields import Fields, Saved
from probreg.numerics.arrays import EPSILON, Array
from probreg.numerics.block import Block
from probreg.numerics.factor import Form
from probreg.numerics.groups.absorption import Absorption, Rank
from probreg.numerics.rank import ARITHMETIC
from probreg.numerics.solve import NothingLeft, Problem, first_gram, solve
from probreg.numerics.sums import Sum

SOLVED_TO = 1e-8  # of what the rest explain of a column; the solver's error is within this
MOST_LOSS = 300  # how many times over a subtraction may magnify rounding errors
EXPLAINED = 1e-10  # the share of a column's scatter that one grouping leaves, if it explains it
RANK = Fields(Rank, effects="effects", is_exact="is_exact")


def _refusals() -> dict[Feature, str]:
    return grouped.refusals() | {
        Feature.GROUP_COV: (
            "These groups are absorbed, so their effects have no covariance. Use group_effects, or "
            "make them random, as in (1 | g)."
        ),
        Feature.STATSMODELS: (
            "statsmodels cannot absorb groups. Fit them as dummies, as in 'y ~ x + C(firm)', "
            "which gives the same slopes, and convert that fit."
        ),
        Feature.LOO_BY_UNITS: (
            "LOO would leave out a whole cluster or stretch at a time, and absorbed effects cannot "
            "be predicted from the rest. Make them random, as in (1 | g), or give dummies to those "
            "that reach beyond one. Without cluster=, time= or HAC errors, LOO leaves out single "
            "rows, given their groups."
        ),
    }


_FEATURES = {
    Feature.ROW_SANDWICHES,
    Feature.RSQUARED_ADJ,
    Feature.RSQUARED_WITHIN,
    Feature.EXACT_SAMPLER,
    Feature.EMPIRICAL_INTERVALS,
    Feature.PERMUTATION,
}
ABSORBED = Kind("absorbed", "absorbed effects", grouped.FEATURES | _FEATURES, _refusals)


@dataclass(frozen=True, eq=False, kw_only=True)
class Absorbed(Grouped):
    """The slopes of the fit with a dummy for each level."""

    kind = ABSORBED

    absorbed_rank: Rank
    explained_by: dict[str, list[str]]  # for each column that the groups explain, which of them

    @property
    def parameters(self) -> int:
        return self.rank + self.absorbed_rank.effects

    @property
    def description(self) -> Description:
        figures = {
            "rsquared_within": self.ess / (self.ess + self.ssr or np.nan),
            "rsquared": self.rsquared,
            "rsquared_adj": self.rsquared_adj,
            "sigma": self.sigma,
        }
        method = f"{super().description.method} with absorbed effects"
        return Description(method, figures, is_df_bound=not self.absorbed_rank.is_exact)

    @property
    def rsquared(self) -> float:
        if self.is_constant:
            return np.nan
        return float(1 - self.ssr / (self.sd_response**2 * self.totals[-1, -1]))

    @property
    def rsquared_adj(self) -> float:
        return 1 - (1 - self.rsquared) * (self.nobs - 1) / (self.df_resid or np.nan)

    def saved(self, with_likelihood: bool) -> Saved:
        groups = self._saved_groups()
        groups |= {"explained_by": self.explained_by, "rank": RANK.dump(self.absorbed_rank)}
        return super().saved(with_likelihood) | {"groups": groups}

    @classmethod
    def restored(cls, saved: Saved, **common: Any) -> Self:
        groups = saved["groups"]
        return super().restored(
            saved,
            groups=EFFECTS.read(groups, system=Absorption(read_products(groups["products"]))),
            absorbed_rank=RANK.read(groups["rank"]),
            explained_by=groups["explained_by"],
            **common,
        )

    def groups_behind(self, column: int) -> list[str]:
        name = self.names[column]
        if name in self.explained_by:
            is_zero = not (self.typical[column] or self.coordinates.shift[column])
            return [] if is_zero else self.explained_by[name]
        # This combination is zero within the groups. They take part if it varies between them.
        null = self.coordinates.null_space[:, self.coordinates.aliased.tolist().index(column)]
        between = null @ self._scatter[:-1, :-1] @ null
        if between <= EXPLAINED * (np.abs(null) @ self.typical) ** 2:
            return []
        return [grouping.name for grouping in self.recipe.groupings]


def absorb(rows: Rows, solver: str = "auto") -> Absorbed:
    """Sum by level. Any further passes are the solver's, on the columns less their groups' fit."""
    recipe = rows.recipe
    summed = sum_by_level(rows)
    system = Absorption(summed.products)
    fits = system.solve(summed.sums)
    problem = _within(rows, summed, fits)
    gram = None
    if solver in ("auto", "normal") and system.is_direct:
        gram = _by_subtraction(summed, fits)
    if gram is None:
        gram = first_gram(problem, solver)
    try:
        solution = solve(problem, solver, gram, rows.row_counts.used)
    except NothingLeft:
        names = listing([grouping.name for grouping in recipe.groupings])
        raise ProbregError(
            f"The absorbed {names} explains "
            f"{listing(recipe.design.names)}, so no slope is left. Absorb a coarser grouping, or "
            "use a random effect, as in (1 | g)."
        ) from None
    coef = solution.coef[:, 0].copy()
    coordinates = solution.coordinates
    is_explained = np.linalg.norm(coordinates.r, axis=0) <= problem.floor[:-2]
    coordinates = replace(
        coordinates,
        r=coordinates.r * ~is_explained,
        shift=recipe.shift[:-1],
        ones=np.zeros(coordinates.rank),
        has_constant=False,
    )
    return Absorbed(
        recipe=recipe,
        row_counts=rows.row_counts,
        coordinates=coordinates,
        params=coef,
        coef=coef,
        ssr=float(solution.products[0, 0]),
        shifted_mean=float(summed.totals[-1, -2] / summed.totals[-1, -1]),
        solver=solution.method,
        groups=GroupEffects.of(system, fits, coef),
        totals=summed.totals,
        absorbed_rank=system.rank,
        explained_by={
            recipe.design.names[column]: _explaining(rows, summed, column)
            for column in np.flatnonzero(is_explained).tolist()
        },
    )


def _by_subtraction(summed: Summed, fits: list[Array]) -> Array | None:
    """Give the Gram matrix within the groups without a pass, unless that loses digits."""
    within = summed.totals[:-1, :-1].copy()
    for sums, fit in zip(summed.sums, fits, strict=True):
        within -= sums[:, 0] @ fit[:, 0].T
    lengths = np.sqrt(summed.totals.diagonal()[:-1])
    if not (np.isfinite(within).all() and lengths.all()):
        return None
    if np.linalg.eigvalsh(within / np.outer(lengths, lengths))[0] < 1 / MOST_LOSS:
        return None
    return block_diag(within, summed.totals[-1, -1])


def _within(rows: Rows, summed: Summed, fits: list[Array]) -> Problem:
    """Pose least squares on the columns less their groups' fit, which needs no shift."""

    def scan(function: Callable[[Block, Array | None], Sum], form: Form) -> Sum:
        def summarise(batch: Batch) -> Sum:
            columns = batch.block.dense
            within = np.ones_like(columns)
            left_by(batch.members, fits, columns[:-1], out=within[:-1])
            return function(Block(within), batch.weights)

        return rows.total(summarise, form)

    plain = rows.problem()
    lengths = np.sqrt(summed.totals.diagonal())
    stored = np.append(plain.precision, [EPSILON, EPSILON])
    floor = ARITHMETIC * lengths + stored * (lengths + np.abs(plain.shift) * lengths[-1])
    for j in summed.products.rest:
        level_weights = summed.products.diagonal[j][0, 0]
        floor[:-1] += SOLVED_TO * np.sqrt(np.square(fits[j][:, 0]) @ level_weights)
    return replace(plain, scan=scan, shift=np.zeros_like(plain.shift), floor=floor)


def _explaining(rows: Rows, summed: Summed, column: int) -> list[str]:
    """Name the coarsest grouping that explains a column by itself, or else all of them."""
    groupings = rows.recipe.groupings
    for j in reversed(summed.products.order):
        between = np.square(summed.sums[j][column, 0]) @ (1 / summed.products.diagonal[j][0, 0])
        if between >= (1 - EXPLAINED) * summed.totals[column, column]:
            return [groupings[j].name]
    return [grouping.name for grouping in groupings]
