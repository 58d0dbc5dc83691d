"""How a chunk of rows becomes arrays: the design, responses, weights and clusters together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from probreg.data.codebook import Codebook
from probreg.data.columns import LABELLED, keys_of
from probreg.data.labels import original_values
from probreg.data.source import Chunk
from probreg.design.coding.design import Design, Values
from probreg.design.coding.grouping import Grouping
from probreg.design.mask import WEIGHT, RowCounts
from probreg.design.survey import Survey
from probreg.design.time.correlation import Correlation, Decorrelator
from probreg.design.time.timing import Lagging, Timing
from probreg.formula.expressions import Expression, Scope, labels_in
from probreg.formula.functions import numbers
from probreg.formula.lags import Lag
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.groups.sums import Members


@dataclass(frozen=True, eq=False)
class LogVariance:
    """A model of the log-variance, (z - shift)'gamma, which averages zero over the rows fitted.

    z is a design's columns or, for the power of the mean, 1 and log(fitted²). Only that model has
    no `design`, and only it has a `mean`: the k coefficients of the recipe's shifted columns, and
    last the response's shift. So the fitted values are `batch.x.times(mean[:-1]) + mean[-1]`.
    """

    formula: str
    design: Design | None
    shift: Array  # of each column of z
    gamma: Array
    mean: Array | None = None

    @property
    def names(self) -> list[str]:
        return self.design.names if self.design else ["Intercept", "log(fitted**2)"]

    def columns(self, batch: "Batch") -> Array:
        """Give z less the shift, as columns × rows."""
        if self.design:
            values = self.design.evaluate(batch.chunk, batch.recipe.scope)
            return self.design.fill(values, batch.size, self.shift, sparse=False).dense
        assert self.mean is not None
        coef, response_shift = self.mean[:-1], self.mean[-1]
        fitted = batch.x.times(coef) + response_shift
        return np.array([np.ones(batch.size), 2 * np.log(np.abs(fitted)) - self.shift[1]])


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that is needed to turn rows into a model's arrays, and no rows.

    `shift` is subtracted from the columns as they are filled, so that large means cost no digits.
    It has an entry for each of the design's k columns, then one for each response: with one
    response, `shift[:-1]` is that of X and `shift[-1]` that of y. The entries are the means of the
    first rows, but zero for the constant and for sparse dummies. All are zero if the model has
    neither a constant nor absorbed groups to take up the difference.
    """

    formula: str
    design: Design
    responses: tuple[Expression, ...]
    scope: Scope
    shift: Array
    kinds: dict[str, str]  # of the data's columns, as they were fitted
    weights: Expression | None = None
    weight_type: str = "relative"
    clusters: tuple[Expression, ...] = ()
    survey: Survey | None = None
    log_variance: LogVariance | None = None
    timing: Timing | None = None
    lagging: Lagging | None = None
    correlation: Correlation | None = None
    groupings: tuple[Grouping, ...] = ()  # all absorbed, or all random
    dtypes: dict[str, str] = field(default_factory=dict)  # of dates, durations and intervals
    codebooks: dict[str, Codebook] = field(default_factory=dict)  # of columns with value labels
    rounds_dates: bool = False  # whether levels are to the millisecond, as in older saved models

    @property
    def absorbed(self) -> tuple[Grouping, ...]:
        return tuple(grouping for grouping in self.groupings if not grouping.is_random)

    @property
    def random(self) -> tuple[Grouping, ...]:
        return tuple(grouping for grouping in self.groupings if grouping.is_random)

    @property
    def is_meta_regression(self) -> bool:
        """Whether each row is a study, with a known variance and a random effect."""
        return self.weight_type == "known" and bool(self.random)

    @property
    def lags(self) -> tuple[Lag, ...]:
        return self.lagging.lags if self.lagging else ()

    @property
    def sparse(self) -> bool:
        """Whether dummies are held as codes. Groups and correlations would fill them in."""
        return self.design.sparse and not (self.groupings or self.correlation)

    @property
    def predictors(self) -> tuple[str, ...]:
        """The columns that a row's mean depends on."""
        grouped = (name for grouping in self.groupings for name in grouping.variables)
        return tuple(dict.fromkeys([*self.design.uses, *grouped]))

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the mean and the variance are modelled on."""
        variance_design = self.log_variance.design if self.log_variance else None
        return tuple(self.design.uses | (variance_design.uses if variance_design else {}))

    @property
    def variance_columns(self) -> tuple[str, ...]:
        """The columns that a new row's variance may depend on, besides its weight."""
        return self.variables + (self.correlation.variance_columns if self.correlation else ())

    def without_response(self) -> "Recipe":
        return replace(self, responses=(), shift=self.shift[: self.design.width])

    def original_values(self, name: str, levels: Sequence[object]) -> Sequence[object]:
        """Give a column's levels as the user's data has them."""
        if name not in self.dtypes:
            return levels
        return original_values(levels, self.dtypes[name]).tolist()

    def observations(self, row_counts: RowCounts) -> int:
        """Count the rows in use, each as often as it occurs."""
        return round(row_counts.weight) if self.weight_type == "frequency" else row_counts.used

    @property
    def response(self) -> str:
        return self.responses[0].name

    def response_of(self, chunk: Chunk) -> Array:
        return np.array(numbers(self.responses[0].evaluate(chunk, self.scope)), float)

    @property
    def labels(self) -> set[str]:
        """The columns that were fitted as labels."""
        roots = (factor.expression.root for factor in self.design.factors.values())
        declared = {name for root in roots for name in labels_in(root)}
        declared.update(name for grouping in self.groupings for name in grouping.levels.columns)
        return declared | {name for name, kind in self.kinds.items() if kind in LABELLED}

    @property
    def has_sampling_weights(self) -> bool:
        return self.weight_type == "sampling"

    @property
    def has_given_precisions(self) -> bool:
        """Whether the user gave weights other than counts."""
        return self.weights is not None and self.weight_type not in ("frequency", "sampling")

    @property
    def has_precisions(self) -> bool:
        """Whether the rows have weights, given or estimated."""
        return self.log_variance is not None or self.has_given_precisions

    @property
    def has_unequal_variances(self) -> bool:
        return self.has_precisions or bool(self.correlation and self.correlation.variance_columns)

    @cached_property
    def block_shift(self) -> Array:
        """The shift of a block's columns, which end in ones if the design has no constant."""
        return self.shift if self.design.constant.any() else np.append(self.shift, 0.0)


class Batch:
    """One chunk under a recipe. Each array is made when first asked for, and never written to."""

    def __init__(self, recipe: Recipe, chunk: Chunk, sparse: bool = True) -> None:
        self.recipe = recipe
        self.chunk = chunk
        self.sparse = sparse and recipe.sparse
        self.size = chunk.size
        self._values: Values | None = None
        self._block: Block | None = None
        self._members: list[Members] | None = None
        self._decorrelator: Decorrelator | None = None

    @property
    def values(self) -> Values:
        if self._values is None:
            self._values = self.recipe.design.evaluate(self.chunk, self.recipe.scope)
        return self._values

    @property
    def block(self) -> Block:
        """The design's columns, the responses, and ones if the design has no constant."""
        if self._block is None:
            self._block = self._filled(self.recipe.block_shift, self.sparse)
        return self._block

    @property
    def members(self) -> list[Members]:
        """The rows' entries in each grouping's columns."""
        if self._members is None:
            groupings, scope = self.recipe.groupings, self.recipe.scope
            self._members = [grouping.members(self.chunk, scope) for grouping in groupings]
        return self._members

    def unshifted(self) -> Block:
        """Give the same columns as they are, and dense."""
        return self._filled(np.zeros_like(self.recipe.block_shift), sparse=False)

    def _filled(self, shift: Array, sparse: bool) -> Block:
        recipe = self.recipe
        k = recipe.design.width
        spare = len(shift) - k
        block = recipe.design.fill(self.values, self.size, shift, sparse, spare)
        after_x = block.dense[len(block.dense) - spare :]
        for position, response in enumerate(recipe.responses):
            y = numbers(response.evaluate(self.chunk, recipe.scope))
            np.subtract(y, shift[k + position], out=after_x[position])
        after_x[len(recipe.responses) :] = 1
        return block

    @property
    def _dense_x_width(self) -> int:
        """How many of the block's dense columns are the design's."""
        after_x = self.block.width - self.recipe.design.width
        return len(self.block.dense) - after_x

    @property
    def x(self) -> Block:
        """The design's shifted columns."""
        return self.block.resized(self.block.dense[: self._dense_x_width])

    @property
    def y(self) -> Array:
        """The shifted responses, as responses × rows."""
        first = self._dense_x_width
        return self.block.dense[first : first + len(self.recipe.responses)]

    @property
    def response(self) -> Array:
        """The first response itself. Shifting it and back would round, and break its ties."""
        return self.recipe.response_of(self.chunk)

    @property
    def frequencies(self) -> Array | None:
        """How often each row was observed."""
        return self.chunk.columns[WEIGHT].values if self.recipe.weight_type == "frequency" else None

    @property
    def sampling_weights(self) -> Array | None:
        """What each row stands for, scaled so that the population is as large as the sample."""
        survey = self.recipe.survey
        if not (survey and self.recipe.has_sampling_weights):
            return None
        return self.chunk.columns[WEIGHT].values / survey.mean_weight

    @property
    def counts(self) -> Array | None:
        """How often each row occurs, in the sample or in a survey's population."""
        return self.sampling_weights if self.recipe.has_sampling_weights else self.frequencies

    @property
    def given_precision(self) -> Array | None:
        """The user's weights, unless they are counts."""
        return self.chunk.columns[WEIGHT].values if self.recipe.has_given_precisions else None

    @property
    def precision(self) -> Array | None:
        """σ² over the variance of one occurrence of each row."""
        recipe = self.recipe
        modelled = None
        if log_variance := recipe.log_variance:
            modelled = np.exp(-log_variance.gamma @ log_variance.columns(self))
        elif recipe.correlation:
            modelled = recipe.correlation.precision(self.chunk, recipe.scope)
        given = self.given_precision
        return given if modelled is None else weighted(modelled, given)

    @property
    def decorrelator(self) -> Decorrelator:
        if self._decorrelator is None:
            assert self.recipe.correlation is not None
            self._decorrelator = self.recipe.correlation.decorrelator(self.chunk, self.recipe.scope)
        return self._decorrelator

    def decorrelated(self, columns: Block) -> Block:
        """Take any correlation of the errors out of columns that have been weighted."""
        return Block(self.decorrelator(columns.dense)) if self.recipe.correlation else columns

    def whitened(self, columns: Array) -> Array:
        return self.decorrelated(Block(weighted(columns, root(self.precision)))).dense

    @property
    def whitened_members(self) -> list[Members]:
        """The groupings' columns, whitened. They keep their form, as a level holds whole units."""
        if not (self.recipe.has_precisions or self.recipe.correlation):
            return self.members
        return [members._replace(terms=self.whitened(members.values)) for members in self.members]

    @property
    def weights(self) -> Array | None:
        """The weight of each row in the sum of squares."""
        precision = self.precision
        return self.counts if precision is None else weighted(precision, self.counts)

    def times(self) -> Array:
        """Give a number that sorts the rows by time, and is the same for one time everywhere."""
        assert self.recipe.timing is not None
        return self.recipe.timing.times(self.chunk, self.recipe.scope)

    def cluster_keys(self, shared_codes: bool) -> list[Array]:
        """Give for each clustering an integer that is the same for one cluster in every chunk."""
        recipe = self.recipe
        columns = [cluster.evaluate(self.chunk, recipe.scope) for cluster in recipe.clusters]
        return [keys_of(column, shared_codes) for column in columns]
