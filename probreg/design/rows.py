"""The rows in use under a recipe: what estimators make their passes over."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from probreg.data.source import Source
from probreg.design.mask import RowCounts
from probreg.design.masked import CHUNK_ROWS, MaskedSource
from probreg.design.recipe import Batch, Recipe
from probreg.errors import ProbregError
from probreg.formula.expressions import Name
from probreg.numerics.arrays import EPSILON, Array
from probreg.numerics.block import Block
from probreg.numerics.factor import Form, gram_of
from probreg.numerics.solve import Problem
from probreg.numerics.sums import Sum

BLOCK_CELLS = 3_600_000  # under 32 MB, a size that the allocator reuses instead of unmapping
FILLED_ONCE = 4_096  # rows; so few are filled once for all passes
MOST_REPEATED_CELLS = 100_000_000
RAW_CELLS = 100_000  # extended precision makes a dozen temporaries, which should stay in cache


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
        design = self.recipe.design
        sparse = form == "compact" and recipe.sparse
        stored = len(design.dense_columns) + 4 if sparse else design.width + 4
        size = (RAW_CELLS if form == "raw" else BLOCK_CELLS) // max(stored, width)
        size = min(max(size, 256 if width > stored else 2 * stored), longest)
        if sparse and not width:
            size = max(size, design.width**2 // 32)  # each block makes a whole Gram matrix
        whole = self.masked.source.rows
        if not recipe.sparse and whole and whole.size <= min(size, FILLED_ONCE):
            self._only = self.masked.total(lambda chunk: _filled(Batch(recipe, chunk)), size)
            return self.total(function)
        return self.masked.total(
            lambda chunk: function(Batch(recipe, chunk, sparse)), size, shows_gaps
        )

    def gather(self, function: Callable[[Batch], Array], width: int = 0) -> Array:
        """Join arrays whose last axis runs over the rows."""
        return np.concatenate(self.total(lambda batch: [function(batch)], width=width), axis=-1)

    def labelled(self, function: Callable[[Batch], Array], width: int = 0) -> pd.DataFrame:
        """Join columns × rows under the rows' labels, in one pass: two may differ in order."""
        parts = self.total(lambda batch: [(function(batch), batch.chunk.index)], width=width)
        values = np.concatenate([np.atleast_2d(values) for values, _ in parts], axis=-1)
        first, *others = (labels for _, labels in parts)
        return pd.DataFrame(values.T, first.append(others) if others else first, copy=False)

    def scan(self, function: Callable[[Block, Array | None], Sum], form: Form) -> Sum:
        def summarise(batch: Batch) -> Sum:
            block = batch.unshifted() if form == "raw" else batch.block
            return function(block, batch.weights)

        return self.total(summarise, form, shows_gaps=function is gram_of and self._is_plain())

    def _is_plain(self) -> bool:
        """Tell whether the mask is all columns that go into the blocks as they are."""
        recipe = self.recipe
        roots = [
            e.root
            for e in (*recipe.responses, *(f.expression for f in recipe.design.factors.values()))
        ]
        plain = {root.column for root in roots if isinstance(root, Name)}
        return not recipe.weights and len(plain) == len(roots) == len(self.masked.mask.columns)

    def problem(self) -> Problem:
        recipe = self.recipe
        design = self.recipe.design
        precision = np.full(design.width, EPSILON)
        if "float32" in recipe.kinds.values():
            for term, columns in design.term_columns.items():
                roots = [design.factors[name].expression.root for name in term]
                if (
                    len(roots) == 1
                    and isinstance(roots[0], Name)
                    and recipe.kinds[roots[0].column] == "float32"
                ):
                    precision[columns] = np.finfo(np.float32).eps
        names = design.names + [response.name for response in recipe.responses]
        return Problem(
            self.scan,
            names,
            recipe.block_shift,
            design.constant,
            precision,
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
    batch.block  # noqa: B018  (here, so that the table can explain a failure)
    return batch
