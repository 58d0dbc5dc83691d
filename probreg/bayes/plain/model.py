"""The plain, row-wise PyMC model, in the user's own coefficients, for users to extend."""

from dataclasses import dataclass

import numpy as np

from probreg.bayes.correlated.likelihood import all_rows
from probreg.bayes.correlated.whitening import visits_of
from probreg.bayes.importing import importing
from probreg.bayes.model.geometry import horseshoe_scales
from probreg.bayes.model.observations import (
    ByRow,
    split_members,
    stacked_members,
)
from probreg.bayes.model.settings import Settings
from probreg.bayes.nuts.pymc_model import double_precision
from probreg.bayes.plain.correlation import given_earlier, visit_sds
from probreg.bayes.plain.groups import check_proper, effects_by_row
from probreg.bayes.plain.whitening import whitening_of
from probreg.bayes.pymc_priors import (
    HORSESHOE_SCALE_PRIOR,
    NU_PRIOR,
    Tensor,
    form_of,
    random_variable,
    random_vector,
    vector_distribution,
)
from probreg.design.recipe import Batch
from probreg.design.rows import Rows, check_repeatable
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array, or_ones
from probreg.priors import Horseshoe, Improper, SigmaPrior

with importing():
    import pymc as pm
    import pytensor.tensor as pt


@dataclass(frozen=True, eq=False)
class _PlainRows(ByRow):
    """Rows in the user's units, neither shifted nor whitened."""

    y: Array
    x: Array
    z: Array  # the columns of a sampled variance model
    precision: Array  # without the part that a sampled variance model gives
    codes: Array  # of the groups
    terms: Array  # that the groups' effects multiply


def plain_model(estimate: Estimate, settings: Settings, rows: Rows) -> pm.Model:
    """Build y ~ Normal(X·coef + effects, σ/√w). Rows with frequency weights are repeated."""
    check_proper(estimate)
    if estimate.recipe.has_sampling_weights:
        raise ProbregError(
            "A model of the rows would ignore the survey's weights and design. Use bayes(), which "
            "allows for them, or build your own model on design_matrix()."
        )
    check_repeatable(rows, "PyMC")
    data = _plain_rows(estimate, settings, rows)
    coords = {"term": list(settings.coef)}  # rows have no labels, so that set_data needs none
    with double_precision(), pm.Model(coords=coords, model=None) as model:
        sd, by_visit = _error_sds(settings)
        coef = _coefficients(estimate, settings, _shrunk_sds(estimate, settings, sd))
        fixed_part = pm.Data("X", data.x.T, dims=("row", "term")) @ coef
        members = split_members(estimate, data.codes, data.terms)
        mean = sum(effects_by_row(estimate, settings.groups, members), start=fixed_part)
        if by_visit is not None:
            sd = by_visit[visits_of(all_rows(rows))]
        if estimate.recipe.has_given_precisions or estimate.recipe.log_variance:
            sd = sd / pt.sqrt(pm.Data("weights", data.precision, dims="row"))
        if settings.variance:
            model.add_coord("variance_term", list(settings.gamma))
            gamma = random_vector("gamma", list(settings.gamma.values()), dims="variance_term")
            sd = sd * pt.exp(pm.Data("Z", data.z.T, dims=("row", "variance_term")) @ gamma / 2)
        if settings.correlation:
            given = given_earlier(all_rows(rows), settings.correlation, (data.y - mean) / sd)
            mean, sd = mean + sd * given.mean, sd * given.sd
        if settings.is_student:
            nu = random_variable("nu", NU_PRIOR)
            pm.StudentT("y", nu=nu, mu=mean, sigma=sd, observed=data.y, dims="row")
        else:
            pm.Normal("y", mean, sd, observed=data.y, dims="row")
    return model


def _plain_rows(estimate: Estimate, settings: Settings, rows: Rows) -> _PlainRows:
    def repeated(batch: Batch) -> _PlainRows:
        is_sampled = settings.variance or settings.has_visit_sds
        precision = batch.given_precision if is_sampled else batch.precision
        codes, terms = stacked_members(batch)
        distinct = _PlainRows(
            y=batch.response,
            x=batch.unshifted().dense[estimate.coordinates.kept],
            z=settings.z_of(batch),
            precision=or_ones(precision, batch.size),
            codes=codes,
            terms=terms,
        )
        if batch.counts is None:
            return distinct
        return distinct.take(np.repeat(np.arange(batch.size), batch.counts.astype(int)))

    if settings.correlation:  # a pass might reorder the units
        return repeated(all_rows(rows))
    return rows.total(repeated, width=estimate.coordinates.width)


def _error_sds(settings: Settings) -> tuple[Tensor, Tensor | None]:
    """Give σ, and each visit's sd if it has its own."""
    if not (settings.correlation and settings.has_visit_sds):
        return _sigma(settings.sigma), None
    sds = visit_sds(settings.correlation)
    sigma = pt.sqrt(pt.square(sds).mean())
    if settings.sigma is None:  # known weights leave only the sds' ratios
        return _sigma(None), sds / sigma
    return pm.Deterministic("sigma", sigma), sds


def _sigma(prior: SigmaPrior | None) -> Tensor:
    if prior is None:
        return pt.constant(1.0, dtype="float64")
    if not isinstance(prior, Improper):
        return random_variable("sigma", prior)
    sigma = pm.HalfFlat("sigma")
    if prior.power:
        pm.Potential(type(prior).__name__.lower(), prior.power * pt.log(sigma))
    return sigma


def _shrunk_sds(estimate: Estimate, settings: Settings, sigma: Tensor) -> Tensor:
    """Give the prior sds of the coefficients under a horseshoe, or a placeholder if none is."""
    if not settings.shrunk:
        return pt.ones(1)
    pm.modelcontext(None).add_coord("shrunk_term", settings.shrunk)
    tau = random_variable("tau", HORSESHOE_SCALE_PRIOR)
    count = len(settings.shrunk)
    local = random_variable("lambda", HORSESHOE_SCALE_PRIOR, shape=count, dims="shrunk_term")
    is_shrunk = [isinstance(prior, Horseshoe) for prior in settings.coef.values()]
    return tau * local * sigma * horseshoe_scales(estimate)[is_shrunk]


def _coefficients(estimate: Estimate, settings: Settings, shrunk_sds: Tensor) -> Tensor:
    """Make `coef` one free variable, so that a posterior's `idata` fits this model."""
    coordinates = estimate.coordinates
    priors = list(settings.coef.values())
    alike: dict[object, list[int]] = {}
    for column, prior in enumerate(priors):
        alike.setdefault(form_of(prior), []).append(column)
    families = list(alike.values())
    order = np.argsort(np.concatenate(families))  # from families back to columns
    whitening = whitening_of(estimate, settings)
    means = np.zeros(len(priors))  # the intercept's prior is on coef[0] + means·coef
    if settings.is_centred:
        means[1:] = (coordinates.shift + coordinates.means)[coordinates.kept[1:]]

    def prior_of(columns: list[int], sds: Tensor) -> Tensor:
        if isinstance(priors[columns[0]], Horseshoe):
            return pm.Normal.dist(0, sds, shape=len(columns))
        return vector_distribution([priors[column] for column in columns])

    @double_precision()  # PyMC calls these later, under the user's settings
    def dist(sds: Tensor, size: Tensor) -> Tensor:
        values = pt.concatenate([prior_of(columns, sds) for columns in families])[order]
        return values[0].inc(-means @ values)

    @double_precision()
    def logp(coef: Tensor, sds: Tensor) -> Tensor:
        values = coef[0].inc(means @ coef)
        terms = [pm.logp(prior_of(columns, sds), values[columns]) for columns in families]
        return pt.add(*(term.sum() for term in terms))

    def start(*_: Tensor) -> Tensor:
        return pt.as_tensor(whitening.start)

    return pm.CustomDist(
        "coef",
        shrunk_sds,
        dist=dist,
        logp=logp,
        support_point=start,
        signature="(h)->(k)",  # from the horseshoe's sds to all the coefficients
        default_transform=whitening,
        dims="term",
    )
