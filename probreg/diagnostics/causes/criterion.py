"""The one criterion by which all rivals are judged, and the case that they are rivals for.

    score = gain in log-likelihood · (n - k)/n - (parameters / 2)·log n - log(candidates)

The likelihood is that of the response on its own scale. Its errors may be skewed or heavy-tailed
on both sides of a comparison, so a rival gains nothing by imitating such errors.
"""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from probreg.diagnostics.causes.layout import Layout
from probreg.diagnostics.causes.model import Model
from probreg.diagnostics.causes.records import Between, Cause, Fix
from probreg.diagnostics.variance.verdict import Verdict
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.arrays import Array
from probreg.spec import Spec

BAR = 0.2  # a score must exceed log(BAR / alpha)
FEW_ROWS = 12  # at which it must be 1 higher, as BIC's price alone would let chance through
TRIVIAL = 0.004  # a gain for each row: that of explaining 0.8% of the residual variance
BINS = np.linspace(-8, 8, 241)  # of the asinh of a residual, in mean absolute deviations


@dataclass(frozen=True, eq=False)
class Case:
    """A fit under examination, as mended so far."""

    model: Model
    layout: Layout
    spec: Spec
    covariance: Covariance
    verdict: Verdict
    alpha: float
    has_robust_errors: bool
    clusters: dict[str, Array]  # the fit's, and those that were found
    changes: Fix = field(default_factory=dict)  # to the formula and rows; later fixes have them
    causes: tuple[Cause, ...] = ()  # those that the model now allows for

    @property
    def bar(self) -> float:
        return float(np.log(BAR / self.alpha) + min(FEW_ROWS / self.model.n, 1) ** 2)

    @property
    def formula(self) -> str:
        return self.changes.get("formula", self.spec.formula)

    @property
    def is_mixed(self) -> bool:
        """Whether the formula, as mended, has random effects."""
        return bool(self.model.sample.recipe.random) and not self.has(Between)

    @cached_property
    def shape(self) -> float:
        """What errors that are not normal would gain."""
        return shape_gain(self.model.std_residuals[self.model.has_residual], self.model.df)

    def has(self, kind: type[Cause]) -> bool:
        return any(isinstance(cause, kind) for cause in self.causes)

    def score(self, gain: float, parameters: float = 1, candidates: float = 1) -> float:
        return float(gain - parameters / 2 * np.log(self.model.n) - np.log(candidates))

    @property
    def trivial(self) -> float:
        """The further price of a rival that concerns every row, and must do so noticeably."""
        return TRIVIAL * self.model.n

    def mended(self, model: Model, **changes: object) -> Self:
        return replace(self, model=model, changes=self.changes | changes)

    def without(self, rows: Array, condition: str | None) -> Self:
        """Keep only the other rows, which are those that meet a condition, if there is one."""
        model = self.model.without(rows)
        clusters = {name: np.delete(codes, rows) for name, codes in self.clusters.items()}
        kept = replace(self, model=model, layout=Layout(model), clusters=clusters)
        if not condition:
            return kept
        earlier = self.changes.get("subset", self.spec.subset)
        return kept.mended(model, subset=f"({earlier}) and {condition}" if earlier else condition)

    def fix(self, **changes: object) -> Fix:
        """Give a fix, without the arguments that it would leave as they are."""
        differing = {name: new for name, new in changes.items() if new != getattr(self.spec, name)}
        return self.changes | differing

    def resisting(self) -> Fix | None:
        """Give the fix of a resistant fit, where one can be had."""
        model = self.model
        recipe = model.sample.recipe
        is_tied = 2 * np.unique(model.y, return_counts=True)[1].max() >= model.df
        has_more = (
            model.within.members or recipe.correlation or recipe.log_variance or recipe.survey
        )
        if is_tied or has_more or model.sample.rate < 1 or self.has(Between) or self.spec.variance:
            return None
        return self.fix(resistant=True)

    def clustering(self, *names: str) -> Fix:
        kind = self.spec.cov_type if self.spec.cov_type in ("cluster", "robust") else None
        return self.fix(cluster=list(names) if names[1:] else names[0], cov_type=kind, lags=None)


class Rival(NamedTuple):
    """A better model. It has no cause if the fit's own errors allow for it already."""

    score: float  # under normal errors
    cause: Cause | None
    mended: Case
    judged: Case | None = None  # whose errors' shape counts, if `mended` has lost the filters


def gain(before: Model, after: Model) -> float:
    """Compare models whose responses and weights are scaled to have the same Jacobian."""
    return float(min(before.df, after.df) / 2 * np.log(before.rss / after.rss))


def own_variance_gain(model: Model, explained: float, rank: int) -> float:
    """Give what is gained if some directions have a larger variance than the others."""
    rest = model.df - rank
    if not (rank and rest > 0 and explained / rank > model.variance):
        return 0.0
    others = max(model.rss - explained, model.least_rss) / rest
    logs = np.log([others / model.variance, explained / rank / model.variance])
    return float(-logs @ [rest, rank] / 2)


def restricted_gains(model: Model, grams: Array, log_dets: Array, is_known: bool = False) -> Array:
    """Give the gain in REML log-likelihood under each of some precision matrices P.

    `grams` holds B·P·B' for the orthonormal B of `spanning`, and `log_dets` holds log|P|.
    """
    pivots = np.square(np.linalg.cholesky(grams).diagonal(axis1=1, axis2=2))
    left = pivots[:, -1]  # the share of the residual sum of squares
    of_fit = model.rss * (left - 1) if is_known else model.df * np.log(left)
    return (log_dets - np.log(pivots[:, :-1]).sum(axis=1) - of_fit) / 2


def peak(grid: Array, gains: Array) -> tuple[float, float]:
    """Give the place and height of the greatest gain, by a parabola through its neighbours."""
    best = int(gains.argmax())
    if not 0 < best < len(grid) - 1:
        return float(grid[best]), float(gains[best])
    before, top, after = gains[best - 1 : best + 2]
    step = (after - before) / (2 * (2 * top - before - after))
    return float(grid[best] + step * (grid[1] - grid[0])), float(top + step * (after - before) / 4)


def spanning(model: Model) -> Array:
    return np.vstack([model.basis, model.residuals / np.sqrt(model.rss)])[:, : model.n]


def shape_gain(errors: Array, df: int) -> float:
    """Give what is gained by averaging the likelihood over sinh-arcsinh distributions too.

    Under those, sinh(p·asinh((e - ξ)/λ)) is normal (Jones and Pewsey 2009). As p nears 0 they have
    heavy tails or the lognormal's skew, and at p = 1/3 the gamma's.
    """
    errors = errors - np.median(errors)
    places = np.interp(
        np.arcsinh(errors / (np.abs(errors).mean() + 1e-300)), BINS, range(len(BINS))
    )
    low = np.minimum(places.astype(int), len(BINS) - 2)
    shares = np.bincount(low, low + 1 - places, len(BINS))
    shares += np.bincount(low + 1, places - low, len(BINS))
    table, prior = _shapes()
    mean, square, log_slope = table @ (shares / len(errors))
    llfs = df * (log_slope - np.log(np.maximum(square - mean**2, 1e-300)) / 2)
    return float(llfs.max() - llfs[0] + np.log(prior @ np.exp(llfs - llfs.max())))


@cache
def _shapes() -> tuple[Array, Array]:
    """Tabulate z, z² and log z' for each shape and bin, the normal first, and give their prior.

    The symmetric shapes together weigh as much as the normal, and so do the skewed ones.
    """
    grid = np.meshgrid(np.sinh(np.arange(-20, 21) / 8), np.geomspace(0.1, 10, 11), [1e-3, 1 / 3])
    centre, width, power = (
        np.r_[normal, axis.ravel()][:, None] for normal, axis in zip((0, 1, 1), grid, strict=True)
    )
    u = (np.sinh(BINS) - centre) / width
    turned = power * np.arcsinh(u)
    z = np.sinh(turned) / power
    table = np.array([z, z * z, np.log(np.cosh(turned) / np.sqrt(1 + u * u) / width)])
    is_symmetric = centre[1:, 0] == 0
    return table, np.r_[
        1, np.where(is_symmetric, 1 / is_symmetric.sum(), 1 / np.sum(~is_symmetric))
    ]
