"""A posterior in coordinates where it is close to a standard normal, whatever the data's units.

θ is the whitened coefficients' distance from a centre, in units of a rough σ. Each prior is a
standard one on offset + rows·θ. With a normal likelihood and fixed weights, nothing here grows
with the rows. Under a sandwich or Student-t errors, θ is also transformed so that its likelihood is
spherical.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probreg.bayes.model.bounds import Walls
from probreg.bayes.model.density import (
    Density,
    FamilyFactor,
    HorseshoeFactor,
    RowLikelihood,
    SandwichLikelihood,
    SigmaFactor,
    SummaryLikelihood,
    VarianceFactor,
)
from probreg.bayes.model.draws import Parameters
from probreg.bayes.model.gaussian import Gaussian, GriddedCdf, SigmaMarginal
from probreg.bayes.model.modes import StandardPriors, gaussian_modes, weighed
from probreg.bayes.model.observations import Observations
from probreg.bayes.model.sandwich import Sandwich, models_dependence
from probreg.bayes.model.settings import SampledVariance, Settings, free_rows
from probreg.bayes.model.student import StudentMode, student_modes
from probreg.estimators.estimate import Estimate, GetRows
from probreg.estimators.resistant.majority import Line
from probreg.numerics.arrays import Array, column_squares
from probreg.priors import Horseshoe, Improper, Jeffreys, Located, SigmaPrior

ONE_SD = (0.16, 0.5, 0.84)  # a normal's distribution function at -1, 0 and 1
CONSTANT = 1e-8  # an sd below this share of a column's size is rounding error


@dataclass(frozen=True, eq=False)
class Geometry:
    """The density to sample, and the map back to the fit's coordinates."""

    density: Density
    log_sigma: GriddedCdf | None  # under the density's `gaussian`
    centre: Array  # whitened, from least squares
    unit: float
    has_rival_mode: bool  # one that matters, and that the sampler will not reach
    standard: StandardPriors  # the priors that have a centre and a scale
    log_evidence: float  # roughly the log of the priors' mean under the likelihood
    root: Array | None = None  # takes the place of `unit` for θ
    log_scale: GriddedCdf | None = None  # of a sandwich's s, under the density's `gaussian`
    has_rival_line: bool = False  # a mode like that, but of a Student-t likelihood
    majority: Line | None = None  # the rows', where that likelihood may leave it

    def whitened(self, theta: Array) -> Array:
        """Map θ to the fit's coordinates. This serves arrays and tensors alike."""
        if self.root is None:
            return self.centre + self.unit * theta
        return self.centre + theta @ self.root.T

    def in_fit_units(self, sampled: Parameters) -> Parameters:
        return replace(sampled, theta=self.whitened(sampled.theta), sigma=self.unit * sampled.sigma)


class RoughFit(NamedTuple):
    """Whitened coefficients, less the fit's, and the scale and the tails of the errors."""

    centre: Array
    scale: float
    root: Array | None = None  # of their covariance, if that is not scale²·I
    nu: float = 1.0


class PriorTargets(NamedTuple):
    """What the priors are on, as values + rows·θ."""

    values: Array
    rows: Array


def geometry_of(estimate: Estimate, settings: Settings, get_rows: GetRows) -> Geometry:
    if settings.sandwich:
        return _sandwich_geometry(estimate, settings, settings.sandwich)
    rows = None
    if settings.is_rowwise:
        rows = get_rows().total(
            lambda batch: Observations.of(estimate, settings, batch), width=estimate.rank
        )
    return geometry_of_rows(estimate, settings, rows)


def geometry_of_rows(estimate: Estimate, settings: Settings, rows: Observations | None) -> Geometry:
    """Give the geometry with no sandwich. `rows` is None unless each step reads the rows."""
    if rows is None or not settings.is_student:
        return _around(_least_squares(estimate), estimate, settings, rows)
    search = student_modes(estimate, rows)
    candidates = []
    for mode in search.modes:
        rough = RoughFit(mode.centre, mode.scale, mode.root, mode.nu)
        geometry = _around(rough, estimate, settings, rows)
        log_mass = mode.log_mass + geometry.log_evidence
        candidates.append(_Candidate(replace(mode, log_mass=log_mass), geometry))
    modes = weighed(candidates)
    return replace(
        modes.heaviest.geometry, has_rival_line=modes.has_rival, majority=search.majority
    )


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A mode of a Student-t likelihood, weighed under the priors, and the geometry around it."""

    mode: StudentMode
    geometry: Geometry

    @property
    def log_mass(self) -> float:
        return self.mode.log_mass

    def is_apart_from(self, other: "_Candidate") -> bool:
        return self.mode.is_apart_from(other.mode)


def _around(
    rough: RoughFit, estimate: Estimate, settings: Settings, rows: Observations | None
) -> Geometry:
    values, loadings = prior_targets(estimate, settings, rough.centre)
    loadings = loadings * rough.scale if rough.root is None else loadings @ rough.root
    coefficients = PriorTargets(values, loadings)
    standard = _standardised(settings, coefficients)
    modes = gaussian_modes(standard, _sigma_marginal(estimate, settings, rough.scale))
    best = modes.heaviest
    density = Density(
        gaussian=best.gaussian,
        likelihood=_likelihood(estimate, settings, rows, rough),
        sigma=_sigma_factor(settings.sigma, best.log_sigma, rough.scale),
        families=_family_factors(standard),
        horseshoe=_horseshoe_factor(estimate, settings, coefficients, rough.scale),
        variance=_variance_factor(estimate, settings.variance, rows),
        bounds=best.bounds,
    )
    return Geometry(
        density=density,
        log_sigma=best.log_sigma,
        centre=rough.centre,
        unit=float(rough.scale),
        has_rival_mode=modes.has_rival,
        standard=standard,
        log_evidence=best.log_mass,
        root=rough.root,
    )


def _sandwich_geometry(estimate: Estimate, settings: Settings, sandwich: Sandwich) -> Geometry:
    """Give the sandwich's scale s the part that σ has in a plain posterior, and set σ apart."""
    centre, unit, *_ = _least_squares(estimate)
    unscaled = prior_targets(estimate, settings, centre)
    coefficients = PriorTargets(unscaled.values, unscaled.rows @ sandwich.root)
    standard = _standardised(settings, coefficients)
    # s has the posterior that σ would have under Jeffreys' prior, given df residuals of size 1.
    of_theta = SummaryLikelihood(sandwich.df + estimate.rank, sandwich.df)
    modes = gaussian_modes(standard, SigmaMarginal(Jeffreys(), of_theta.nobs, of_theta.ssr, 1))
    best = modes.heaviest
    assert best.log_sigma is not None
    low, median, high = best.log_sigma.quantiles(ONE_SD)
    of_sigma = SummaryLikelihood(float(estimate.df_resid), estimate.ssr / unit**2)
    log_sigma = None
    if settings.sigma:
        marginal = _sigma_marginal(estimate, settings, unit)
        log_sigma = marginal.tabulated(Gaussian.flat(estimate.rank))
    density = Density(
        gaussian=best.gaussian,
        likelihood=SandwichLikelihood(of_theta, of_sigma, median, (high - low) / 2),
        sigma=_sigma_factor(settings.sigma, log_sigma, unit),
        families=_family_factors(standard),
        horseshoe=_horseshoe_factor(estimate, settings, coefficients, unit),
        variance=None,
        bounds=best.bounds,
    )
    return Geometry(
        density=density,
        log_sigma=log_sigma,
        centre=centre,
        unit=float(unit),
        has_rival_mode=modes.has_rival,
        standard=standard,
        log_evidence=best.log_mass,
        root=sandwich.root,
        log_scale=best.log_sigma,
    )


def horseshoe_scales(estimate: Estimate) -> Array:
    """Give 1/(√n·sd(x)) for each kept column, or 1/‖x‖ for a constant one."""
    coordinates = estimate.coordinates
    is_varying = estimate.sds > CONSTANT * estimate.typical
    sizes = np.where(is_varying, estimate.sds, estimate.typical)[coordinates.kept]
    return 1 / (sizes * np.sqrt(coordinates.weight))


def _sigma_marginal(estimate: Estimate, settings: Settings, unit: float) -> SigmaMarginal:
    return SigmaMarginal(settings.sigma, free_rows(estimate), ssr=free_rows(estimate), unit=unit)


def _least_squares(estimate: Estimate) -> RoughFit:
    scale = 1.0 if estimate.is_scale_known else np.sqrt(estimate.ssr / free_rows(estimate))
    return RoughFit(np.zeros(estimate.rank), scale)


def _likelihood(
    estimate: Estimate, settings: Settings, rows: Observations | None, rough: RoughFit
) -> SummaryLikelihood | RowLikelihood:
    nobs = float(free_rows(estimate))
    if rows is None:
        return SummaryLikelihood(nobs, estimate.ssr / rough.scale**2)
    e = (rows.e - rough.centre @ rows.q) / rough.scale
    q = rows.q if rough.root is None else (rough.root.T / rough.scale) @ rows.q
    return RowLikelihood(nobs, rows.counts, e, q, settings.is_student, float(np.log(rough.nu)))


def prior_targets(estimate: Estimate, settings: Settings, centre: Array) -> PriorTargets:
    """Give what the priors are on, for a θ that is in the fit's own whitened units."""
    coordinates = estimate.coordinates
    values = estimate.params[coordinates.kept]
    rows = coordinates.loadings[coordinates.kept]
    if settings.is_centred:
        values[0], rows[0] = at_the_means(estimate)
    return PriorTargets(values + rows @ centre, rows)


def at_the_means(estimate: Estimate) -> tuple[float, Array]:
    """Give the fitted mean at the predictors' means, and its whitened direction."""
    coordinates = estimate.coordinates
    if not models_dependence(estimate):
        return estimate.mean_response, coordinates.ones / coordinates.weight
    return estimate.response_shift + estimate.mean_fit, coordinates.means @ coordinates.basis


def _standardised(settings: Settings, coefficients: PriorTargets) -> StandardPriors:
    is_located = [isinstance(prior, Located) for prior in settings.coef.values()]
    priors = [prior for prior in settings.coef.values() if isinstance(prior, Located)]
    centres = np.array([prior.mu for prior in priors])
    scales = np.array([prior.scale for prior in priors])
    offset = (coefficients.values[is_located] - centres) / scales
    rows = coefficients.rows[is_located] / scales[:, None]
    walls = Walls.of(list(settings.coef.values()))
    return StandardPriors(priors, offset, rows, walls and walls.through(*coefficients))


def _family_factors(standard: StandardPriors) -> dict[str, FamilyFactor]:
    factors = {}
    for family in Located.__subclasses__():  # in a fixed order, so that models share their code
        members = [row for row, prior in enumerate(standard.priors) if isinstance(prior, family)]
        if members:
            shapes = {
                name: np.array([standard.priors[row].pymc_arguments[name] for row in members])
                for name in family.pymc_names
                if name not in family.standard
            }
            factors[family.__name__] = FamilyFactor(
                family, standard.offset[members], standard.rows[members], shapes
            )
    return factors


def _sigma_factor(
    prior: SigmaPrior | None, log_sigma: GriddedCdf | None, unit: float
) -> SigmaFactor | None:
    if prior is None or log_sigma is None:
        return None
    low, median, high = log_sigma.quantiles(ONE_SD)
    relative_unit = 1.0 if isinstance(prior, Improper) else unit / prior.scale
    return SigmaFactor(type(prior), relative_unit, median, (high - low) / 2)


def _horseshoe_factor(
    estimate: Estimate, settings: Settings, coefficients: PriorTargets, unit: float
) -> HorseshoeFactor | None:
    is_shrunk = [isinstance(prior, Horseshoe) for prior in settings.coef.values()]
    if not any(is_shrunk):
        return None
    std_errors = np.sqrt(column_squares(coefficients.rows.T))
    rows = coefficients.rows / std_errors[:, None]
    return HorseshoeFactor(
        offset=(coefficients.values / std_errors)[is_shrunk],
        rows=rows[is_shrunk],
        inverse=np.linalg.inv(rows)[:, is_shrunk],
        scale=(unit * horseshoe_scales(estimate) / std_errors)[is_shrunk],
    )


def _variance_factor(
    estimate: Estimate, variance: SampledVariance | None, rows: Observations | None
) -> VarianceFactor | None:
    log_variance = estimate.recipe.log_variance
    if variance is None or log_variance is None or rows is None:
        return None
    assert variance.basis is not None  # only a saved posterior lacks it, and that has no rows
    basis = np.sqrt(2) * variance.basis  # the information on γ is Z'Z/2
    return VarianceFactor(
        z=basis.T @ rows.z,
        centre=log_variance.gamma[1:],
        basis=basis,
        prior_means=np.array([prior.mu for prior in variance.priors.values()]),
        prior_sds=np.array([prior.sd for prior in variance.priors.values()]),
    )
