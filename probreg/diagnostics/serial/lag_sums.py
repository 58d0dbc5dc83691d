"""Sums over each residual and those just before it, in one pass, for the serial checks.

Unlike the running sums of HAC errors, these keep dummies as codes: only a block's two ends are ever
written out in full.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.design.ordering import PLACE
from probreg.diagnostics.sharing import z_matrix
from probreg.estimators.estimate import Residuals
from probreg.numerics.arrays import Array, inner
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Whitener
from probreg.numerics.groups.elimination import Elimination
from probreg.numerics.groups.matrices import Matrix, block_diagonal, row_dots
from probreg.numerics.sums import add


class PanelSums(NamedTuple):
    """Sums over the pairs of rows within units, of which the null expectations are made."""

    hat_sums: Array  # of the hat matrix's q(t)·q(t - lag), for each lag from 1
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
        padded = np.r_[np.zeros(lags), self.e]  # nothing comes before the first row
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
        hat_sums = np.zeros(lags)
        for lag in range(1, min(lags + 1, len(places))):
            now = slice(max(start, lag), None)
            before = slice(max(start, lag) - lag, -lag)
            q_now, q_before = _rows_of(self.q, now), _rows_of(self.q, before)
            if whitener.is_deferred:  # which gives only lengths: 2a·b = |a + b|² - |a|² - |b|²
                squares_of_sums = whitener.squares(_added(q_now, q_before))
                hat = (squares_of_sums - leverage[now] - leverage[before]) / 2
            else:
                hat = np.einsum("ij,ij->j", q_now.dense, q_before.dense)
            hat_sums[lag - 1] = hat @ (places[now] >= lag)

        def rows_with_past(lag: int) -> Array:
            rows = np.flatnonzero(places >= lag)
            return rows[rows >= max(start, lag)]

        tables = []
        if self.groups:
            leverage = leverage + self.groups.leverage
            z = self.groups.z
            for lag in range(1, lags + 1):
                later = rows_with_past(lag)
                tables.append(z[later].T.tocsr() @ z[later - lag])
        later = rows_with_past(1)
        paired = np.r_[later, later - 1]
        squares = np.square(self.e[paired]).sum()
        return PanelSums(
            hat_sums, leverage[paired].sum(), squares, leverage[start:].sum(), tuple(tables)
        )


@dataclass(frozen=True, eq=False)
class RunningSums:
    """The sums of some blocks. Their first rows wait for the block before them."""

    lags: int
    whitener: Whitener
    body: LagSums  # over all the rows but the head's
    head: Stretch
    tail: Stretch

    @classmethod
    def of(cls, residuals: Residuals, e: Array, lags: int) -> "RunningSums":
        whitener = residuals.estimate.whitener
        place_column = residuals.batch.chunk.columns.get(PLACE)
        places = None if place_column is None else place_column.values
        groups = None
        if effects := residuals.estimate.groups:
            z = _weighted_z(residuals, effects.system)
            groups = GroupRows(z, np.asarray(residuals.group_leverage()))
            if places is None:  # a series with groups is centred as a panel of one unit
                places = np.full(len(e), lags)
        rows = Stretch(e, residuals.q, places, groups)
        head = rows.written_out(slice(lags))
        tail = rows.written_out(slice(-lags, None))
        return cls(lags, whitener, rows.sums(lags, lags, whitener), head, tail)

    def __add__(self, other: "RunningSums") -> "RunningSums":
        lags = self.lags
        across_blocks = self.tail.then(other.head).sums(lags, lags, self.whitener)
        return replace(
            self,
            body=add(add(self.body, across_blocks), other.body),
            head=self.head.then(other.head).written_out(slice(lags)),
            tail=self.tail.then(other.tail).written_out(slice(-lags, None)),
        )

    def finished(self) -> LagSums:
        """Add the very first rows, which have nothing before them."""
        return add(self.head.sums(0, self.lags, self.whitener), self.body)


def group_hat_sum(system: Elimination, table: "scipy.sparse.csr_array") -> float:
    """Give the sum of z(t)'(Z'WZ + G⁻¹)⁻¹z(s) over some pairs, from the sum of z(t)·z(s)'.

    That is the groups' part of the hat matrix. The inverse is by blocks: the first grouping's, and
    the Schur complement of the rest.
    """
    pivots = block_diagonal(system.pivots)
    first = slice(pivots.shape[0])
    rest = slice(pivots.shape[0], None)
    total = row_dots(pivots, table[first, first]).sum()
    if system.products.rest:
        multipliers = system.first_on_rest
        reduced = _minus(table[:, rest], table[:, first] @ multipliers)
        reduced = _minus(reduced[rest], multipliers.T @ reduced[first])
        total += row_dots(reduced, system.inverse).sum()
        border = np.vstack([-(multipliers @ system.border), system.border])
        total += np.vdot(border, table @ border)
    return float(total)


def _minus(left: Matrix, right: Matrix) -> Matrix:
    difference = left - right
    return difference if isinstance(difference, np.ndarray) else difference.tocsr()


def _weighted_z(residuals: Residuals, system: Elimination) -> "scipy.sparse.csr_array":
    """Give the whitened rows of Z, with the groupings in the order of their elimination."""
    members = residuals.batch.whitened_members
    return scipy.sparse.hstack([z_matrix(members[j]) for j in system.products.order], "csr")


def _rows_of(block: Block, rows: slice) -> Block:
    if (dummies := block.dummies) is not None:
        dummies = replace(dummies, columns=dummies.columns[:, rows], values=dummies.values[:, rows])
    return Block(block.dense[:, rows], dummies)


def _added(first: Block, second: Block) -> Block:
    if first.dummies is None or second.dummies is None:
        return Block(first.dense + second.dense)
    columns = np.vstack([first.dummies.columns, second.dummies.columns])
    values = np.vstack([first.dummies.values, second.dummies.values])
    return Block(first.dense + second.dense, replace(first.dummies, columns=columns, values=values))
