"""Sums over each residual and those just before it, in one pass, for the serial checks.

This is `numerics.sums.Serial` for rows whose dummies must stay codes: only a block's two ends are
ever written out in full.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.design.ordering import PLACE
from probreg.diagnostics.serial.overlaps import group_columns
from probreg.estimators.estimate import Residuals
from probreg.numerics.arrays import Array, inner
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Whitener
from probreg.numerics.sums import add


class PanelSums(NamedTuple):
    """Sums over the pairs of rows within units, of which the null expectations are made."""

    overlaps: Array  # of q(t)·q(t - lag), for each lag from 1
    leverage: float  # of h(t) + h(t - 1)
    squares: float  # of e(t)² + e(t - 1)²
    all_leverage: float  # of h, over the rows
    group_tables: "tuple[scipy.sparse.csr_array, ...]"  # of z(t)·z(t - lag)', if there are groups


class GroupRows(NamedTuple):
    """Some rows' weighted entries in the groups' columns, and the leverage that those give."""

    z: "scipy.sparse.csr_array"
    leverage: Array

    def take(self, rows: slice) -> "GroupRows":
        return GroupRows(self.z[rows], self.leverage[rows].copy())

    def then(self, other: "GroupRows") -> "GroupRows":
        z = scipy.sparse.vstack([self.z, other.z], "csr")
        return GroupRows(z, np.r_[self.leverage, other.leverage])


class LagSums(NamedTuple):
    """Products of the columns e(t), e(t - 1), ..., e(t - lags), each 0 before a unit starts."""

    gram: Array
    totals: Array  # their products with ones
    with_q: Array  # and with the whitener's rows
    q_totals: Array
    panel: PanelSums | None


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive rows."""

    e: Array
    q: Block
    places: Array | None  # within their units, on a panel
    groups: GroupRows | None

    def written_out(self, rows: slice) -> "Stretch":
        """Copy a few of the rows, with their dummies as columns."""
        e = self.e[rows].copy()
        q = Block(_rows_of(self.q, rows).against(np.eye(len(e))))
        places = None if self.places is None else self.places[rows].copy()
        return Stretch(e, q, places, self.groups and self.groups.take(rows))

    def then(self, other: "Stretch") -> "Stretch":
        q = Block(np.hstack([self.q.dense, other.q.dense]))
        places = None if self.places is None else np.r_[self.places, other.places]
        groups = self.groups.then(other.groups) if self.groups and other.groups else None
        return Stretch(np.r_[self.e, other.e], q, places, groups)

    def sums(self, start: int, lags: int, whitener: Whitener) -> LagSums:
        """Sum over the rows from `start`. Those before it only serve as their past."""
        size = max(len(self.e) - start, 0)
        padded = np.r_[np.zeros(lags), self.e]
        lagged = np.array([padded[lags + start - lag :][:size] for lag in range(lags + 1)])
        panel = None
        if self.places is not None:
            lagged *= self.places[start:] >= np.arange(lags + 1)[:, None]
            panel = self._panel_sums(self.places, start, lags, whitener)
        q = _rows_of(self.q, slice(start, None))
        ones = np.ones(size)
        return LagSums(
            inner(lagged, lagged), inner(lagged, ones), q.against(lagged), q.against(ones), panel
        )

    def _panel_sums(self, places: Array, start: int, lags: int, whitener: Whitener) -> PanelSums:
        leverage = whitener.squares(self.q)
        overlaps = np.zeros(lags)
        for lag in range(1, min(lags + 1, len(places))):
            now = slice(max(start, lag), None)
            before = slice(max(start, lag) - lag, -lag)
            one, other = (_rows_of(self.q, rows) for rows in (now, before))
            if whitener.is_deferred:  # which gives only lengths, so by the polarisation identity
                inner = (
                    whitener.squares(_added(one, other)) - leverage[now] - leverage[before]
                ) / 2
            else:
                inner = np.einsum("ij,ij->j", one.dense, other.dense)
            overlaps[lag - 1] = inner @ (places[now] >= lag)
        later = np.flatnonzero(places > 0)
        later = later[later >= max(start, 1)]
        paired = np.r_[later, later - 1]
        tables = []
        if self.groups:
            leverage = leverage + self.groups.leverage
            z = self.groups.z
            for lag in range(1, lags + 1):
                ends = np.flatnonzero(places >= lag)
                ends = ends[ends >= max(start, lag)]
                tables.append(z[ends].T.tocsr() @ z[ends - lag])
        squares = np.square(self.e[paired]).sum()
        return PanelSums(
            overlaps, leverage[paired].sum(), squares, leverage[start:].sum(), tuple(tables)
        )


@dataclass(frozen=True, eq=False)
class RunningSums:
    """The sums of some blocks. Their first rows wait for the block before them."""

    lags: int
    whitener: Whitener
    inner: LagSums
    head: Stretch
    tail: Stretch

    @classmethod
    def of(cls, residuals: Residuals, e: Array, lags: int) -> "RunningSums":
        whitener = residuals.estimate.whitener
        held = residuals.batch.chunk.columns.get(PLACE)
        places = None if held is None else held.values
        groups = None
        if (z := group_columns(residuals)) is not None:
            groups = GroupRows(z, np.asarray(residuals.group_leverage()))
            if places is None:  # a series with groups is centred as a panel of one unit
                places = np.full(len(e), lags)
        rows = Stretch(e, residuals.q, places, groups)
        head = rows.written_out(slice(lags))
        tail = rows.written_out(slice(-lags, None))
        return cls(lags, whitener, rows.sums(lags, lags, whitener), head, tail)

    def __add__(self, other: "RunningSums") -> "RunningSums":
        lags = self.lags
        seam = self.tail.then(other.head).sums(lags, lags, self.whitener)
        return replace(
            self,
            inner=add(add(self.inner, seam), other.inner),
            head=self.head.then(other.head).written_out(slice(lags)),
            tail=self.tail.then(other.tail).written_out(slice(-lags, None)),
        )

    def finished(self) -> LagSums:
        """Add the very first rows, which have nothing before them."""
        return add(self.head.sums(0, self.lags, self.whitener), self.inner)


def _rows_of(block: Block, rows: slice) -> Block:
    if (dummies := block.dummies) is not None:
        dummies = replace(dummies, columns=dummies.columns[:, rows], values=dummies.values[:, rows])
    return Block(block.dense[:, rows], dummies)


def _added(one: Block, other: Block) -> Block:
    if one.dummies is None or other.dummies is None:
        return Block(one.dense + other.dense)
    columns = np.vstack([one.dummies.columns, other.dummies.columns])
    values = np.vstack([one.dummies.values, other.dummies.values])
    return Block(one.dense + other.dense, replace(one.dummies, columns=columns, values=values))
