"""What the priors do to some answers: which of them moves each, and how sensitive each is."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from probreg.bayes.answers.log_densities import log_likelihood, log_prior
from probreg.bayes.model.geometry import prior_targets
from probreg.bayes.posterior import PosteriorRecord
from probreg.estimators.estimate import GetRows
from probreg.numerics.arrays import Array

SENSITIVE = 0.05  # Kallioinen et al. (2024)
NOTABLE = 0.25  # a shift by the priors, in the sds that the likelihood gives the answer

CONFLICT = "possible prior-data conflict"
PRIOR_DECIDES = "strong prior, weak likelihood"
BOUND_DECIDES = "the data press against a prior's bound"
DATA_DECIDE = "the data decide it"
NO_SPREAD = "it is fixed, or the model cannot estimate it"


def movers(
    posterior: PosteriorRecord, priors: Sequence[str], directions: Array
) -> list[str | None]:
    """Name, for each direction in θ, the one of these priors that moves it most, if any does.

    The scores of the likelihood and the priors cancel on average. So the posterior mean of θ is
    V·Σ rows·pull, where V is the likelihood's covariance, and each prior or bound has one pull.
    """
    settings = posterior.settings
    names = [name for name in settings.coef if name in priors]
    if not names:
        return [None] * directions.shape[1]
    covariance = _likelihood_covariance(posterior)
    rows = prior_targets(posterior.estimate, settings, np.zeros(len(covariance))).rows
    paths = covariance @ (rows / np.linalg.norm(rows, axis=1, keepdims=True)).T
    pulls = np.linalg.lstsq(paths, posterior.mean_theta)[0]
    is_named = np.isin(list(settings.coef), names)
    parts = directions.T @ (paths * pulls)[:, is_named]
    shifts = parts.sum(axis=1)
    sds = np.sqrt((directions * (covariance @ directions)).sum(axis=0))
    largest = (parts * np.sign(shifts)[:, None]).argmax(axis=1)
    is_moved = np.abs(shifts) > NOTABLE * sds
    return [names[place] if moves else None for place, moves in zip(largest, is_moved, strict=True)]


def _likelihood_covariance(posterior: PosteriorRecord) -> Array:
    settings = posterior.settings
    if settings.sandwich:
        return settings.sandwich.root @ settings.sandwich.root.T
    of_model = posterior.estimate.scale * np.eye(posterior.estimate.rank)
    return of_model if settings.excess is None else of_model + settings.excess @ settings.excess.T


def power_scaling(
    posterior: PosteriorRecord,
    get_rows: GetRows,
    draws: Mapping[str, Array],
    pressed: Sequence[str],
) -> pd.DataFrame:
    """Take each answer's pooled draws, and those that a bound moves, which scaling cannot see."""
    from probreg.bayes.containers import sensitivities  # which imports ArviZ

    shape = posterior.draws.parameters.sigma.shape
    answers = pd.DataFrame(draws)
    varying = answers.loc[:, answers.std(skipna=False) > 0]
    values = varying.to_numpy().reshape(*shape, len(varying.columns))
    factors = {"prior": log_prior(posterior), "likelihood": log_likelihood(posterior, get_rows)}
    columns = {name: sensitivities(values, log.reshape(shape)) for name, log in factors.items()}
    table = pd.DataFrame(columns, varying.columns)
    is_sensitive = table >= SENSITIVE
    table["diagnosis"] = np.select(
        [table.index.isin(pressed), is_sensitive.all(axis=1), is_sensitive["prior"]],
        [BOUND_DECIDES, CONFLICT, PRIOR_DECIDES],
        DATA_DECIDE,
    )
    table = table.reindex(answers.columns).rename_axis("answer")
    table.attrs["reasons"] = dict.fromkeys(answers.columns.difference(varying.columns), NO_SPREAD)
    return table
