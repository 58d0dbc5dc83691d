"""The posterior beside least squares, and why the two differ where they do."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from probreg.bayes.settings import Settings
from probreg.errors import listing
from probreg.inference.covariance import Covariance, classical
from probreg.inference.estimate import Estimate
from probreg.inference.records import estimates_table
from probreg.priors import Flat, Horseshoe, Jeffreys, Laplace, Normal, Prior, StudentT

NEGLIGIBLE = 0.1  # a shift in standard errors, or the log of a ratio of interval widths
MONTE_CARLO = 4.0  # standard errors of the simulation


def side_by_side(
    estimate: Estimate, covariance: Covariance, posterior: pd.DataFrame, alpha: float
) -> pd.DataFrame:
    """Join a posterior's table, whose last row is σ, with least squares."""
    errors, df = covariance.of_coefficients(estimate), max(estimate.df_resid, 1)
    ls = estimates_table(posterior.index[:-1], estimate.params, errors, covariance.df, alpha)[
        ["estimate", "std_error", "lower", "upper"]
    ]
    sigma = np.sqrt(estimate.scale)
    ends = sigma * np.sqrt(df / special.chdtri(df, [alpha / 2, 1 - alpha / 2]))
    ls.loc[posterior.index[-1]] = (
        [1.0, 0.0, 1.0, 1.0] if estimate.known else [sigma, sigma / np.sqrt(2 * df), *ends]
    )
    shift = (posterior["estimate"] - ls["estimate"]) / ls["std_error"]
    ratio = posterior["std_error"] / ls["std_error"]
    widths = np.abs(np.log((posterior["upper"] - posterior["lower"]) / (ls["upper"] - ls["lower"])))
    noise = MONTE_CARLO / np.sqrt(posterior["ess_bulk"])
    # Weak priors on σ differ by about one df, and σ's posterior mean lies above its estimate.
    skew = np.r_[np.zeros(len(errors)), 2.5 / np.sqrt(df)]
    differs = (shift.abs() > NEGLIGIBLE + noise * ratio + skew) | (
        widths > NEGLIGIBLE + noise + 2 / df
    )
    columns = {
        "ls_estimate": ls["estimate"],
        "ls_std_error": ls["std_error"],
        "posterior_mean": posterior["estimate"],
        "posterior_sd": posterior["std_error"],
        "shift": shift,
        "sd_ratio": ratio,
        "ls_lower": ls["lower"],
        "ls_upper": ls["upper"],
        "posterior_lower": posterior["lower"],
        "posterior_upper": posterior["upper"],
    }
    return pd.DataFrame(columns | {"agrees": ~differs})


def reasons(
    estimate: Estimate, covariance: Covariance, settings: Settings, posterior: pd.DataFrame
) -> Iterator[str]:
    """Separate the causes: against classical errors, only the priors and likelihood are left."""
    shown, plain = (
        side_by_side(estimate, c, posterior, 0.05) for c in (covariance, classical(estimate))
    )
    if shown["agrees"].all():
        yield (
            "The posterior agrees with least squares on every term: any difference is small, or "
            "Monte Carlo error."
        )
        return
    if len(robust := shown.index[~shown["agrees"] & plain["agrees"]]):
        yield (
            f"For {listing(robust)} the estimates agree but the intervals do not: the "
            f"least-squares errors are robust ({covariance.description}), and the likelihood does "
            "not reflect that."
        )
    if not len(rest := shown.index[~shown["agrees"] & ~plain["agrees"]]):
        return
    moved = plain.loc[rest, "shift"].abs().max()
    causes = []
    if informative := _informative(settings, plain):
        causes.append(
            f"the prior on {listing(informative)} is informative, and correlated terms move with it"
        )
    if settings.likelihood == "student":
        causes.append(
            "the Student-t likelihood discounts outlying rows, and its sigma is a scale, not an sd"
        )
    if settings.gamma:
        causes.append(
            "the likelihood samples the variance model, which least squares holds at its estimate"
        )
    causes = causes or [
        "with so few rows even weak priors count"
        if not settings.chosen
        else "the priors are informative together"
    ]
    yield (
        f"The posterior differs from least squares for {listing(rest)} (shifts of up to "
        f"{moved:.1f} standard errors), because {'; and '.join(causes)}."
    )


def _informative(settings: Settings, table: pd.DataFrame) -> list[str]:
    """Name the user's priors that pull on the posterior."""
    names = [
        n for n in settings.chosen if n in settings.coef and _pulls(settings.coef[n], table.loc[n])
    ]
    is_own = "(sigma)" in settings.chosen and not isinstance(settings.sigma, Flat | Jeffreys)
    return names + [table.index[-1]] * (is_own and not table["agrees"].iloc[-1])


def _pulls(prior: Prior, row: pd.Series) -> bool:
    """Tell whether a prior is narrow against the data, or far from it."""
    match prior:
        case Normal(mu, scale) | StudentT(_, mu, scale) | Laplace(mu, scale):
            gap = max(
                abs(row["ls_estimate"] - mu) / scale, 1 if isinstance(prior, Laplace) else 0.25
            )
            return bool(gap * row["ls_std_error"] / scale > NEGLIGIBLE / 2)
    return isinstance(prior, Horseshoe)
