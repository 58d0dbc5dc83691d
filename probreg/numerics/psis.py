"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many rows at once.

Leaving a row out weights each draw by one over the row's density. The largest of those ratios are
replaced by the quantiles of a generalised Pareto distribution that is fitted to them.
"""

import math
from typing import NamedTuple

import numpy as np

from probreg.numerics.arrays import Array

GOOD_K = 0.7
SHORTEST_TAIL = 5
PRIOR_DRAWS = 10  # which shrink the shape towards ½, as in the paper's appendix G


class Smoothed(NamedTuple):
    """Each row's log predictive density when left out, and the Pareto shape of its ratios."""

    elpd: Array
    pareto_k: Array


class Shares(NamedTuple):
    """The normalised weights, as draws × rows, and the same shapes."""

    shares: Array
    pareto_k: Array


class _Tail(NamedTuple):
    weights: Array
    is_fitted: Array
    pareto_k: Array


def good_k(draws: int) -> float:
    """Give the largest shape at which so many draws can be trusted."""
    return min(1 - 1 / math.log10(draws), GOOD_K)


@np.errstate(all="ignore")
def smoothed(log_likelihood: Array, tail_length: int) -> Smoothed:
    """Take draws × rows, and how many of each row's ratios to smooth."""
    draws = len(log_likelihood)
    logs = log_likelihood.T.copy()
    logs.partition(tail_length, axis=1)
    tail = np.sort(logs[:, :tail_length], axis=1)[:, ::-1]  # the ratios rise along it
    least = tail[:, -1:]  # ratios are scaled so that the largest is 1
    ratios = np.exp(least - tail)
    body = np.exp(least - logs[:, tail_length:])
    weights, is_fitted, pareto_k = _smoothed_tail(ratios, body[:, :1])
    # Weight times density is 1 for each ratio that was not smoothed.
    tail_terms = np.where(is_fitted, np.exp(np.log(weights) + tail - least), 1)
    total = body.sum(axis=1) + weights.sum(axis=1)
    elpd = least[:, 0] + np.log((draws - tail_length + tail_terms.sum(axis=1)) / total)
    return Smoothed(elpd, pareto_k)


@np.errstate(all="ignore")
def smoothed_shares(log_likelihood: Array, tail_length: int) -> Shares:
    """Take the same, and give each draw's share of the posterior without each row."""
    logs = log_likelihood.T.copy()
    weights = np.exp(logs.min(axis=1, keepdims=True) - logs)
    rows = np.arange(len(logs))[:, None]
    lowest = logs.argpartition(tail_length, axis=1)[:, : tail_length + 1]
    lowest = lowest[rows, np.argsort(-logs[rows, lowest], axis=1)]  # the threshold, then the tail
    ratios = weights[rows, lowest]
    tail = _smoothed_tail(ratios[:, 1:], ratios[:, :1])
    weights[rows, lowest[:, 1:]] = tail.weights
    weights /= weights.sum(axis=1, keepdims=True)
    return Shares(np.ascontiguousarray(weights.T), tail.pareto_k)


def _smoothed_tail(ratios: Array, threshold: Array) -> _Tail:
    """Take each row's largest ratios, which rise to 1, and the one below them."""
    length = ratios.shape[1]
    shape, scale = _pareto(ratios - threshold)
    probabilities = (np.arange(length) + 0.5) / length
    quantiles = threshold + scale * np.expm1(-shape * np.log1p(-probabilities)) / shape
    is_fitted = np.isfinite(quantiles).all(axis=1, keepdims=True) & (length >= SHORTEST_TAIL)
    weights = np.where(is_fitted, np.minimum(quantiles, 1), ratios)
    return _Tail(weights, is_fitted, np.where(is_fitted, shape, np.inf)[:, 0])


def _pareto(excesses: Array) -> tuple[Array, Array]:
    """Give the shape and scale of each sorted row, by Zhang and Stephens's (2009) quadrature."""
    length = excesses.shape[1]
    nodes = 30 + math.isqrt(length)
    quartile = excesses[:, [int(length / 4 + 0.5) - 1]]
    offsets = np.sqrt(nodes / (np.arange(nodes) + 0.5)) - 1
    rates = offsets / (3 * quartile) - 1 / excesses[:, -1:]
    products = rates[:, :, None] * excesses[:, None]
    shapes = np.log1p(products, out=products).mean(axis=2)
    profile = length * (np.log(rates / shapes) - shapes)
    posterior = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = np.average(rates, axis=1, weights=posterior, keepdims=True)
    shape = np.log1p(rate * excesses).mean(axis=1, keepdims=True)
    return (length * shape + PRIOR_DRAWS / 2) / (length + PRIOR_DRAWS), shape / rate
