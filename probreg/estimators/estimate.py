"""All that the rest of probreg may know of an estimator's answer.

An estimator gives its coefficients, the coordinates in which a sandwich's bread is the identity
(which also say what is estimable), the residuals and scores of a batch, and its `Kind`.
"Shifted" columns have had `recipe.shift`, which is near their means, taken off.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.design.mask import RowCounts
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.estimators.description import Description, Feature, Kind
from probreg.estimators.error_likelihood import ErrorLikelihood
from probreg.estimators.group_effects import GroupEffects, known
from probreg.fields import Saved
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Coordinates, Whitener
from probreg.numerics.groups.sums import Members

SATURATED = 1 - 1e-9  # a leverage past this is 1: the row's residual is zero whatever its error
CLASSES: dict[str, type["Estimate"]] = {}  # by the key of their kind, for saved files
FEWEST_DF = 1.0  # under a fitted correlation; they go to 0 for the level of a random walk

GetRows = Callable[[], Rows]  # called only at need, as a saved fit has none


class Interval(NamedTuple):
    """A parameter of the errors."""

    estimate: float
    std_error: float
    lower: float
    upper: float

    @classmethod
    def of_sd(cls, sd: float, df: float, alpha: float) -> "Interval":
        lower, upper = sd * np.sqrt(df / scipy.special.chdtri(df, [alpha / 2, 1 - alpha / 2]))
        return cls(sd, sd / np.sqrt(2 * df), lower, upper)


class Adjustment(NamedTuple):
    """What Kenward and Roger's covariance needs, in whitened coordinates and over σ²."""

    covariance_changes: Array  # one for each independent error of the errors' parameters
    excess: Array  # Λ


class OwnErrors(NamedTuple):
    """The whitened covariances of an M estimate, whose weights move with its coefficients."""

    sandwich: Array  # for independent rows
    bread: Array  # which goes on both sides of any other sandwich of its scores
    classical: float  # a multiple of the identity, if the errors have one variance
    has_saturated: bool  # whether a row has leverage 1, and so the pooled variance


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate(ABC):
    """A fitted linear model of one response. It holds no rows, so it can be sent to a worker."""

    kind: ClassVar[Kind]
    saved_fields: ClassVar[Mapping[str, str]] = {}  # a subclass's keys, with their attributes

    recipe: Recipe
    row_counts: RowCounts
    coordinates: Coordinates
    params: Array  # of the user's columns; zero where aliased
    coef: Array  # of the shifted columns and response
    ssr: float  # the weighted sum of squared residuals
    shifted_mean: float  # the weighted mean of the shifted response
    solver: str  # the name of the method that gave the coefficients
    groups: GroupEffects | None = None  # whose columns were eliminated first

    def __init_subclass__(cls) -> None:
        if isinstance(kind := vars(cls).get("kind"), Kind):
            CLASSES[kind.key] = cls

    @abstractmethod
    def residuals(self, batch: Batch) -> "Residuals":
        """Give a batch's whitened rows and residuals, whose products are its scores."""

    # Defaults, which an estimator may override.

    @property
    def parameters(self) -> int:
        """How many df the residuals have lost: the rank, and any absorbed effects."""
        return self.rank

    def df(self, directions: Block) -> Array | float:
        """Give the df of the contrasts in these directions, under the model's own covariance."""
        return self.df_scale

    @property
    def own_errors(self) -> OwnErrors | None:
        """None if its covariances are those of least squares on the whitened rows."""
        return None

    @property
    def llf(self) -> float:
        """The maximum of the ordinary log-likelihood, if there is one."""
        return np.nan

    @property
    def parameter_count(self) -> int:
        """As AIC and BIC count them: a variance model's slopes, but not the overall scale."""
        log_variance = self.recipe.log_variance
        return self.parameters + (len(log_variance.gamma) - 1 if log_variance else 0)

    @property
    def rsquared(self) -> float:
        total = self.ess + self.ssr
        if self.is_constant or not total:
            return np.nan
        return self.ess / total if self.df_model else 0.0

    @property
    def description(self) -> Description:
        name = "rsquared" if self.coordinates.has_constant else "rsquared_uncentred"
        return Description(self.kind.title, {name: self.rsquared, "sigma": self.sigma})

    def error_intervals(self, alpha: float, get_rows: GetRows) -> dict[str, Interval]:
        """Give the errors' parameters by name, but for a variance model's slopes."""
        if self.is_scale_known:
            return {}
        return {"sigma": Interval.of_sd(self.sigma, self.df_resid or np.nan, alpha)}

    def adjustment(self, get_rows: GetRows) -> Adjustment:
        """Give it, if the kind supports Kenward and Roger's errors."""
        raise NotImplementedError

    def error_likelihood(self, batch: Batch, z: Array) -> ErrorLikelihood:
        """Give that of [whitened columns, residuals before any effects], if errors are correlated.

        Its slopes are of the columns z, and move the log-variance from the fit's own.
        """
        raise NotImplementedError

    @property
    def term_grams(self) -> list[Array]:
        """The weighted Gram matrix of each random grouping's terms."""
        return []

    def saved(self, with_likelihood: bool) -> Saved:
        """Give what this class adds to the fields above. A posterior also needs its likelihood."""
        return {key: getattr(self, name) for key, name in self.saved_fields.items()}

    @classmethod
    def restored(cls, saved: Saved, **common: Any) -> Self:
        return cls(**common, **{name: saved[key] for key, name in cls.saved_fields.items()})

    # The rest follows from those.

    @property
    def names(self) -> list[str]:
        return self.recipe.design.names

    @property
    def has_independent_rows(self) -> bool:
        """Whether the model takes them to be so, and robust errors can be taken row by row."""
        return self.kind.supports(Feature.ROW_SANDWICHES) and not self.recipe.correlation

    @property
    def nobs(self) -> int:
        return self.recipe.observations(self.row_counts)

    @property
    def rank(self) -> int:
        return self.coordinates.rank

    @property
    def df_resid(self) -> int:
        return self.nobs - self.parameters

    @property
    def df_model(self) -> int:
        return self.rank - self.coordinates.has_constant

    @property
    def response_shift(self) -> float:
        return self.recipe.shift[-1]

    @property
    def mean_response(self) -> float:
        return self.response_shift + self.shifted_mean

    @property
    def sd_response(self) -> float:
        return float(self.coordinates.sd_of(self.ess + self.ssr, self.shifted_mean))

    @property
    def sds(self) -> Array:
        """The sds of the design's columns."""
        return self.coordinates.sds

    @property
    def typical(self) -> Array:
        """The root mean square of each shifted column, with any groups left in."""
        return self.coordinates.typical

    @property
    def mean_fit(self) -> float:
        """The centre of the shifted fitted values, without any groups' effects."""
        return self.shifted_mean if self.coordinates.has_constant else 0.0

    @property
    def sd_fit(self) -> float:
        """The root mean square of the fitted values about `mean_fit`."""
        return float(np.sqrt(self.ess / self.coordinates.weight))

    @cached_property
    def whitened_fit(self) -> Array:
        """The shifted fitted values, in whitened coordinates."""
        return self.coordinates.r @ self.coef

    @cached_property
    def ess(self) -> float:
        """The explained sum of squares, about the mean if the model has a constant."""
        return float(np.square(self.coordinates.centred(self.whitened_fit)).sum())

    @property
    def variance(self) -> float:
        """The unbiased estimate of σ²."""
        return self.ssr / self.df_resid if self.df_resid else np.nan

    @property
    def sigma(self) -> float:
        return float(np.sqrt(self.variance))

    @property
    def is_constant(self) -> bool:
        """Whether the response does not vary."""
        if self.ssr or not (self.coordinates.has_constant or self.groups):
            return False
        return self.sd_response <= 1e-15 * abs(self.mean_response)

    @property
    def aic(self) -> float:
        return 2 * self.parameter_count - 2 * self.llf

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs) * self.parameter_count - 2 * self.llf)

    @property
    def is_scale_known(self) -> bool:
        return self.recipe.weight_type == "known"

    @property
    def scale(self) -> float:
        """The σ² that inference uses."""
        return 1.0 if self.is_scale_known else self.variance

    @property
    def df_scale(self) -> float:
        """The df of `scale`."""
        return np.inf if self.is_scale_known else self.df_resid

    @cached_property
    def whitener(self) -> Whitener:
        return Whitener.of(self.coordinates, self.recipe.sparse)

    def within(self, x: Block, members: Sequence[Members] = ()) -> Block:
        """Give shifted rows less their groups' fit to each column."""
        if not (self.groups and members):
            return x
        return Block(self.groups.taken_from(x.dense, known(members)))

    def means(self, x: Block, coef: Array | None = None, members: Sequence[Members] = ()) -> Array:
        """Give the mean response of shifted rows, or NaN where the data cannot estimate it.

        Under another `coef`, the groups' effects are those that go with it.
        """
        means = x.times(self.coef) + self.response_shift
        if self.groups and members:
            means += self.groups.of_rows(known(members))
            means = np.where(self.groups.is_estimable(members), means, np.nan)
        if coef is not None:
            means += self.within(x, members).times(coef - self.coef)
        if len(self.coordinates.aliased):
            means[self.departs(self.within(x, members)).any(axis=0)] = np.nan
        return means

    def groups_behind(self, column: int) -> list[str]:
        """Name the absorbed groupings that help to explain an aliased column."""
        return []

    def departs(self, x: Block, size: Array | float = 1.0) -> Array:
        """Tell, as aliased columns × shifted rows, which rows break that column's dependency.

        Such a row is not estimable. `size` is its scale against that of the fitted rows.
        """
        null = self.coordinates.null_space
        rounding = 1e-7 * self.typical + 1e-14 * np.abs(self.coordinates.shift)
        return np.abs(x.times(null)) > (rounding @ np.abs(null))[:, None] * size


class Residuals:
    """One batch seen through an estimate, in the model whose errors have been whitened.

    An estimator overrides `working` if its scores are not those of least squares.
    """

    def __init__(self, estimate: Estimate, batch: Batch, x: Block, y: Array) -> None:
        self.estimate = estimate
        self.batch = batch
        self.x = x
        self.counts = batch.counts
        self.root_precision = root(batch.precision)
        self.shifted_fit = x.times(estimate.coef)
        self.raw = y - self.shifted_fit
        self.e = self.whiten(Block(self.raw[None])).dense[0]  # the whitened residuals
        self._q: Block | None = None  # cached_property would lock out other threads in Python 3.11

    def whiten(self, columns: Block) -> Block:
        """Multiply by V^-½, where σ²V is the errors' covariance. With weights that is √w."""
        return self.batch.decorrelated(columns.scaled(self.root_precision))

    def working(self) -> Array:
        """Give the working residuals, whose products with q are the scores of every sandwich."""
        return self.e

    def row_weights(self) -> Array:
        """Give how much each row counts, from 0 to 1, on account of its residual."""
        return np.ones(self.batch.size)

    @property
    def fitted(self) -> Array:
        return self.shifted_fit + self.estimate.response_shift

    @property
    def q(self) -> Block:
        """The whitened rows. With sparse dummies, the whitener changes their basis only later."""
        if self._q is None:
            self._q = self.whiten(self.estimate.whitener.rows(self.within()))
        return self._q

    def within(self) -> Block:
        """Give the rows less any groups' fit to each column."""
        return self.x

    def whitened(self) -> Array:
        """Give the whitened rows in full, as rank × rows."""
        return self.estimate.whitener.dense(self.q)

    def in_likelihood(self) -> Array:
        """Give the same as they enter a posterior's likelihood of the rows."""
        return self.whitened()

    def scores(self, leverage: Array | None = None) -> Block:
        """Give each row's score times its frequency, over √(1 - h) if its leverage h is given."""
        working = self.working()
        if leverage is not None:
            working = working / np.sqrt(np.maximum(1 - leverage, 1 - SATURATED))
        return self.q.scaled(weighted(working, self.counts))

    def design_leverage(self) -> Array:
        """Give the part of the leverage that comes through the coefficients."""
        return self.estimate.whitener.squares(self.q)

    def group_leverage(self) -> Array | float:
        """Give the part of the leverage that comes through the groups' effects."""
        return 0.0

    def leverage(self) -> Array:
        """Give that of one observation, which in a survey has all of its row's weight."""
        leverage = self.design_leverage() + self.group_leverage()
        return np.minimum(weighted(leverage, self.batch.sampling_weights), 1)
