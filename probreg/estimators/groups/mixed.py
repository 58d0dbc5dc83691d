"""Random effects: generalised least squares, with the groups' covariances by REML or ML."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from probreg.data.threads import workers
from probreg.design.coding.grouping import Grouping
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, listing
from probreg.estimators.description import Description, Feature, Kind, VarianceComponents
from probreg.estimators.group_effects import GroupEffects, left_by, sds_and_correlations
from probreg.estimators.groups import grouped
from probreg.estimators.groups.grouped import EFFECTS, Grouped, read_products
from probreg.estimators.groups.newton import Chart, Minimum, Stalled, minimise
from probreg.estimators.groups.summing import Summed, sum_by_level
from probreg.estimators.least_squares import LeastSquares, least_squares
from probreg.fields import Fields, Saved
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.numerics.factor import Triangle, cholesky, inverse, triangle_of
from probreg.numerics.groups.likelihood import Anchor, Likelihood, Profile, whitened_by
from probreg.numerics.groups.matrices import all_times
from probreg.numerics.groups.shrinkage import Root, Shrinkage
from probreg.spelling import option

Roots = Sequence[Root]
MOST_CROSSED = 6_000  # effects outside the largest grouping that shared rows tie together
MOST_ANCHORS = 12
MOST_SD = 1e11  # over σ; past this the residuals are rounding error
STARTING_SDS = (1.0, 0.03, 10.0)  # over σ
FEW_ROWS = 5_000
FEW_LEVELS = 50
CHEAP_EFFECTS = 200  # outside the largest grouping
TIED = 1e-8  # a gap in deviance
COLLINEAR = 1e-7  # the share of a random term's length that is left by the others
ROOT = Fields(Root, axes="axes", sds="sds")
ANCHOR = Fields(Anchor, r="r", covariances="covariances", sums="sums", scores="scores")
LIKELIHOOD = Fields(
    Likelihood, nobs="nobs", is_restricted="is_restricted", is_scale_known="is_scale_known"
)


def _refusals() -> dict[Feature, str]:
    return grouped.refusals() | {
        Feature.ROW_SANDWICHES: (
            f"This {option('cov_type')} has no form for random effects, whose rows are correlated. "
            f'Use "robust", which is CR2 by the outermost group or by {option("cluster")}.'
        ),
        Feature.RSQUARED_ADJ: (
            "Random effects have no count of df to adjust R² by. Use rsquared, which is the "
            "marginal R², or rsquared_conditional; to choose between models, use aic."
        ),
        Feature.STATSMODELS: (
            "No statsmodels result holds this model with its errors and df. The nearest is "
            "statsmodels.formula.api.mixedlm, which takes no weights, and gives z tests."
        ),
        Feature.EXACT_SAMPLER: (
            'sampler="exact" needs a closed form, which the sds of random effects lack. Use '
            'sampler="nuts", which has no need of a compiler here.'
        ),
    }


_FEATURES = {Feature.RSQUARED_CONDITIONAL, Feature.GROUP_COV, Feature.LOO_BY_UNITS}
MIXED = Kind("mixed", "random effects", grouped.FEATURES | _FEATURES, _refusals)


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixed(Grouped):
    """A fit with normal random effects. Its `ssr` is r'V⁻¹r."""

    kind = MIXED

    is_restricted: bool
    # For each independent error of the variance parameters, how it moves the whitened covariance.
    covariance_noise: Array

    @property
    def variance(self) -> float:
        return self.ssr / (self.df_resid if self.is_restricted else self.nobs)

    def df(self, directions: Block) -> Array:
        """Give Satterthwaite's df: twice the squared variance over the variance of its estimate."""
        squares = directions.squares()
        noise = np.zeros(directions.height)
        for change in self.covariance_noise:
            noise += np.square(directions.quadratic(change))
        df = np.divide(2 * squares**2, noise, out=np.full(len(noise), np.inf), where=noise > 0)
        # Few studies may put τ² near zero by chance, which would make it look known.
        return np.minimum(df, self.df_resid) if self.is_scale_known else df

    @property
    def rsquared(self) -> float:
        """Nakagawa and Schielzeth's (2013) marginal R²: the share of the fixed terms."""
        return self.description.figures["rsquared_marginal"]

    @cached_property
    def description(self) -> Description:
        components = self._variance_components()
        total = self.sd_fit**2 + components.total
        name = "Random-effects meta-regression" if self.is_scale_known else "Mixed model"
        criterion = "REML" if self.is_restricted else "ML"
        roots = [np.sqrt(self.scale) * root.matrix * root.is_live for root in self.groups.roots]
        parameters = sds_and_correlations(self.recipe.groupings, roots)
        if not self.is_scale_known:
            parameters["sigma"] = np.array(self.sigma)
        return Description(
            method=f"{name} by {criterion}",
            figures={
                "rsquared_marginal": self.sd_fit**2 / total,
                "rsquared_conditional": 1 - components.residual / total,
            },
            criterion=criterion,
            df_rule="Satterthwaite",
            error_parameters={name: float(value) for name, value in parameters.items()},
            variance_components=components,
        )

    def _variance_components(self) -> VarianceComponents:
        """Give those of an average row (Johnson 2014), with the average weight."""
        per_weight = self.scale / self.totals[-1, -1]
        parts = zip(
            self.recipe.groupings,
            self.groups.system.products.diagonal,
            self.groups.roots,
            strict=True,
        )
        groups = {
            grouping.name: float(per_weight * np.tensordot(grams.sum(axis=-1), root.covariance))
            for grouping, grams, root in parts
        }
        return VarianceComponents(groups, float(per_weight * self.nobs))

    def saved(self, with_likelihood: bool) -> Saved:
        groups = self._saved_groups() | {
            "is_restricted": self.is_restricted,
            "covariance_noise": self.covariance_noise,
            "roots": list(map(ROOT.dump, self.groups.roots)),
            "likelihood": None,
        }
        if with_likelihood and (likelihood := self.groups.likelihood):
            groups["likelihood"] = LIKELIHOOD.dump(likelihood) | ANCHOR.dump(likelihood.anchor)
        return {"maximised_llf": self.llf, "groups": groups}

    @classmethod
    def restored(cls, saved: Saved, **common: Any) -> Self:
        groups = saved["groups"]
        products = read_products(groups["products"])
        system = Shrinkage(products, list(map(ROOT.read, groups["roots"])))
        if likelihood := groups["likelihood"]:
            likelihood = LIKELIHOOD.read(
                likelihood, products=products, anchor=ANCHOR.read(likelihood)
            )
        return super().restored(
            saved,
            groups=EFFECTS.read(groups, system=system, likelihood=likelihood),
            totals=groups["totals"],
            is_restricted=groups["is_restricted"],
            covariance_noise=groups["covariance_noise"],
            **common,
        )

    @cached_property
    def llf(self) -> float:
        if self.maximised_llf is not None:
            return self.maximised_llf
        assert self.groups.likelihood is not None
        ordinary = replace(self.groups.likelihood, is_restricted=False)
        groupings = self.recipe.groupings
        others = _starts(ordinary, groupings)
        starts = [self.groups.roots, *(others if len(others) > 1 else ())]
        found = _lowest(starts, partial(_descend, ordinary, groupings))
        deviance = found.profile.deviance if found else np.nan
        return self.half_log_weights - deviance / 2

    @property
    def parameter_count(self) -> int:
        widths = [width for grouping in self.recipe.groupings for width in grouping.widths]
        return super().parameter_count + sum(width * (width + 1) // 2 for width in widths)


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
            minimum = _descend(anchored, groupings, start)
            start = minimum.profile.roots
            if max(root.sds.max() for root in start) > MOST_SD:
                raise _no_residual(recipe.response)
            if minimum.hessian is not None:
                return minimum
            anchored = replace(anchored, anchor=_anchor_at(minimum.profile, pooled, rows, summed))
        raise Stalled

    starts = [near.groups.roots] if near else _starts(likelihood, groupings)
    if undetermined is None:
        minimum = _lowest(starts, converge)
    else:
        # One far row can take the rest's information below rounding, until G is of the right size.
        minimum = None
        with suppress(ProbregError):
            minimum = _lowest(starts[:1], converge)
        if minimum is None or _undetermined(likelihood, groupings, minimum.profile):
            raise _not_identified(undetermined)
    if minimum is None:
        raise ProbregError(
            f"The variances of {listing([own.name for own in groupings])} did not converge. The "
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
    """Judge the design where a level's effects are no smaller than their errors."""
    roots = []
    for grouping, root in zip(
        groupings, best.roots if best else _start(likelihood, groupings, 0.0), strict=True
    ):
        least = np.sqrt(len(grouping.levels) / likelihood.nobs)
        roots.append(Root(root.axes, np.maximum(root.sds, least)))
    if (profile := (best.likelihood if best else likelihood).at(roots)) is None:
        return None
    position = Chart(profile, [grouping.blocks for grouping in groupings]).undetermined()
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
    coordinates = pooled.coordinates
    # Studies that agree exactly leave no residual. A stand-in then only shifts the deviance.
    r = block_diag(coordinates.r[:, coordinates.kept], np.sqrt(pooled.ssr or 1))
    r[:-1, -1] = pooled.whitened_fit
    sums = whitened_by(r, _kept(summed.sums, pooled))
    covariances = [np.zeros(own.shape[:2]) for own in summed.products.diagonal]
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
    return [np.delete(own, aliased, axis=0) if len(aliased) else own for own in sums]


def _start(likelihood: Likelihood, groupings: Sequence[Grouping], sd: float) -> list[Root]:
    """Give each grouping's orthonormalised terms one sd, so that no step depends on units."""
    roots = []
    for grouping, own in zip(groupings, likelihood.products.diagonal, strict=True):
        gram = own.sum(axis=-1) / likelihood.nobs
        r = cholesky(gram)
        if r is None or (r.diagonal() <= COLLINEAR * np.sqrt(gram.diagonal())).any():
            raise ProbregError(
                f"The terms that vary by {grouping.name!r}, {listing(grouping.terms)}, are "
                "collinear, or one is constant. Remove it."
            )
        axes = block_diag(*(inverse(np.linalg.cholesky(gram[b, b]).T) for b in grouping.blocks))
        roots.append(Root(axes, np.full(len(axes), sd)))
    return roots


def _starts(likelihood: Likelihood, groupings: Sequence[Grouping]) -> list[Roots]:
    """Start from several sds where the data is small enough for the likelihood to have peaks."""
    is_small = (
        likelihood.nobs <= FEW_ROWS and min(len(own.levels) for own in groupings) <= FEW_LEVELS
    )
    is_cheap = likelihood.products.rest_width <= CHEAP_EFFECTS
    sds = STARTING_SDS if is_small and is_cheap else STARTING_SDS[:1]
    return [_start(likelihood, groupings, sd) for sd in sds]


def _descend(likelihood: Likelihood, groupings: Sequence[Grouping], start: Roots) -> Minimum:
    if (profile := likelihood.at(start)) is None:
        raise Stalled
    return minimise(profile, [own.blocks for own in groupings])


def _lowest(starts: Sequence[Roots], descend: Callable[[Roots], Minimum]) -> Minimum | None:
    found = []

    def attempt(start: Roots) -> None:
        with suppress(Stalled, np.linalg.LinAlgError), np.errstate(all="ignore"):
            found.append(descend(start))

    for start in starts:
        attempt(start)
    roots = found[0].profile.roots if found and len(starts) > 1 else ()
    if any(len(root.sds) > 1 for root in roots):  # a peak may lie out along the lesser axes
        attempt([Root(root.axes, np.full(len(root.sds), root.sds.max() + 1)) for root in roots])
    least = min((own.profile.deviance for own in found), default=np.inf)
    return next((own for own in found if own.profile.deviance <= least + TIED), None)


def _estimate(pooled: LeastSquares, summed: Summed, minimum: Minimum) -> Mixed:
    profile = minimum.profile
    plain = pooled.coordinates
    r = profile.r
    basis = np.zeros_like(plain.basis)
    basis[plain.kept] = inverse(r[:-1, :-1])
    change = r[:-1, :-1] @ plain.basis[plain.kept]
    whitened_columns = change @ plain.r
    whitened_columns[:, plain.kept] = r[:-1, :-1]
    coordinates = replace(plain, r=whitened_columns, basis=basis, ones=change @ plain.ones)
    coef = basis @ r[:-1, -1]
    fits = profile.system.solve(summed.sums)
    effects = [own[-1] - np.tensordot(coef, own[:-1], 1) for own in fits]
    return Mixed(
        recipe=pooled.recipe,
        row_counts=pooled.row_counts,
        coordinates=coordinates,
        params=coordinates.unshifted(coef[:, None])[:, 0] + plain.constant * pooled.response_shift,
        coef=coef,
        ssr=profile.ssr if pooled.ssr else 0.0,
        maximised_llf=None if pooled.ssr else pooled.llf,
        shifted_mean=pooled.shifted_mean,
        solver=pooled.solver,
        groups=GroupEffects(
            profile.system, [own[:-1] for own in fits], effects, profile.likelihood
        ),
        totals=summed.totals,
        is_restricted=profile.likelihood.is_restricted,
        covariance_noise=_covariance_noise(minimum),
    )


def _covariance_noise(minimum: Minimum) -> Array:
    """Carry the parameters' covariance, 2/Hessian, to the coefficients', as lmerTest does."""
    chart = minimum.chart
    profile = chart.profile
    identity = np.eye(len(profile.r) - 1)
    falls = np.concatenate([profile.gram_changes(*own) for own in enumerate(chart.changes)])
    moves = falls[:, :-1, :-1]
    of_scale = []
    if not profile.likelihood.is_scale_known:
        moves = moves - falls[:, -1:, -1:] * identity
        of_scale = [np.sqrt(2 / profile.likelihood.df) * identity]
    errors = np.tensordot(minimum.error_root(), moves[chart.is_live], 1)
    return np.array([*errors, *of_scale]).reshape(-1, *identity.shape)
