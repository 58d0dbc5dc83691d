"""Fitting AR(1) errors by REML or ML, together with any random effects and variance model."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from probreg.data.threads import workers
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.time.correlation import Innovations, power_slopes
from probreg.errors import ProbregError, listing
from probreg.estimators.correlated.autoregressive import (
    Autoregressive,
    AutoregressiveMixed,
    AutoregressiveModel,
    autoregression_of,
)
from probreg.estimators.correlated.columns import Uncorrelated
from probreg.estimators.correlated.pairs import WhitenedPairs
from probreg.estimators.covariance.deviance import Deviance, Point
from probreg.estimators.covariance.generalised import fields_at, with_scale_profiled
from probreg.estimators.covariance.kenward_roger import excess
from probreg.estimators.covariance.minimising import error_root, evaluated, gram_changes, lowest
from probreg.estimators.error_likelihood import CovarianceChange, CovarianceParameters
from probreg.estimators.group_effects import GroupEffects
from probreg.estimators.groups.mixed_fitting import fit_mixed
from probreg.estimators.variance.fitting import OrdinaryMaximum, VarianceFitter, VarianceSolution
from probreg.estimators.variance.optimiser import Collapse, NoConvergence
from probreg.estimators.variance.ungrouped import MOST_ALTERNATIONS
from probreg.numerics.arrays import Array, inner
from probreg.numerics.groups.shrinkage import Root
from probreg.spelling import option

SIGNED_GRID = np.tanh([-2, -0.7, 0.05, 0.7, 1.5, 3])
POSITIVE_GRID = np.exp(-np.exp([6, 4, 2, 1, 0, -1, -2, -4, -7]))
# Random effects and a high ρ can each explain a unit's level, and each may make a peak.
GROUPED_STARTS = ((0.1, 1.0), (0.8, 0.3))  # ρ, and the sds against those fitted without it
DEPENDENT = 1e-6  # a singular value that counts as zero, in the test of identification
PROBE_SEED = 7_364_019_285  # not one that simulated columns are likely to share
SETTLED = 1e-7  # a move of the coefficients, in standard errors


class _Solution(NamedTuple):
    estimate: Autoregressive
    rows: Rows
    point: Point
    error_root: Array  # of the free numbers


@workers()
def fit_autoregressive(rows: Rows, reml: bool, solver: str = "auto") -> Autoregressive:
    try:
        return _solve(rows, Uncorrelated.of(rows, solver), reml).estimate
    except (Collapse, NoConvergence):
        raise ProbregError(
            "The correlation did not converge. The model may leave next to no residual within "
            "the units: use fewer terms."
        ) from None


@dataclass(eq=False)
class AutoregressiveFitter(VarianceFitter[Autoregressive, Point]):
    """Finds a log-variance's slopes together with ρ."""

    most_terms = 100

    @workers()
    def maximise(self, reml: bool) -> VarianceSolution[Point]:
        uncorrelated = Uncorrelated.of(self.rows, self.solver)
        rows, near = self.rows, self.constant
        for _ in range(MOST_ALTERNATIONS):  # a power of the mean alternates with the fitted values
            estimate, rows, point, root = _solve(rows, uncorrelated, reml, near)
            moved = np.abs(estimate.coordinates.r @ (estimate.coef - near.coef)).max()
            if self.model.mean is None or moved < SETTLED * estimate.sigma:
                break
            mean = np.append(estimate.coef, estimate.response_shift)
            rows, near = rows.under(log_variance=replace(self.model, mean=mean)), estimate
        else:
            raise NoConvergence
        basis = AutoregressiveModel.of(rows, uncorrelated).slope_basis
        slopes = root[:, -basis.shape[1] :].T
        log_scale = np.append(-root @ gram_changes(point)[:, -1, -1], np.sqrt(2 / point.df))
        errors = np.pad(basis @ slopes, ((0, 0), (0, 1)))
        errors[0] += log_scale
        e = estimate.residuals(Batch(rows.recipe, rows.masked.whole)).e
        kurtosis = float(np.mean(e**4) / np.mean(e**2) ** 2)
        return VarianceSolution(estimate, rows, point, kurtosis, errors / np.sqrt(2))

    def maximise_ordinary(self, restricted: VarianceSolution[Point]) -> OrdinaryMaximum:
        return OrdinaryMaximum(restricted.estimate.llf, restricted.kurtosis)


def _solve(
    rows: Rows, uncorrelated: Uncorrelated, reml: bool, near: Autoregressive | None = None
) -> _Solution:
    recipe = rows.recipe
    model = AutoregressiveModel.of(rows, uncorrelated)
    roots: list[Root] = []
    if recipe.random:
        _check_whole_units(rows, uncorrelated.batch)
        groups = (near or fit_mixed(uncorrelated.rows, reml)).groups
        roots = list(groups.roots) if groups else []
    function = model.deviance(recipe, roots, reml)
    starts = _starts(function, model.parameters(recipe, roots))
    if recipe.random or recipe.log_variance:
        _check_identified(function, starts[-1], model, rows)
    point = lowest(function, starts)
    ordinary = np.nan if reml else point.deviance
    if reml:
        with suppress(Collapse, NoConvergence):
            others = starts if recipe.random else ()
            ordinary = lowest(
                replace(function, is_restricted=False), [point.free, *others]
            ).deviance
    return _solution(rows, model, point, uncorrelated.estimate.half_log_weights - ordinary / 2)


def _starts(function: Deviance, near: CovarianceParameters) -> list[Array]:
    parametrisation = function.parametrisation

    def start(rho: float, share: float = 1.0) -> Array:
        roots = [Root(axes.fitted.axes, share * axes.units) for axes in parametrisation.groups]
        return parametrisation.free(CovarianceParameters(roots, rho, near.slopes))

    if near.roots:
        return [start(*pair) for pair in GROUPED_STARTS]
    grid = SIGNED_GRID if parametrisation.rho_range == "signed" else POSITIVE_GRID
    points = filter(None, (function.at(start(rho)) for rho in grid))
    return [min(points, key=lambda point: point.deviance).free]


def _check_whole_units(rows: Rows, batch: Batch) -> None:
    recipe = rows.recipe
    previous = autoregression_of(recipe).chain(batch.chunk, recipe.scope).previous
    for grouping, members in zip(recipe.groupings, batch.members, strict=True):
        if (members.codes != members.codes[previous]).any():
            raise ProbregError(
                f"With {option('correlation')}, each level of a random effect must hold whole "
                f"units, and {grouping.name!r} changes along time. If time runs within it, name it "
                f"in {option('panel')}; or else make it a term, as in 'y ~ x + C(g)'."
            )


def _check_identified(
    function: Deviance, free: Array, model: AutoregressiveModel, rows: Rows
) -> None:
    """Refuse parameters that can change with no change in the residuals' covariance.

    Their changes of V are then dependent, and so are those of any responses' sums of squares.
    """
    pairs = model.pairs
    batch = model.uncorrelated.batch
    rank = pairs.width - 1
    count = min(int(np.sqrt(2 * len(free))) + 3, batch.size - rank)
    responses = np.random.default_rng(PROBE_SEED).standard_normal((count, batch.size))
    now = np.vstack([pairs.now[:rank], responses, pairs.now[pairs.width :]])
    previous = autoregression_of(rows.recipe).chain(batch.chunk, rows.recipe.scope).previous
    probed = replace(function, likelihood=replace(pairs, now=now, before=now[:, previous]))
    changes = [*gram_changes(evaluated(probed, free))[:, rank:, rank:]]
    changes += [] if function.is_scale_known else [np.eye(count)]
    flat = np.reshape(changes, (len(changes), -1))
    sizes = np.linalg.svd(flat, compute_uv=False)
    if len(sizes) == len(flat) and sizes[-1] > DEPENDENT * sizes[0]:
        return
    recipe = rows.recipe
    others = [f"the random effects of {grouping.name!r}" for grouping in recipe.random]
    others += ["the variance model"] if recipe.log_variance else []
    times = autoregression_of(recipe).timing.time.evaluate(batch.chunk, recipe.scope)
    seen = listing(sorted(times.labelled().levels))
    raise ProbregError(
        f"The times {seen} are too few within the units to tell the errors' correlation from "
        f"{' and '.join(others)}. Keep one of those, or use "
        f"{option('correlation', 'unstructured')} alone."
    )


def _solution(rows: Rows, model: AutoregressiveModel, point: Point, llf: float) -> _Solution:
    function = point.function
    uncorrelated = model.uncorrelated
    parameters = point.parameters
    roots = [root.with_exact_zeros(function.nobs) for root in parameters.roots]
    whitened = WhitenedPairs(model.pairs, parameters._replace(roots=roots))
    rows = rows.under(correlation=replace(autoregression_of(rows.recipe), rho=parameters.rho))
    if log_variance := rows.recipe.log_variance:
        rows = rows.under(
            log_variance=replace(log_variance, gamma=model.slope_basis @ parameters.slopes)
        )
    root = error_root(point)
    changes = np.tensordot(root, gram_changes(point), 1)
    r = whitened.r @ uncorrelated.to_shifted
    fields: dict[str, Any] = fields_at(uncorrelated.estimate, r) | {
        "recipe": rows.recipe,
        "ssr": float(r[-1, -1] ** 2),
        "maximised_llf": llf,
        "totals": uncorrelated.totals(),
        "is_restricted": function.is_restricted,
        "covariance_changes": with_scale_profiled(
            changes, np.inf if function.is_scale_known else point.df
        ),
        "excess": np.empty((0, 0)),
    }
    estimate = _with_groups(fields, whitened, model) if roots else Autoregressive(**fields)
    errors = [function.parametrisation.change(point.free, step) for step in root]
    errors = [error._replace(slopes=model.slope_basis @ error.slopes) for error in errors]
    estimate = replace(estimate, excess=excess(estimate, rows, errors, _of_errors))
    return _Solution(estimate, rows, point, root)


def _with_groups(
    fields: dict[str, Any], whitened: WhitenedPairs, model: AutoregressiveModel
) -> AutoregressiveMixed:
    pooled = model.uncorrelated.estimate
    # Each of the design's columns, aliased or not, and the response are made of the pairs' columns.
    to_columns = np.pad(pooled.coordinates.r, (0, 1))
    to_columns[:, -1] = model.uncorrelated.to_shifted[:, -1]
    fits = [np.tensordot(to_columns.T, fit, 1) for fit in whitened.fits]
    terms = [members.values for members in model.pairs.members]
    return AutoregressiveMixed(
        **fields,
        groups=GroupEffects.of(whitened.system, fits, fields["coef"]),
        unwhitened_grams=[inner(values, values) for values in terms],
    )


def _of_errors(batch: Batch, q: Array) -> Callable[[CovarianceChange], Array]:
    """Give the change in the whitened errors' covariance, times q.

    Whitening multiplies by a bidiagonal L. If that changes by dL, the covariance changes by
    -(dL·L⁻¹ + its transpose). A change of the weights counts as one of L.
    """
    innovations = batch.decorrelator
    assert isinstance(innovations, Innovations)
    previous, steps, _ = innovations.chain
    phi, sds = innovations.phi, innovations.sds
    phi_slopes = power_slopes(autoregression_of(batch.recipe).rho, steps, phi)
    log_variance = batch.recipe.log_variance
    z = log_variance.columns(batch) if log_variance else np.empty((0, batch.size))
    later = np.flatnonzero(steps)
    coloured = innovations.solved(q)

    def times(change: CovarianceChange) -> Array:
        of_phi = change.rho * phi_slopes / sds**3
        of_weights = -change.slopes @ z / 2
        diagonal = phi * of_phi + of_weights / sds
        below = -of_phi - phi * of_weights[previous] / sds
        transposed = diagonal * q
        transposed[:, previous[later]] += (below * q)[:, later]
        product = diagonal * coloured + below * coloured.take(previous, axis=1)
        return -product - innovations.solved(transposed, transposed=True)

    return times
