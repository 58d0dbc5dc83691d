"""The posterior beside least squares, and why the two differ where they do."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.bayes.posterior import PosteriorRecord
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.inference.tables import Intervals
from probreg.priors import Improper

NEGLIGIBLE = 0.1  # a shift in standard errors, or the log of a ratio of interval widths
MONTE_CARLO = 4.0  # standard errors of the simulation
# Weak priors on σ differ by about one df, and σ's posterior mean lies above its estimate.
SIGMA_SHIFT = 2.5  # over √df, in standard errors
SIGMA_WIDENING = 2.0  # over df, in the log of a width


@dataclass(frozen=True)
class Disagreement:
    """The parameters on which a posterior and least squares differ, by cause."""

    by_covariance: list[str]  # which agree under classical standard errors
    by_model: list[str]  # the rest, for which only the priors and the likelihood are left
    largest_shift: float  # among those, in the standard errors that the likelihood assumes
    informative: list[str]  # the parameters on which the user's priors pull


def side_by_side(
    posterior: PosteriorRecord, covariance: Covariance, alpha: float = 0.05
) -> pd.DataFrame:
    """Give a row for each column, and then one for σ."""
    bayes = posterior.table(alpha)
    df = max(posterior.estimate.df_resid, 1)
    ls = _least_squares(covariance, bayes.index, df, alpha)
    shift = (bayes["estimate"] - ls["estimate"]) / ls["std_error"]
    sd_ratio = bayes["std_error"] / ls["std_error"]
    widening = np.log((bayes["upper"] - bayes["lower"]) / (ls["upper"] - ls["lower"]))
    noise = MONTE_CARLO / np.sqrt(bayes["ess_bulk"])
    allowance = np.where(bayes.index == posterior.sigma_name, SIGMA_SHIFT / np.sqrt(df), 0)
    tail_df = np.full(len(bayes), float(df))
    if sandwich := posterior.settings.sandwich:
        tail_df[:-1] = min(df, sandwich.df)  # heavy tails make quantiles noisy
    is_shifted = shift.abs() > NEGLIGIBLE + noise * sd_ratio + allowance
    is_resized = widening.abs() > NEGLIGIBLE + noise + SIGMA_WIDENING / tail_df
    columns = {
        "ls_estimate": ls["estimate"],
        "ls_std_error": ls["std_error"],
        "posterior_mean": bayes["estimate"],
        "posterior_sd": bayes["std_error"],
        "shift": shift,
        "sd_ratio": sd_ratio,
        "ls_lower": ls["lower"],
        "ls_upper": ls["upper"],
        "posterior_lower": bayes["lower"],
        "posterior_upper": bayes["upper"],
        "agrees": ~(is_shifted | is_resized),
    }
    return pd.DataFrame(columns)


def disagreement(posterior: PosteriorRecord, covariance: Covariance) -> Disagreement:
    differs = ~side_by_side(posterior, covariance)["agrees"]
    assumed = covariance if posterior.settings.sandwich else classical(posterior.estimate)
    plain = side_by_side(posterior, assumed)
    by_model = plain[differs & ~plain["agrees"]]
    return Disagreement(
        by_covariance=list(plain.index[differs & plain["agrees"]]),
        by_model=list(by_model.index),
        largest_shift=by_model["shift"].abs().max(),
        informative=_informative(posterior, plain),
    )


def _least_squares(covariance: Covariance, index: pd.Index, df: int, alpha: float) -> pd.DataFrame:
    estimate = covariance.estimate
    params = estimate.coordinates.blanked(estimate.params)
    table = Intervals(params, covariance.standard_errors, covariance.df).frame(index[:-1], alpha)
    table = table[["estimate", "std_error", "lower", "upper"]].copy()
    if estimate.is_scale_known:
        table.loc[index[-1]] = [1.0, 0.0, 1.0, 1.0]
    else:
        sigma = np.sqrt(estimate.scale)
        lower, upper = sigma * np.sqrt(df / scipy.special.chdtri(df, [alpha / 2, 1 - alpha / 2]))
        table.loc[index[-1]] = [sigma, sigma / np.sqrt(2 * df), lower, upper]
    return table


def _informative(posterior: PosteriorRecord, table: pd.DataFrame) -> list[str]:
    settings = posterior.settings
    names = [
        name
        for name in settings.chosen
        if settings.coef[name].pull(table["ls_estimate"][name], table["ls_std_error"][name])
        > NEGLIGIBLE / 2
    ]
    can_pull = settings.is_sigma_chosen and not isinstance(settings.sigma, Improper)
    if can_pull and not table["agrees"][posterior.sigma_name]:
        names.append(posterior.sigma_name)
    return names
