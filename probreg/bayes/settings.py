"""A Bayesian model's priors and likelihood, with defaults that scale with the data."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from probreg import priors as families
from probreg.core.arrays import Array, column_squares
from probreg.design.design import term_name
from probreg.diagnostics.evidence import Evidence
from probreg.errors import ProbregError, check_choice, nearest
from probreg.inference.estimate import Estimate
from probreg.inference.storage import Record, plain
from probreg.inference.variance import centred_columns
from probreg.priors import (
    Exponential,
    Flat,
    HalfCauchy,
    HalfNormal,
    Horseshoe,
    Jeffreys,
    Laplace,
    Normal,
    Prior,
    StudentT,
)

ROWWISE_ROWS, ROWWISE_CELLS = (
    50_000,
    5_000_000,
)  # for a likelihood that reads every row at each step
WIDTH = 10  # of a default prior, in units of the largest value that the coefficient can have
VARIANCE_WIDTH = 5
NU_PRIOR = {"alpha": 2.0, "beta": 0.1}  # a gamma prior on Student-t's df (Juárez and Steel 2010)
_FOR_COEFFICIENTS = (Flat, Normal, StudentT, Laplace, Horseshoe)
_FOR_SIGMA = (Flat, Jeffreys, HalfNormal, HalfCauchy, Exponential)


@dataclass(frozen=True)
class Settings:
    """What, besides the fit, defines a posterior."""

    likelihood: str
    coef: dict[str, Prior]  # for each column that is not aliased
    centred: bool  # whether the intercept's prior is on the mean response at the predictors' means
    sigma: Prior | None  # None under known weights, where σ is 1
    gamma: dict[str, Prior]  # for the variance model's slopes, if they are sampled
    z_means: Array  # of the variance model's shifted columns, but the intercept
    chosen: tuple[str, ...]  # the names whose priors are the user's

    @property
    def rowwise(self) -> bool:
        return self.likelihood == "student" or bool(self.gamma)

    @property
    def shrunk(self) -> list[str]:
        """The columns under a horseshoe."""
        return [name for name, prior in self.coef.items() if isinstance(prior, Horseshoe)]

    def record(self) -> Record:
        def spelt(prior: Prior) -> list[Any]:
            return [type(prior).__name__, *astuple(prior)]

        groups = {
            group: {name: spelt(p) for name, p in getattr(self, group).items()}
            for group in ("coef", "gamma")
        }
        return plain(self) | groups | {"sigma": self.sigma and spelt(self.sigma)}

    @classmethod
    def from_record(cls, record: Record) -> "Settings":
        known = {name: getattr(families, name) for name in families.__all__}

        def built(spelt: list[Any]) -> Prior:
            return known[spelt[0]](*spelt[1:])

        groups: Record = {
            group: {name: built(p) for name, p in record[group].items()}
            for group in ("coef", "gamma")
        }
        groups["sigma"] = record["sigma"] and built(record["sigma"])
        return cls(**record | groups)


def settle_priors(
    evidence: Evidence, priors: Any, sigma: Any, variance: Any, likelihood: str
) -> Settings:
    estimate = evidence.estimate
    check_choice("likelihood", likelihood, ("normal", "student"))
    if not estimate.ssr and not estimate.known:
        raise ProbregError(
            "The fit is perfect, so σ has no posterior. Use the least-squares coefficients."
        )
    used, spread = estimate.census.used, estimate.recipe.spread
    few_rows = used <= ROWWISE_ROWS and used * estimate.solution.rank <= ROWWISE_CELLS
    if likelihood == "student" and not few_rows:
        raise ProbregError(
            "A Student-t likelihood reads every row at each step, and is limited to "
            f"{ROWWISE_ROWS:,} rows and {ROWWISE_CELLS:,} cells. Fit a sample, or use "
            'likelihood="normal".'
        )
    given = _given(estimate, priors)
    size = _response_size(estimate)
    defaults = _defaults(estimate, size)
    chosen = [*given]
    if sigma is not None:
        if estimate.known:
            raise ProbregError("Known weights fix σ at 1, so it takes no prior. Drop sigma_prior=.")
        chosen.append("(sigma)")
        _check_family("sigma_prior", sigma, _FOR_SIGMA)
    elif not estimate.known:
        sigma = Exponential(np.sqrt(estimate.nobs) / size)
    gamma, z_means = {}, np.empty(0)
    if spread and few_rows:
        z_means, basis = centred_columns(evidence.rows)
        sds = VARIANCE_WIDTH * np.sqrt(estimate.nobs * column_squares(basis.T))
        gamma = {
            name: variance or Normal(0, sd) for name, sd in zip(spread.names[1:], sds, strict=True)
        }
    if variance is not None:
        _check_family("variance_prior", variance, (Normal,))
        if not gamma:
            raise ProbregError(
                "variance_prior= needs a variance model that is sampled, and this has none."
            )
    centred = "Intercept" in defaults and "Intercept" not in given
    return Settings(likelihood, defaults | given, centred, sigma, gamma, z_means, tuple(chosen))


def _check_family(what: str, prior: Any, allowed: tuple[type, ...]) -> None:
    if not isinstance(prior, allowed):
        names = ", ".join(family.__name__ for family in allowed)
        raise ProbregError(
            f"{what} cannot be {prior!r}. Use one of probreg.priors' {names}, with its brackets."
        )


def _given(estimate: Estimate, priors: Any) -> dict[str, Prior]:
    design, kept = estimate.recipe.design, [estimate.names[at] for at in estimate.solution.kept]
    if priors is None:
        return {}
    if not isinstance(priors, Mapping):
        _check_family("priors", priors, _FOR_COEFFICIENTS)
        return {name: priors for name in kept if name != "Intercept" or priors == Flat()}
    terms = {
        term_name(term): [design.names[at] for at in own]
        for term, own in design.term_columns.items()
    }
    given: dict[str, Prior] = {}
    for name, prior in sorted(priors.items(), key=lambda item: item[0] in design.names):
        if name not in design.names and name not in terms:
            advice = "Use sigma_prior= for σ." if name == "sigma" else nearest(name, design.names)
            raise ProbregError(f"There is no coefficient {name!r} to put a prior on. {advice}")
        _check_family(f"The prior of {name!r}", prior, _FOR_COEFFICIENTS)
        columns = [column for column in terms.get(name, [name]) if column in kept]
        if not columns:
            raise ProbregError(
                f"{name!r} is aliased and not estimated, so it takes no prior. Remove it."
            )
        for column in columns:
            given[column] = prior
    if given.get("Intercept") == Horseshoe():
        raise ProbregError(
            "A horseshoe shrinks slopes, not the intercept. Give that another prior."
        )
    return given


def _response_size(estimate: Estimate) -> float:
    """Give the weighted length of the response, about its mean if there is an intercept."""
    solution = estimate.solution
    fitted = solution.fitted[:, 0] + solution.ones * solution.shift[-1]
    explained = estimate.ess if estimate.names[0] == "Intercept" else fitted @ fitted
    return float(np.sqrt(max(explained + estimate.ssr, estimate.nobs * estimate.known)))


def _defaults(estimate: Estimate, size: float) -> dict[str, Prior]:
    """Make each prior wide against sd(y) over the sd that the other columns leave of its own.

    No least-squares slope can exceed that ratio. The usual sd(y)/sd(x) has no such guarantee, and
    is far too tight for collinear and polynomial terms.
    """
    solution = estimate.solution
    sds = WIDTH * size * np.sqrt(column_squares(solution.loadings.T))
    priors: dict[str, Prior] = {estimate.names[at]: Normal(0, sds[at]) for at in solution.kept}
    if "Intercept" in priors:
        priors["Intercept"] = Normal(
            solution.mean_response, WIDTH * size / np.sqrt(solution.weight)
        )
    return priors
