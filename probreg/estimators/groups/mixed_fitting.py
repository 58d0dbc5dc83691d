"""Fitting random effects: the groupings' covariances by REML or ML, if they are identified."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from probreg.data.threads import workers
from probreg.design.coding.grouping import Grouping
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, listing
from probreg.estimators.covariance.generalised import factor_of, fields_at, with_scale_profiled
from probreg.estimators.group_effects import GroupEffects, left_by
from probreg.estimators.groups.mixed import Mixed
from probreg.estimators.groups.newton import Expansion, Minimum, Stalled
from probreg.estimators.groups.starts import Roots, descend, equal_sds, lowest, starting_points
from probreg.estimators.groups.summing import Summed, sum_by_level
from probreg.estimators.least_squares import LeastSquares, least_squares
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.numerics.factor import Triangle, triangle_of
from probreg.numerics.groups.likelihood import Anchor, Likelihood, Profile, whitened_by
from probreg.numerics.groups.matrices import all_times
from probreg.numerics.groups.shrinkage import Root
from probreg.spelling import option

MOST_CROSSED = 6_000  # effects outside the largest grouping that shared rows tie together
MOST_ANCHORS = 12
MOST_SD = 1e11  # over σ; past this the residuals are rounding error


@workers()
def fit_mixed(rows: Rows, reml: bool, solver: str = "auto", near: Mixed | None = None) -> Mixed:
    """Fit, starting from a `near` fit of the same model under other weights if there is one."""
    recipe = rows.recipe
    pooled = least_squares(rows, solver)
    _check_varied(pooled)
    summed = sum_by_level(rows)
    likelihood = _likelihood(pooled, summed, reml)
    groupings = recipe.groupings
    undetermined = None if near else _undetermined(likelihood, groupings)

    def converge(start: Roots) -> Minimum:
        anchored = likelihood
        for _ in range(MOST_ANCHORS):
            minimum = descend(anchored, groupings, start)
            start = minimum.profile.roots
            if max(root.sds.max() for root in start) > MOST_SD:
                raise _no_residual(recipe.response)
            if minimum.hessian is not None:
                return minimum
            anchored = replace(anchored, anchor=_anchor_at(minimum.profile, pooled, rows, summed))
        raise Stalled

    starts = [near.groups.roots] if near else starting_points(likelihood, groupings)
    if undetermined is None:
        minimum = lowest(starts, converge)
    else:
        # One far row can take the rest's information below rounding, until G is of the right size.
        minimum = None
        with suppress(ProbregError):
            minimum = lowest(starts[:1], converge)
        if minimum is None or _undetermined(likelihood, groupings, minimum.profile):
            raise _not_identified(undetermined)
    if minimum is None:
        names = listing([grouping.name for grouping in groupings])
        raise ProbregError(
            f"The variances of {names} did not converge. The "
            "groups may leave next to no residual: absorb them, as in 'y ~ x | g', or use fewer "
            "random terms."
        )
    return _estimate(pooled, summed, minimum)


def _no_residual(response: str) -> ProbregError:
    return ProbregError(
        f"The model fits {response!r} exactly within the groups, so no residual variance is left "
        "to set theirs against. If it is constant within them, fit one row for each group; or "
        "else use fewer random terms."
    )


def _check_varied(pooled: LeastSquares) -> None:
    if not (pooled.ssr or pooled.is_scale_known):
        raise _no_residual(pooled.recipe.response)
    for grouping in pooled.recipe.groupings:
        if len(grouping.levels) < 2:
            raise ProbregError(
                f"{grouping.name!r} has one level in the rows used, so it has no variance. Remove "
                "its random effect."
            )
        # Only relative weights could tell the two apart, and those are far likelier to be known.
        is_by_row = len(grouping.levels) == pooled.nobs and "Intercept" in grouping.terms
        if is_by_row and not pooled.is_scale_known:
            raise ProbregError(
                f"{grouping.name!r} has one row for each level, so its random effects cannot be "
                "told from the residuals. Use a coarser grouping; or for a meta-analysis, pass the "
                f"variances as {option('weights', '1 / variance')}, "
                f"{option('weight_type', 'known')}."
            )


def _undetermined(
    likelihood: Likelihood, groupings: Sequence[Grouping], best: Profile | None = None
) -> Grouping | None:
    """Find a grouping that is not identified, with no sd below that of a level's estimate."""
    fitted = best.roots if best else equal_sds(likelihood, groupings, 0.0)
    roots = []
    for grouping, root in zip(groupings, fitted, strict=True):
        least = np.sqrt(len(grouping.levels) / likelihood.nobs)
        roots.append(Root(root.axes, np.maximum(root.sds, least)))
    if (profile := (best.likelihood if best else likelihood).at(roots)) is None:
        return None
    position = Expansion(profile, [grouping.blocks for grouping in groupings]).undetermined()
    return None if position is None else groupings[position]


def _not_identified(grouping: Grouping) -> ProbregError:
    slopes = ""
    if len(grouping.terms) > 1:
        slopes = (
            " So it does if a slope's variable is constant within the levels, or if every level "
            "has the same values of it and no more rows than effects: then they cannot be told "
            "from the residuals. Use fewer random terms, or || for ones that are not correlated."
        )
    return ProbregError(
        f"The data cannot determine the variances of {grouping.name!r}. That happens if it is also "
        f"a term, or if it repeats another grouping: remove one of the two.{slopes}"
    )


def _likelihood(pooled: LeastSquares, summed: Summed, reml: bool) -> Likelihood:
    """Anchor at G = 0, which is the fit that pools the groups."""
    fill = summed.products.fill
    if fill.largest > MOST_CROSSED:
        raise ProbregError(
            f"Outside the largest grouping, {fill.largest:,} random effects are crossed with each "
            f"other, and the limit is {MOST_CROSSED:,}. Absorb the groups, as in 'y ~ x | a + b'."
        )
    r = factor_of(pooled)
    sums = whitened_by(r, _kept(summed.sums, pooled))
    covariances = [np.zeros(grams.shape[:2]) for grams in summed.products.diagonal]
    anchor = Anchor(r, covariances, sums, sums)
    return Likelihood(summed.products, anchor, pooled.nobs, reml, pooled.is_scale_known)


def _anchor_at(profile: Profile, pooled: LeastSquares, rows: Rows, summed: Summed) -> Anchor:
    """Find the Gram matrix as a sum of squares: of the rows less their effects, and of the u."""
    roots = profile.roots
    sums = _kept(summed.sums, pooled)
    spherical = profile.system.spherical(sums)
    fits = [all_times(root.matrix, u) for root, u in zip(roots, spherical, strict=True)]
    columns = np.append(pooled.coordinates.kept, pooled.coordinates.width)

    def summarise(batch: Batch) -> Triangle:
        left = left_by(batch.members, fits, batch.block.dense[columns])
        return triangle_of(Block(left), batch.weights)

    triangle = rows.total(summarise)
    for u in spherical:
        triangle += Triangle.of(u.reshape(len(u), -1).T)
    r = triangle.square
    if not r.diagonal().all():
        raise _no_residual(pooled.recipe.response)
    return Anchor.of(r, roots, sums, spherical)


def _kept(sums: Sequence[Array], pooled: LeastSquares) -> list[Array]:
    aliased = pooled.coordinates.aliased
    return [np.delete(by_level, aliased, axis=0) if len(aliased) else by_level for by_level in sums]


def _estimate(pooled: LeastSquares, summed: Summed, minimum: Minimum) -> Mixed:
    profile = minimum.profile
    fields = fields_at(pooled, profile.r)
    fits = profile.system.solve(summed.sums)
    return Mixed(
        **fields,
        recipe=pooled.recipe,
        ssr=profile.ssr if pooled.ssr else 0.0,
        maximised_llf=None if pooled.ssr else pooled.llf,
        groups=GroupEffects.of(profile.system, fits, fields["coef"], profile.likelihood),
        totals=summed.totals,
        is_restricted=profile.likelihood.is_restricted,
        covariance_changes=_covariance_changes(minimum),
    )


def _covariance_changes(minimum: Minimum) -> Array:
    """Carry the parameters' covariance, 2/Hessian, to the coefficients', as lmerTest does."""
    expansion = minimum.expansion
    profile = expansion.profile
    gram_changes = np.concatenate(
        [
            profile.gram_changes(position, changes)
            for position, changes in enumerate(expansion.changes)
        ]
    )
    independent = np.tensordot(minimum.error_root(), gram_changes[expansion.is_live], 1)
    likelihood = profile.likelihood
    return with_scale_profiled(independent, np.inf if likelihood.is_scale_known else likelihood.df)
