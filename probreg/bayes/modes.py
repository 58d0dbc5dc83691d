"""The normal priors that best stand in for heavy-tailed ones, which guide the sampler.

A heavy-tailed prior far from the data gives two modes: one believes the prior, with a large σ,
and one believes the data. NUTS cannot cross between them, so the heavier must be found first.
"""

from dataclasses import dataclass

import numpy as np

from probreg.bayes.gaussian import Gaussian
from probreg.core.arrays import Array, column_squares
from probreg.priors import Prior

MOST_CONFLICTS = 20
APART = 8.0  # sds between modes that a chain does not cross
RIVAL = np.log(100)  # a mode within this of the heaviest one's log-mass matters


@dataclass(frozen=True)
class Mode:
    """A normal approximation around one mode."""

    gaussian: Gaussian
    log_sigma: tuple[Array, Array] | None
    at: Array  # the mean of each prior's standardised value
    sds: Array
    log_mass: float


@dataclass(frozen=True)
class Priors:
    """Standard priors on offset + rows·θ: Student-t, normal if df is infinite, Laplace if NaN."""

    offset: Array
    rows: Array
    df: Array
    sigma: Prior | None
    n: float
    unit: float

    def heaviest_mode(self) -> tuple[Mode, bool]:
        """Give it, and whether a distinct mode rivals it."""
        best = self._climb(self.offset)
        modes = [best]
        conflicts = np.flatnonzero(np.isfinite(self.df) & (np.abs(best.at) > 3))
        for which in conflicts[np.argsort(-np.abs(best.at[conflicts]))][:MOST_CONFLICTS]:
            modes.append(self._climb(np.where(np.arange(len(best.at)) == which, 0, best.at)))
            best = max(best, modes[-1], key=lambda mode: mode.log_mass)
        return best, any(
            mode.log_mass > best.log_mass - RIVAL
            and (np.abs(mode.at - best.at) > APART * np.maximum(mode.sds, best.sds)).any()
            for mode in modes
        )

    def _climb(self, at: Array) -> Mode:
        """Replace each prior by the normal that pulls as hard at the mean, and repeat (EM)."""
        df, sigma, log_sigma = self.df, np.ones(1), None
        for _ in range(1 if np.isinf(df).all() else 50):
            widths = np.sqrt(
                np.where(np.isnan(df), 1 + np.abs(at), (1 + at**2 / df) / (1 + 1 / df))
            )
            gaussian = Gaussian.of(self.offset / widths, self.rows / widths[:, None])
            if self.sigma:
                log_sigma = gaussian.log_sigma(self.n, self.n, self.sigma, self.unit)
                sigma = np.exp(np.interp([0.5], log_sigma[1], log_sigma[0]))
            (mean, variance), along = gaussian.given(sigma), self.rows @ gaussian.axes
            before, at, sds = (
                at,
                self.offset + along @ mean,
                np.sqrt(column_squares((along * np.sqrt(variance)).T)),
            )
            if (np.abs(at - before) < 0.01 * sds).all():
                break
        with np.errstate(invalid="ignore"):
            student = np.where(np.isinf(df), -(at**2) / 2, -(df + 1) / 2 * np.log1p(at**2 / df))
        exchange = np.where(np.isnan(df), -np.abs(at), student) + np.square(at / widths) / 2
        log_mass = (
            gaussian.log_evidence(sigma, self.n, self.n, self.sigma, self.unit)[0] + exchange.sum()
        )
        return Mode(gaussian, log_sigma, at, sds, float(log_mass))
