"""The diagnosis of a resistant fit is that of least squares on the rows that count in it.

Wild rows would decide every check. The rest lie within 4.7 scales of the fit, a cut that normal
errors hardly feel, so the checks keep their levels (Rousseeuw and Leroy 1987, chapter 3).
"""

from dataclasses import dataclass

import numpy as np

from probreg.data.source import Chunk
from probreg.design.mask import Mask, Tally
from probreg.design.masked import MaskedSource
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate


@dataclass(frozen=True, kw_only=True)
class _Counted(Mask):
    """Also drops the rows to which an estimate gives no weight."""

    estimate: Estimate

    def apply(self, chunk: Chunk, counting: bool = False) -> tuple[Chunk, Tally]:
        chunk, tally = super().apply(chunk)
        if not chunk.size:
            return chunk, tally
        weights = self.estimate.residuals(Batch(self.estimate.recipe, chunk)).row_weights()
        chunk, counted = super().apply(chunk.take(np.flatnonzero(weights)), counting)
        return chunk, tally._replace(used=counted.used, weights=counted.weights)


def counted_rows(estimate: Estimate, rows: Rows) -> Rows:
    masked = MaskedSource(rows.source, _Counted(**vars(rows.masked.mask), estimate=estimate))
    masked.row_counts  # noqa: B018  (since the pass that counts may try chunks without the mask)
    return Rows(masked, rows.recipe)
