"""The rows in use under a recipe: what estimators make their passes over."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from probreg.data.columns import Column
from probreg.data.source import Source
from probreg.data.threads import side_by_side
from probreg.design.mask import RowCounts
from probreg.design.masked import CHUNK_ROWS, MaskedSource
from probreg.design.recipe import Batch, Recipe
from probreg.design.time.correlation import Places
from probreg.design.time.timing import Timing
from probreg.errors import ProbregError
from probreg.formula.expressions import Name
from probreg.numerics.arrays import EPSILON, Array
from probreg.numerics.block import Block
from probreg.numerics.factor import Form, gram_of
from probreg.numerics.solve import Problem
from probreg.numerics.sums import Sum, tree_sum

BLOCK_CELLS = 3_600_000  # under 32 MB, a size that the allocator reuses instead of unmapping
FILLED_ONCE = 4_096  # rows; so few are filled once for all passes
MOST_REPEATED_CELLS = 100_000_000
POSITION = "(position)"  # the name of a column: where rows stood before their units were gathered
RAW_CELLS = 100_000  # extended precision makes a dozen temporaries, which should stay in cache


class _Labelled(NamedTuple):
    values: Array
    labels: pd.Index
    positions: Array | None

    @classmethod
    def of(cls, values: Array, batch: Batch) -> "_Labelled":
        positions = batch.chunk.columns.get(POSITION)
        return cls(np.atleast_2d(values), batch.chunk.index, positions and positions.values)


class Rows:
    """A masked source and a recipe. A function given to `total` may be sent to other machines."""

    def __init__(self, masked: MaskedSource, recipe: Recipe) -> None:
        self.masked = masked
        self.recipe = recipe
        self._only: Batch | None = None  # small data is filled once

    @property
    def row_counts(self) -> RowCounts:
        return self.masked.row_counts

    @property
    def source(self) -> Source:
        return self.masked.source

    def under(self, **changes: Any) -> "Rows":
        """Give the same rows under an altered recipe."""
        return Rows(self.masked, replace(self.recipe, **changes))

    def unweighted(self) -> "Rows":
        """Give the same rows with one variance for all. Frequencies stay."""
        if self.recipe.weight_type == "frequency":
            return self.under(log_variance=None)
        return self.under(log_variance=None, weights=None, weight_type="relative")

    def sample(self, most: int) -> "Rows":
        masked = self.masked.sample(most)
        return self if masked is self.masked else Rows(masked, self.recipe)

    def total(
        self,
        function: Callable[[Batch], Sum],
        form: Form = "compact",
        width: int = 0,
        shows_gaps: bool = False,
        longest: int = CHUNK_ROWS,
    ) -> Sum:
        """Sum a function of each batch. `width` is that of the widest array it makes."""
        if self._only is not None and self._only.size * width <= BLOCK_CELLS:
            with np.errstate(all="ignore"):
                return function(self._only)
        recipe = self.recipe
        sparse = form == "compact" and recipe.sparse
        size = self._batch_rows(form, sparse, width, longest)
        if recipe.correlation:
            return self._by_whole_units(function, recipe.correlation.timing, size)
        whole = self.masked.source.rows
        if not recipe.sparse and whole and whole.size <= min(size, FILLED_ONCE):
            self._only = self.masked.total(lambda chunk: _filled(Batch(recipe, chunk)), size)
            return self.total(function)
        return self.masked.total(
            lambda chunk: function(Batch(recipe, chunk, sparse)), size, shows_gaps
        )

    def _by_whole_units(self, function: Callable[[Batch], Sum], timing: Timing, size: int) -> Sum:
        """Sum in memory, over batches that split no unit."""
        rows = self.masked.whole
        if rows.size <= size or not timing.panel:
            self._only = self._only or Batch(self.recipe, rows)
            with np.errstate(all="ignore"):
                return function(self._only)
        unit = Places.of(timing, rows, self.recipe.scope).unit
        part = (np.cumsum(np.bincount(unit)) // size)[unit]
        order = np.argsort(part, kind="stable")
        rows = rows.with_columns({POSITION: Column("int", np.arange(rows.size))})

        @np.errstate(all="ignore")
        def summarise(positions: Array) -> Sum:
            return function(Batch(self.recipe, rows.take(positions)))

        parts = np.split(order, np.flatnonzero(np.diff(part[order])) + 1)
        return cast(Sum, tree_sum(side_by_side(summarise, parts)))

    def _batch_rows(self, form: Form, sparse: bool, width: int, longest: int) -> int:
        """Give as many rows as keep the widest array of a batch within its limit of cells."""
        design = self.recipe.design
        stored = (len(design.dense_columns) if sparse else design.width) + 4  # with y and the like
        cells = RAW_CELLS if form == "raw" else BLOCK_CELLS
        fewest = 256 if width > stored else 2 * stored
        size = min(max(cells // max(stored, width), fewest), longest)
        if sparse and not width:
            size = max(size, design.width**2 // 32)  # each block makes a whole Gram matrix
        return size

    def gather(self, function: Callable[[Batch], Array], width: int = 0) -> Array:
        """Join arrays whose last axis runs over the rows."""
        return np.concatenate(self.total(lambda batch: [function(batch)], width=width), axis=-1)

    def labelled(self, function: Callable[[Batch], Array], width: int = 0) -> pd.DataFrame:
        """Join columns × rows under the rows' labels, in one pass: two may differ in order."""
        parts = self.total(lambda batch: [_Labelled.of(function(batch), batch)], width=width)
        values = np.concatenate([part.values for part in parts], axis=-1)
        first, *others = (part.labels for part in parts)
        table = pd.DataFrame(values.T, first.append(others) if others else first, copy=False)
        positions = [part.positions for part in parts if part.positions is not None]
        return table.iloc[np.argsort(np.concatenate(positions))] if positions else table

    def scan(self, function: Callable[[Block, Array | None], Sum], form: Form) -> Sum:
        def summarise(batch: Batch) -> Sum:
            block = batch.unshifted() if form == "raw" else batch.block
            return function(block, batch.weights)

        return self.total(summarise, form, shows_gaps=function is gram_of and self._is_plain())

    def _is_plain(self) -> bool:
        """Tell whether every column of the mask goes into the blocks unchanged, gaps and all."""
        recipe = self.recipe
        predictors = (factor.expression for factor in recipe.design.factors.values())
        roots = [expression.root for expression in (*recipe.responses, *predictors)]
        plain = {root.column for root in roots if isinstance(root, Name)}
        return not recipe.weights and len(plain) == len(roots) == len(self.masked.mask.columns)

    def problem(self) -> Problem:
        recipe = self.recipe
        design = recipe.design
        epsilons = np.full(design.width, EPSILON)  # the rounding of each column as it was given
        if "float32" in recipe.kinds.values():
            for term, columns in design.term_columns.items():
                root = design.factors[term[0]].expression.root if len(term) == 1 else None
                if isinstance(root, Name) and recipe.kinds[root.column] == "float32":
                    epsilons[columns] = np.finfo(np.float32).eps
        names = design.names + [response.name for response in recipe.responses]
        return Problem(
            self.scan,
            names,
            recipe.block_shift,
            design.constant,
            epsilons,
            recipe.sparse,
            design.baseline_columns,
            np.zeros_like(recipe.block_shift),
        )

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_only": None}


def check_repeatable(rows: Rows, library: str) -> None:
    """Refuse frequencies that are too large to write out, for a library that needs each row."""
    observations = rows.row_counts.weight
    is_repeated = rows.recipe.weight_type == "frequency"
    if is_repeated and observations * (rows.recipe.design.width + 2) > MOST_REPEATED_CELLS:
        raise ProbregError(
            f"{library} needs each observation as a row, and these frequencies make "
            f"{observations:,.0f}: over {MOST_REPEATED_CELLS:,} cells. Use this fit's own "
            "members, or fit a sample."
        )


def _filled(batch: Batch) -> Batch:
    batch.block  # noqa: B018  (here, so that the masked source can explain a failure)
    return batch
