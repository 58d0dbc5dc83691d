"""The posterior beside least squares, and why the two differ where they do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.bayes.answers.influence import movers
from probreg.bayes.correlated.variables import fitted_values
from probreg.bayes.posterior import PosteriorRecord
from probreg.estimators.estimate import Interval
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.inference.tables import Intervals
from probreg.priors import Improper

NEGLIGIBLE = 0.1  # a shift in standard errors, or the log of a ratio of interval widths
MONTE_CARLO = 4.0  # standard errors of the simulation
# Weak priors on σ differ by about one df, and σ's posterior mean lies above its estimate.
SIGMA_SHIFT = 2.5  # over √df, in standard errors
SIGMA_WIDENING = 2.0  # over df, in the log of a width
GROUP_SHIFT = 2.0  # posterior sds; an estimate of zero lies about 1.3 of them below the mean
WIDER_SHIFT = 0.5  # standard errors, up to which a wider posterior has the same centre
NO_ERROR = "the fit gives no standard error for an sd or a correlation"


class Move(NamedTuple):
    """A term, with its estimate in the fit and its posterior mean."""

    term: str
    start: float
    end: float


@dataclass(frozen=True)
class Disagreement:
    """The parameters on which a posterior and least squares differ, by cause."""

    by_covariance: list[str]  # which agree under classical standard errors
    by_model: list[str]  # the rest, for which only the priors and the likelihood are left
    largest_shift: float  # among those, in the standard errors that the likelihood assumes
    informative: list[str]  # the parameters whose priors, which are the user's, have a say
    moves: dict[str, list[Move]]  # what each of those priors moves
    wider: list[str]  # with sampled covariances, those that differ only in being less certain


def side_by_side(
    posterior: PosteriorRecord, covariance: Covariance, alpha: float = 0.05
) -> pd.DataFrame:
    """Give a row for each column, for σ, and for each other sd and correlation."""
    table = _main_rows(posterior, covariance, alpha)
    if posterior.settings.is_collapsed:
        groups = _covariance_rows(posterior, alpha)
        table = pd.concat([table.drop(groups.index, errors="ignore"), groups])
        table.attrs["reasons"] = dict.fromkeys(groups.index, NO_ERROR)
    return table


def with_intervals(table: pd.DataFrame, intervals: Mapping[str, Interval]) -> pd.DataFrame:
    """Give the rows that lack them the fit's intervals of its errors' parameters."""
    reasons = table.attrs.get("reasons", {})
    for name in reasons.keys() & intervals.keys():
        table.loc[name, ["ls_std_error", "ls_lower", "ls_upper"]] = intervals[name][1:]
        table.loc[name, "sd_ratio"] = table["posterior_sd"][name] / intervals[name].std_error
        if np.isfinite(intervals[name].std_error):
            del reasons[name]
    return table


def _covariance_rows(posterior: PosteriorRecord, alpha: float) -> pd.DataFrame:
    """Measure these shifts in posterior sds. The fit has no correlation where an sd is zero."""
    fitted = pd.Series(fitted_values(posterior.estimate))[list(posterior.covariance_values)]
    if posterior.settings.correlation and posterior.settings.sigma:  # σ then has no χ² interval
        fitted = pd.concat([pd.Series({posterior.sigma_name: posterior.estimate.sigma}), fitted])
    bayes = pd.concat([posterior.table(alpha), posterior.error_table(alpha)]).loc[fitted.index]
    shift = (bayes["estimate"] - fitted) / bayes["std_error"]
    # A correlation of ±1 is the edge of the range, and says only which side the data leans to.
    is_at_edge = np.isclose(fitted.abs(), 1, rtol=1e-9) & (fitted * bayes["estimate"] > 0)
    columns = {
        "ls_estimate": fitted,
        "posterior_mean": bayes["estimate"],
        "posterior_sd": bayes["std_error"],
        "shift": shift,
        "posterior_lower": bayes["lower"],
        "posterior_upper": bayes["upper"],
        "agrees": ~(shift.abs() > GROUP_SHIFT) | is_at_edge,
    }
    return pd.DataFrame(columns).rename_axis("term")


def _sigma_df(posterior: PosteriorRecord) -> int:
    """Random effects whose variance is unknown take about as much from σ as absorbed ones."""
    effects = posterior.groups.size if posterior.settings.groups else 0
    return max(posterior.estimate.df_resid - effects, 1)


def _main_rows(posterior: PosteriorRecord, covariance: Covariance, alpha: float) -> pd.DataFrame:
    bayes = posterior.table(alpha)
    df = _sigma_df(posterior)
    ls = _least_squares(covariance, bayes.index, df, alpha)
    shift = (bayes["estimate"] - ls["estimate"]) / ls["std_error"]
    sd_ratio = bayes["std_error"] / ls["std_error"]
    widening = np.log((bayes["upper"] - bayes["lower"]) / (ls["upper"] - ls["lower"]))
    monte_carlo_error = MONTE_CARLO / np.sqrt(bayes["ess_bulk"])
    allowance = np.where(bayes.index == posterior.sigma_name, SIGMA_SHIFT / np.sqrt(df), 0)
    tail_df = np.full(len(bayes), float(df))
    if sandwich := posterior.settings.sandwich:
        tail_df[:-1] = min(df, sandwich.df)  # heavy tails make quantiles noisy
    if posterior.settings.is_collapsed:
        tail_df[:-1] = np.nan_to_num(covariance.df, nan=df)
    is_shifted = shift.abs() > NEGLIGIBLE + monte_carlo_error * sd_ratio + allowance
    is_resized = widening.abs() > NEGLIGIBLE + monte_carlo_error + SIGMA_WIDENING / tail_df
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
    is_assumed = posterior.settings.follows_covariance or covariance.is_model_based
    assumed = covariance if is_assumed else classical(posterior.estimate)
    as_assumed = side_by_side(posterior, assumed)
    informative = _informative(posterior, as_assumed)
    wider = []
    if posterior.settings.is_collapsed and not informative:
        is_centred = as_assumed["shift"].abs() < WIDER_SHIFT
        wider = list(as_assumed.index[differs & is_centred & (as_assumed["sd_ratio"] > 1)])
        differs[wider] = False
    by_model = as_assumed[differs & ~as_assumed["agrees"]]
    return Disagreement(
        by_covariance=list(as_assumed.index[differs & as_assumed["agrees"]]),
        by_model=list(by_model.index),
        largest_shift=by_model["shift"].abs().max(),
        informative=informative,
        moves=_moves(posterior, informative, as_assumed),
        wider=wider,
    )


def _moves(
    posterior: PosteriorRecord, informative: list[str], table: pd.DataFrame
) -> dict[str, list[Move]]:
    """Put each prior's own term first. A prior on an sd is taken to move that alone."""
    coordinates = posterior.estimate.coordinates
    names = movers(posterior, informative, coordinates.loadings[coordinates.kept].T)
    moved_by = dict(zip(posterior.settings.coef, names, strict=True))
    moved_by |= {name: name for name in informative if name not in moved_by}
    moves: dict[str, list[Move]] = {}
    for term in sorted(moved_by, key=lambda term: moved_by[term] != term):
        if name := moved_by[term]:
            move = Move(term, table["ls_estimate"][term], table["posterior_mean"][term])
            moves.setdefault(name, []).append(move)
    return moves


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
    # Student-t errors can lie far from least squares, and a prior acts where they lie.
    likely = table[["ls_estimate", "ls_std_error"]]
    if settings.is_student:
        likely = table[["posterior_mean", "posterior_sd"]]
    names = [
        name
        for name in settings.chosen
        if settings.coef[name].rough_shift(*likely.loc[name]) > NEGLIGIBLE / 2
    ]
    chose_proper_sigma = settings.is_sigma_chosen and not isinstance(settings.sigma, Improper)
    if chose_proper_sigma and not table["agrees"][posterior.sigma_name]:
        names.append(posterior.sigma_name)
    for priors in filter(None, (settings.groups, settings.correlation)):
        names += [name for name in priors.chosen if not table["agrees"].get(name, True)]
    return names
