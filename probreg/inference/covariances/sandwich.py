"""The meat of each sandwich covariance.

In whitened coordinates the bread is the identity, so the meat is the covariance. Rows q and
residuals e are those of the model multiplied through by √w; `counts` says how often each occurs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from probreg.estimators.estimate import SATURATED
from probreg.numerics.arrays import Array, column_squares, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.factor import Triangle

EXACT_DF_COST = 1e9  # rows (or clusters) × k³ up to which Bell-McCaffrey df are exact
EXACT_DF_ROWS = 50_000  # with more rows, leverages are too small for that to show
Traces = tuple[Array, Array, Array | None]


def squared_errors(kind: str, e: Array, leverage: Array, average: float, pooled: float) -> Array:
    """Estimate each row's variance under HC2, HC3 or HC4 (Cribari-Neto 2004).

    A row with leverage 1 says nothing of its own variance, and gets the pooled one.
    """
    saturated = leverage > SATURATED
    room = np.where(saturated, 1.0, 1 - leverage)
    if kind != "HC2":
        room **= 2 if kind == "HC3" else np.minimum(4, leverage / average)
    return np.where(saturated, pooled, e * e / room)


def row_df_sums(
    rows: Block, directions: Array, leverage: Array, counts: Array | None, q: Array | None
) -> Traces:
    """Sum the traces behind Bell and McCaffrey's (2002) df, for the coefficient in each direction.

    With a² = (q·direction)²/(1 - h) and M = I - QQ', df = tr(AMA)² / tr((AMA)²), and
    tr((AMA)²) = Σ a⁴(1 - 2h) + ‖Q'A²Q‖². The last term costs k³ a row. Without the whitened rows
    `q` it is replaced by its upper bound Σ a⁴h, which errs towards fewer df.
    """
    live = leverage <= SATURATED
    stretch = np.divide(1, 1 - leverage, out=np.zeros_like(leverage), where=live)
    once = weighted(live * 1.0, counts)
    twice = once * (stretch if q is None else (1 - 2 * leverage) * stretch**2)
    first = []
    second = []
    grams = []
    for at in range(0, directions.shape[1], 32):  # a few at a time, as dummies may be thousands
        pulls = rows.times(directions[:, at : at + 32])
        first.append(np.square(pulls, out=pulls) @ once)
        if q is not None:
            grams += [(q * (pull * stretch * once)) @ q.T for pull in pulls]
        second.append(np.square(pulls, out=pulls) @ twice)
    return np.concatenate(first), np.concatenate(second), np.array(grams) if grams else None


def satterthwaite(traces: Traces, most: float) -> Array:
    """Finish the df from summed traces, for coefficients scaled to unit variance."""
    first, second, grams = traces
    if grams is not None:
        second = second + np.square(grams).sum(axis=(1, 2))
    df = np.divide(first**2, second, out=np.full_like(first, most), where=first > 1e-10)
    return np.clip(df, 1, most)


def bartlett(scores: Array, lags: int) -> Array:
    """Give Newey and West's (1987) sum, as the Gram matrix of moving sums of lags + 1 scores."""
    running = np.cumsum(np.pad(scores, ((0, 0), (lags + 1, lags))), axis=1)
    windows = running[:, lags + 1 :] - running[:, : -lags - 1]
    return windows @ windows.T / (lags + 1)


@dataclass(frozen=True)
class ClusterRows:
    """The rows [q e] of each cluster; a long cluster is kept as its triangular factor."""

    keys: Array
    rows: Array

    @classmethod
    def of(cls, keys: Array, q: Array, e: Array, counts: Array | None) -> Self:
        return cls._packed(keys, weighted(np.vstack([q, e]), root(counts)).T)

    @classmethod
    def _packed(cls, keys: Array, rows: Array) -> Self:
        order = np.argsort(keys, kind="stable")
        keys, rows, width = keys[order], rows[order], rows.shape[1]
        _, starts, sizes = np.unique(keys, return_index=True, return_counts=True)
        keep = np.ones(len(keys), bool)
        long = sizes > 2 * width
        for start, stop in zip(starts[long], (starts + sizes)[long], strict=True):
            rows[start : start + width] = Triangle.of(rows[start:stop]).r
            keep[start + width : stop] = False
        return cls(keys[keep], rows[keep])

    def __add__(self, other: "ClusterRows") -> "ClusterRows":
        return self._packed(np.r_[self.keys, other.keys], np.vstack([self.rows, other.rows]))

    def stacks(self) -> Iterator[Array]:
        """Yield clusters of one size together, as clusters × rows × columns."""
        _, starts, sizes = np.unique(self.keys, return_index=True, return_counts=True)
        for size in np.unique(sizes):
            chosen = starts[sizes == size]
            step = max(1, 2**20 // (size * self.rows.shape[1]))
            for at in range(0, len(chosen), step):
                yield self.rows[chosen[at : at + step, None] + np.arange(size)]


def cr2(clusters: ClusterRows, groups: int, directions: Array, exact: bool) -> tuple[Array, Array]:
    """Give the CR2 meat, and the df of the coefficients along unit `directions`.

    Each cluster's residuals are multiplied by (I - QQ')^-½, the root of the pseudo-inverse
    where the cluster has a dummy of its own (Pustejovsky and Tipton 2018).
    """
    count, rank = directions.shape
    meat = np.zeros((rank, rank))
    first = np.zeros(count)
    second = np.zeros(count)
    grams = np.zeros((count, rank, rank)) if exact else None
    for stack in clusters.stacks():
        h, u = np.linalg.eigh(stack[..., :-1] @ stack[..., :-1].mT)
        rotated = u.mT @ stack
        stretch = np.where(h > SATURATED, 0.0, 1 / np.sqrt(np.maximum(1 - h, 1 - SATURATED)))
        q = rotated[..., :-1]
        e = rotated[..., -1]
        scores = np.einsum("grk,gr->gk", q, e * stretch)
        meat += scores.T @ scores
        pull = (q @ directions.T) * stretch[..., None]
        whole, inside = (np.einsum("grj,grj,gr->gj", pull, pull, w) for w in (np.ones_like(h), h))
        first += (whole - inside).sum(axis=0)
        if grams is None:
            second += (whole * (whole - inside)).sum(axis=0)
        else:
            second += column_squares(whole) - 2 * (whole * inside).sum(axis=0)
            for j, gram in enumerate(grams):
                b = np.einsum("grk,gr->gk", q, pull[..., j])
                gram += b.T @ b
    return meat, satterthwaite((first, second, grams), groups)


def unit_directions(loadings: Array) -> Array:
    """Give each coefficient's whitened direction as a row of unit length, or of zeros."""
    return loadings / np.maximum(np.sqrt(column_squares(loadings.T)), 1e-300)[:, None]
