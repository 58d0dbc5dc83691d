"""The distribution of the largest of several correlated |t|, as Tukey's and Dunnett's tests need.

Write the statistics as r·(lⱼ·u), with u uniform on a sphere in d dimensions and r²/d an F. The
largest is r·cos θ, where θ is the angle from u to the nearest ±lⱼ. Along a great circle from lⱼ,
the angle at which another becomes nearer has a closed form, so only the circles are sampled. That
keeps the relative error small however far out the tail is. They come from a fixed quasi-random
sequence, so an answer repeats exactly.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import Array, column_squares
from probreg.numerics.distributions import t_critical, t_p_value

CIRCLES = 2**14  # for each dimension
MOST_CIRCLES = 2**19
WORK = 4e8  # circles × statistics, past which there are fewer circles
ANGLES = 2048
DEPENDENT = 1e-7  # what is left of a unit vector that earlier ones span
DF_NODES = 12


@dataclass(frozen=True, eq=False)
class LargestT:
    """The distribution of cos θ, and the dimension of the sphere."""

    cosines: Array
    masses: Array
    dimension: int
    count: int  # of the distinct statistics

    @classmethod
    def of(cls, factors: Array) -> "LargestT":
        """Take columns whose inner products are the estimates' covariances."""
        lines = _distinct(_in_their_span(factors / np.sqrt(column_squares(factors))))
        count, dimension = lines.shape
        if dimension == 1:
            return cls(np.ones(1), np.ones(1), 1, 1)
        edges = np.linspace(0, np.pi / 2, ANGLES + 1)
        bounds = np.sort(_boundaries(lines))

        def within(angles: Array) -> Array:
            """Give the chance that u is within an angle of one line."""
            return scipy.special.betainc((dimension - 1) / 2, 0.5, np.square(np.sin(angles)))

        passed = np.searchsorted(bounds, edges)
        reached = np.r_[0, within(bounds).cumsum()][passed] + (len(bounds) - passed) * within(edges)
        masses = np.diff(reached) * (count / len(bounds))
        is_used = masses > 0
        return cls(np.cos((edges[1:] + edges[:-1]) / 2)[is_used], masses[is_used], dimension, count)

    def p_value(self, statistic: float, df: float) -> float:
        """Give the chance that the largest |t| is as large. It lies within Bonferroni's bounds."""
        single = float(t_p_value(statistic, df))
        squares = np.square(statistic / self.cosines)
        if np.isinf(df):
            tails = scipy.special.chdtrc(self.dimension, squares)
        else:
            tails = scipy.special.fdtrc(self.dimension, df, squares / self.dimension)
        # The masses should sum to 1. That is made so near p = 1, and the tail is left as it is.
        total = self.masses.sum()
        p = self.masses @ tails
        return float(np.clip(p / total ** (p / total), single, min(self.count * single, 1)))

    def critical(self, alpha: float, df: Array) -> Array:
        """Give the half-widths, in standard errors, of intervals that cover together."""
        nodes = np.unique(1 / df)
        if len(nodes) > DF_NODES:
            nodes = np.linspace(nodes[0], nodes[-1], DF_NODES)
        with np.errstate(divide="ignore"):
            levels = [self._single_level(alpha, node_df) for node_df in 1 / nodes]
        single = np.exp(np.interp(1 / df, nodes, np.log(levels)))
        return -scipy.special.stdtrit(df, single / 2)

    def _single_level(self, alpha: float, df: float) -> float:
        """Give the level of each interval by itself."""
        if self.count == 1:
            return alpha
        low, high = (float(t_critical(level, df)) for level in (alpha, alpha / self.count))
        critical = scipy.optimize.brentq(
            lambda t: self.p_value(t, df) - alpha, low * (1 - 1e-9), high * (1 + 1e-9)
        )
        return float(t_p_value(critical, df))


def _in_their_span(columns: Array) -> Array:
    """Give each column as a row, in a basis that depends on their inner products alone."""
    left = columns.copy()
    coordinates = []
    while (is_new := column_squares(left) > DEPENDENT**2).any():
        axis = left[:, is_new.argmax()] / np.linalg.norm(left[:, is_new.argmax()])
        coordinates.append(axis @ left)
        left -= np.outer(axis, coordinates[-1])
    return np.array(coordinates).T


def _distinct(lines: Array) -> Array:
    is_new = [not (np.abs(lines[:j] @ lines[j]) > 1 - 1e-10).any() for j in range(len(lines))]
    return lines[is_new]


def _boundaries(lines: Array) -> Array:
    """Give the angles at which great circles from each line leave the region nearest to it."""
    count, dimension = lines.shape
    circles = min(CIRCLES * dimension, MOST_CIRCLES, WORK / count)
    per_line = 2 ** int(np.log2(max(circles / count, 4)))  # Sobol's points come in powers of two
    sequence = scipy.stats.qmc.Sobol(dimension, scramble=False)
    shift = np.random.default_rng(0).random(dimension)
    cotangents = []
    for position, line in enumerate(lines):
        tangents = scipy.special.ndtri((sequence.random(per_line) + shift) % 1)
        tangents -= np.outer(tangents @ line, line)
        tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
        others = np.delete(lines, position, axis=0)
        correlations = others @ line
        along = tangents @ others.T
        for signed in (along, -along):
            nearer = np.maximum(signed / (1 - correlations), -signed / (1 + correlations))
            cotangents.append(nearer.max(axis=1))
    return np.arctan2(1, np.concatenate(cotangents))
