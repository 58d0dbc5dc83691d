"""Refits without each row, or each fold of units, from the whole fit (Cook and Weisberg 1982).

With C the whitened columns and residuals, the whole fit has C'C = diag(I, ssr). Less a fold's own
rows, that is the Gram matrix of the refit's problem, whose solution is the change in the fit.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from probreg.data.threads import side_by_side
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.estimate import SATURATED
from probreg.inference.covariances.units import is_one_series
from probreg.inference.evaluation.effects import Regrouped, most_folds, regrouped
from probreg.inference.evaluation.scores import Evaluation, Scores
from probreg.inference.evaluation.smoother import Deleted, Scorer, Smoother
from probreg.inference.evaluation.units import STRETCHES, Folding, Unit
from probreg.numerics.arrays import Array, column_squares, or_ones, weighted
from probreg.numerics.sums import GroupSums, tree_sum
from probreg.spelling import option

MOST_FOLDS = 10_000  # with more clusters, several are left out at a time
FOLD_CELLS = 20_000_000  # of all the folds' Gram matrices
MOST_COLUMNS = 3_000
LOST = 1 - SATURATED  # the share of the information in a direction, under which none is left


def leave_out(smoother: Smoother, rows: Rows, unit: Unit | None, scorer: Scorer) -> Evaluation:
    if unit is None:
        width = 0 if smoother.whitener.is_deferred else smoother.rank
        scores = rows.total(lambda batch: scorer(batch, _rows(smoother, batch)), width=width)
        return Evaluation(scores)
    if smoother.rank > MOST_COLUMNS:
        raise ProbregError(
            f"Leaving out clusters or stretches is limited to {MOST_COLUMNS:,} columns. Absorb the "
            f"largest factor, or pass held-out rows as {option('new')}."
        )
    if smoother.groups or is_one_series(rows):
        return _tied_folds(smoother, rows, unit, scorer)
    return _independent_folds(smoother, rows, unit, scorer)


def _rows(smoother: Smoother, batch: Batch) -> Deleted:
    """Leave out one occurrence of each row, by its leverage h."""
    fitted = smoother.fitted(batch)
    whitener = smoother.whitener
    weights = weighted(or_ones(batch.precision, batch.size), fitted.row_weights)
    of_effects = smoother.groups.system.variances(batch.members) if smoother.groups else 0.0
    variance = whitener.squares(whitener.rows(fitted.x)) + of_effects
    weights = weighted(weights, batch.sampling_weights)
    h = weights * variance
    one_minus_h = np.where(h > SATURATED, np.nan, 1 - h)
    errors = fitted.errors / one_minus_h
    return Deleted(
        errors=errors,
        mean_variance=variance / one_minus_h,
        effects_variance=of_effects / (1 - weights * of_effects),
        ssr=smoother.ssr - weights * fitted.errors * errors,
        df_resid=smoother.df_resid - 1,
    )


class Refits(NamedTuple):
    """For each fold, the fit of the other rows. The first axis runs over the folds."""

    axes: Array  # the eigenvectors of the Gram matrix of its columns, as rows
    variances: Array  # along those; zero where the other rows say nothing
    changes: Array  # in the coefficients, along those
    ssr: Array
    df_resid: Array

    @classmethod
    def of(cls, grams: Array, df_resid: Array) -> Self:
        """Take the other rows' Gram matrices, and the df that they would have at full rank."""
        values, vectors = np.linalg.eigh(grams[:, :-1, :-1])
        variances = np.divide(1, values, out=np.zeros_like(values), where=values > LOST)
        scores = np.einsum("fij,fi->fj", vectors, grams[:, :-1, -1])
        changes = variances * scores
        ssr = grams[:, -1, -1] - (scores * changes).sum(axis=1)
        return cls(vectors.mT, variances, changes, ssr, df_resid + (variances == 0).sum(axis=1))

    def predict(self, columns: Array, folds: Array) -> Deleted:
        """Predict rows, given as unweighted columns and residuals, each by its fold's refit."""
        q = columns[:-1]
        moves, variance, lost = np.empty((3, len(folds)))
        for chosen, places in _by_size(folds):
            along = self.axes[chosen] @ q[:, places].transpose(1, 0, 2)
            variances = self.variances[chosen, None]
            moves[places] = (self.changes[chosen, None] @ along)[:, 0]
            np.square(along, out=along)
            variance[places] = (variances @ along)[:, 0]
            lost[places] = ((variances == 0) @ along)[:, 0]
        errors = np.where(lost > LOST * column_squares(q), np.nan, columns[-1] - moves)
        return Deleted(errors, variance, 0.0, self.ssr[folds], self.df_resid[folds])


def _by_size(folds: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the folds of each size, with their rows' positions as folds × size."""
    order = np.argsort(folds, kind="stable")
    sizes = np.bincount(folds)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        chosen = np.flatnonzero(sizes == size)
        yield chosen, order[starts[chosen, None] + np.arange(size)]


def _whole_gram(smoother: Smoother) -> Array:
    return np.diag(np.append(np.ones(smoother.rank), smoother.ssr))


def _independent_folds(smoother: Smoother, rows: Rows, unit: Unit, scorer: Scorer) -> Evaluation:
    """Sum each fold's Gram matrix in one pass, and predict in another."""
    width = smoother.rank + 1
    folding = Folding(unit, rows, min(max(FOLD_CELLS // width**2, STRETCHES), MOST_FOLDS), width)

    def summarise(batch: Batch) -> GroupSums:
        columns = smoother.whitened(batch)
        keys, folds = np.unique(folding.folds(batch), return_inverse=True)
        sums = np.empty((len(keys), width**2 + 1))
        for chosen, places in _by_size(folds):
            of_folds = columns[:, places].transpose(1, 0, 2)
            sums[chosen, :-1] = (of_folds @ of_folds.mT).reshape(len(chosen), -1)
        sums[:, -1] = np.bincount(folds, batch.counts)
        return GroupSums.of(keys, sums)

    total = rows.total(summarise, width=width)
    keys, sums = total.keys, np.asarray(total.sums)
    grams = _whole_gram(smoother) - sums[:, :-1].reshape(-1, width, width)
    refits = Refits.of(grams, smoother.df_resid - sums[:, -1])

    def score(batch: Batch) -> Scores:
        columns = smoother.columns(smoother.fitted(batch))
        return scorer(batch, refits.predict(columns, np.searchsorted(keys, folding.folds(batch))))

    return Evaluation(rows.total(score, width=width), unit, len(keys))


def _tied_folds(smoother: Smoother, rows: Rows, unit: Unit, scorer: Scorer) -> Evaluation:
    """Score each fold in turn, in memory, where effects or a series tie it to the others."""
    whole = Batch(rows.recipe, rows.masked.whole)
    folds = Folding(unit, rows, most_folds(smoother.groups, whole.size), 0).folds(whole)
    keys = np.unique(folds)
    members = whole.whitened_members

    def part(places: Array) -> Batch:
        return Batch(whole.recipe, whole.chunk.take(places))

    @np.errstate(all="ignore")
    def score(fold: int) -> Scores:
        held = part(np.flatnonzero(folds == fold))
        kept = np.flatnonzero(folds != fold)
        if not smoother.groups:  # the row after a stretch now follows the one before it
            others = smoother.whitened(part(kept))
            return scorer(held, _one_fold(smoother, held, others @ others.T, Regrouped()))
        whitened = smoother.whitened(held)
        counts = None if whole.counts is None else whole.counts[kept]
        effects = regrouped(
            smoother.groups, [m.take(kept) for m in members], counts, held, whitened
        )
        gram = _whole_gram(smoother) - whitened @ whitened.T
        return scorer(held, _one_fold(smoother, held, gram, effects))

    scores = tree_sum(side_by_side(score, keys.tolist(), "Leaving out"))
    return Evaluation(scores, unit, len(keys))


def _one_fold(smoother: Smoother, held: Batch, gram: Array, effects: Regrouped) -> Deleted:
    df_resid = smoother.df_resid - or_ones(held.counts, held.size).sum() + effects.freed_df
    refit = Refits.of((gram - effects.explained)[None], np.array([df_resid]))
    columns = smoother.columns(smoother.fitted(held)) + effects.moves
    deleted = refit.predict(columns, np.zeros(held.size, int))
    variance = deleted.mean_variance + effects.variance
    return deleted._replace(mean_variance=variance, effects_variance=effects.variance)
