"""Minimising the deviance over the groupings' covariances.

Each is G = ΛΛ'. About each point, Λ = axes·(diag(sds) + T), with T lower triangular and the largest
sd first. The deviance is smooth in T and even in each column, so a variance at zero or a
correlation at ±1 is an ordinary minimum, with no bound to meet. Fisher scoring comes first, and
then Newton's steps, with the curvature from differences of exact gradients.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from probreg.numerics.arrays import EPSILON, Array
from probreg.numerics.groups.likelihood import Profile
from probreg.numerics.groups.shrinkage import Root

Blocks = Sequence[Sequence[slice]]  # for each grouping, its sets of correlated terms
MOST_STEPS = 200
MOST_SCALINGS = 40  # of one step, by halves or by doubles
CONVERGED = 1e-12  # a gain in deviance, for which the parameters are within 1e-6 standard errors
NEAR = 1.0  # a gain below which scoring gives way to Newton's steps, unless it is quick
QUICK = 0.05  # the ratio of a gain to the last, up to which scoring counts as quick
DIFFERENCE = 3e-6  # the step of a finite difference, relative to an sd
MOST_LOSS = 1e5  # of precision, past which a nearer `Anchor` is worth a pass over the rows
FLAT = 1e-4  # a negative curvature under this share of the expected one is no saddle
PROBE = 0.5  # the step that tests whether a covariance is identified, relative to an sd
DEPENDENT = 1e-10  # in that test, a singular value that counts as zero; the entries are at most 1


class Stalled(Exception):
    """The steps did not settle."""


class Minimum(NamedTuple):
    """The end of the steps. Without a Hessian, they stopped to have a nearer anchor set."""

    expansion: "Expansion"
    hessian: Array | None = None

    @property
    def profile(self) -> Profile:
        return self.expansion.profile

    def error_root(self) -> Array:
        """Give B with B'B = 2/Hessian, the covariance of the parameters that `is_live` marks."""
        assert self.hessian is not None
        live = np.ix_(self.expansion.is_live, self.expansion.is_live)
        if not (curvature := self.hessian[live]).size:
            return curvature
        positive = _positive_definite(curvature, self.expansion.expected_curvature[live].diagonal())
        return np.linalg.inv(np.linalg.cholesky(positive / 2))


class _RootEntry(NamedTuple):
    grouping: int
    row: int
    column: int


@dataclass(frozen=True, eq=False)
class Expansion:
    """The deviance's gradient and curvature in the parameters T, about one profile."""

    profile: Profile
    blocks: Blocks

    @cached_property
    def parameters(self) -> list[_RootEntry]:
        return [
            _RootEntry(grouping, row, column)
            for grouping, blocks in enumerate(self.blocks)
            for block in blocks
            for row in range(block.start, block.stop)
            for column in range(block.start, row + 1)
        ]

    @cached_property
    def is_live(self) -> Array:
        """Whether each parameter moves its covariance to first order."""
        roots = self.profile.roots
        return np.array([roots[entry.grouping].is_live[entry.column] for entry in self.parameters])

    @cached_property
    def changes(self) -> list[Array]:
        """The derivative of each G, as its parameters × terms × terms."""
        pairs = zip(self._root_changes, self.profile.roots, strict=True)
        halves = (change @ root.matrix.T for change, root in pairs)
        return [half + half.mT for half in halves]

    @cached_property
    def gradient(self) -> Array:
        return self._chain_rule(self.profile.gradients)

    @cached_property
    def expected_curvature(self) -> Array:
        """The expected curvature, as if the levels' estimates were independent."""
        profile = self.profile
        blocks = []
        traces = []
        groupings = zip(profile.roots, self.changes, profile.information, strict=True)
        for root, changes, information in groupings:
            scaled = root.inverse @ changes @ root.inverse.T
            flat = information.reshape(-1, information.shape[-1])
            products = (flat @ flat.T).reshape(information.shape[:2] * 2)
            # Σ tr(Gₐ·I·Gᵦ·I) over the levels, with I for a level's information
            half = np.tensordot(scaled, products, ((1, 2), (0, 2)))
            blocks.append(np.tensordot(half, scaled, ((1, 2), (1, 2))))
            traces.append(np.tensordot(scaled, information.sum(axis=-1)))
        curvature = block_diag(*blocks)
        if not profile.likelihood.is_scale_known:
            taken_by_sigma = block_diag(*(np.outer(trace, trace) for trace in traces))
            curvature -= taken_by_sigma / profile.likelihood.nobs
        return curvature + _positive_definite(self._square_curvature, np.ones(len(curvature)))

    def observed_curvature(self) -> Array:
        least_visible_sd = self.profile.likelihood.nobs**-0.5  # which the data just tell from zero
        columns = []
        for position, entry in enumerate(self.parameters):
            sd = self.profile.roots[entry.grouping].sds[entry.row]
            step = np.zeros(len(self.parameters))
            step[position] = DIFFERENCE * (sd + least_visible_sd)
            if (trial := self.moved(step)) is None:
                raise Stalled
            columns.append((self._chain_rule(trial.gradients) - self.gradient) / step[position])
        curvature = np.array(columns)
        return (curvature + curvature.T) / 2 + self._square_curvature

    def moved(self, step: Array) -> Profile | None:
        roots = self.profile.roots
        local = [np.diag(root.sds) for root in roots]
        for entry, size in zip(self.parameters, step, strict=True):
            local[entry.grouping][entry.row, entry.column] += size
        return self.profile.likelihood.at(list(map(Root.turned, roots, local, self.blocks)))

    def undetermined(self) -> int | None:
        """Find a grouping whose covariance can change with no change in that of the residuals.

        With K'X = 0, that is so if the derivatives K'VₐK in the parameters, and in σ² if it is
        free, are linearly dependent. The traces tr(PVₐ) then obey the same relation at every G.
        If they are independent, the traces at one G for each parameter are too, since the traces'
        Jacobian is the information. No response enters, and no step needs to be small.
        """
        likelihood = self.profile.likelihood
        roots = self.profile.roots
        entries = self.parameters
        steps = np.diag([PROBE * roots[entry.grouping].sds[entry.row] for entry in entries])
        levels = [likelihood.products.diagonal[entry.grouping].shape[-1] for entry in entries]
        of_design = np.diag([1.0] * (len(self.profile.r) - 1) + [0.0])  # the moments of X, not y
        traces = []
        for trial in (self.profile, *map(self.moved, steps)):
            if trial is None:
                return None
            gradients = trial.gradients_under(of_design)
            row = self._chain_rule(gradients) * steps.diagonal() / levels
            if not likelihood.is_scale_known:  # tr(PV) = n - k
                covariances = (root.covariance for root in trial.roots)
                taken = sum(map(np.tensordot, covariances, gradients)) + np.trace(of_design)
                row = np.append(row, 1 - taken / likelihood.nobs)
            traces.append(row)
        _, sizes, relations = np.linalg.svd(traces)
        if sizes[-1] > DEPENDENT:
            return None
        return entries[np.abs(relations[-1, : len(steps)]).argmax()].grouping

    @cached_property
    def _root_changes(self) -> list[Array]:
        """The derivative of each Λ."""
        moves: list[list[Array]] = [[] for _ in self.blocks]
        for grouping, row, column in self.parameters:
            axes = self.profile.roots[grouping].axes
            moves[grouping].append(np.outer(axes[:, row], np.arange(len(axes)) == column))
        return list(map(np.array, moves))

    @cached_property
    def _square_curvature(self) -> Array:
        """The curvature that comes from the second derivative of G = ΛΛ'."""
        pairs = zip(self._root_changes, self.profile.gradients, strict=True)
        blocks = [np.tensordot(slope @ change, change, ((1, 2), (1, 2))) for change, slope in pairs]
        return 2 * block_diag(*blocks)

    def _chain_rule(self, gradients: Sequence[Array]) -> Array:
        return np.concatenate(list(map(np.tensordot, self.changes, gradients)))


def minimise(start: Profile, blocks: Blocks) -> Minimum:
    expansion = Expansion(start, blocks)
    is_scoring = True
    last_gain = np.inf
    for _ in range(MOST_STEPS):
        if expansion.profile.loss > MOST_LOSS:
            return Minimum(expansion)
        hessian = expansion.expected_curvature if is_scoring else expansion.observed_curvature()
        positive = _positive_definite(hessian, expansion.expected_curvature.diagonal())
        step = -np.linalg.solve(positive, expansion.gradient)
        gain = float(-step @ expansion.gradient / 2)
        is_slow = QUICK * last_gain < gain < NEAR
        if is_scoring and (gain < CONVERGED or is_slow):
            is_scoring = False
            last_gain = np.inf
            expansion = Expansion(_with_exact_zeros(expansion.profile), blocks)
            continue
        is_rounding_error = last_gain / 2 < gain < _rounding(expansion.profile)
        if gain < CONVERGED or is_rounding_error:
            if (escape := _down_from_saddle(expansion, hessian)) is None:
                zeroed = _with_exact_zeros(expansion.profile)
                if zeroed is not expansion.profile:
                    expansion = Expansion(zeroed, blocks)
                return Minimum(expansion, hessian)
            expansion = Expansion(escape, blocks)
        else:
            expansion = Expansion(_line_search(expansion, step, gain), blocks)
        last_gain = gain
    raise Stalled


def _positive_definite(matrix: Array, diagonal: Array) -> Array:
    """Turn negative curvature over, so that a step goes down. `diagonal` sets the units."""
    lengths = np.sqrt(np.maximum(diagonal, 1e-300))
    values, axes = np.linalg.eigh(matrix / np.outer(lengths, lengths))
    axes *= lengths[:, None]
    return axes * np.maximum(np.abs(values), 1e-8 * np.abs(values).max()) @ axes.T


def _rounding(profile: Profile) -> float:
    """Bound the rounding error of the deviance."""
    return 256 * EPSILON * (abs(profile.deviance) + profile.likelihood.nobs * profile.loss)


def _line_search(expansion: Expansion, step: Array, gain: float) -> Profile:
    current = expansion.profile
    for _ in range(MOST_SCALINGS):
        trial = expansion.moved(step)
        if trial and trial.deviance <= current.deviance + _rounding(current):
            break
        step = step / 2
    else:
        raise Stalled
    # Far from the minimum the deviance goes as the log of an sd, and steps fall short.
    if gain > NEAR and current.deviance - trial.deviance > 1.3 * gain:
        for _ in range(MOST_SCALINGS):
            step = 2 * step
            further = expansion.moved(step)
            if trial.loss > MOST_LOSS or not further or further.deviance >= trial.deviance:
                break
            trial = further
    return trial


def _down_from_saddle(expansion: Expansion, hessian: Array) -> Profile | None:
    """Leave a zero sd, which has no gradient even where a positive one would fit better."""
    lengths = np.sqrt(expansion.expected_curvature.diagonal())
    values, axes = np.linalg.eigh(hessian / np.outer(lengths, lengths))
    if values[0] > -FLAT:
        return None
    for size in 0.5 ** np.arange(12):
        trial = expansion.moved(size * axes[:, 0] / lengths)
        if trial and trial.deviance < expansion.profile.deviance - _rounding(expansion.profile):
            return trial
    return None


def _with_exact_zeros(profile: Profile) -> Profile:
    roots = [root.with_exact_zeros(profile.likelihood.nobs) for root in profile.roots]
    if all((new.sds == old.sds).all() for new, old in zip(roots, profile.roots, strict=True)):
        return profile
    return profile.likelihood.at(roots) or profile
