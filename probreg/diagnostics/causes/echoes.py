"""Columns and orders that come from the response itself, and so say nothing of its errors."""

import numpy as np

from probreg.numerics.arrays import Array

MISPLACED = 0.03  # rows in another level's range, as a share of what chance would put there
VALLEY = 1.75  # how much sparser the rows are between true groups than within them
RESTARTS = 0.25  # the most steps that may go against a sort, as a share of all
LEAP = 3.0  # the size of those steps, over that of the others
FOLLOWS = 0.75  # the share of its steps in which the fit moves with a true series


def is_cut_from(y: Array, codes: Array) -> bool:
    """Tell whether levels are ranges of the response, with no valley at their borders.

    Groups with large effects may not overlap either, but each thins out towards the next.
    """
    sizes = np.bincount(codes)
    middles = np.cumsum(sizes) - (sizes + 1) // 2
    levels = np.argsort(y[np.lexsort([y, codes])][middles])
    ranks = np.argsort(levels)[codes]
    order = np.lexsort([ranks, y])
    by_chance = 1 - np.square(sizes / len(y)).sum()
    if np.mean(ranks[order] != np.sort(ranks)) > MISPLACED * by_chance:
        return False
    y, sizes = y[order], sizes[levels]
    borders = np.cumsum(sizes)[:-1]
    reach = (np.minimum(sizes[:-1], sizes[1:]) + 5) // 6

    def width(places: Array) -> Array:
        return y[np.minimum(places + reach, len(y)) - 1] - y[np.maximum(places - reach, 0)]

    within = np.maximum(width(borders - sizes[:-1] // 2), width(borders + sizes[1:] // 2))
    rounding = np.diff(np.unique(y)).min()
    return bool((width(borders) - rounding).sum() <= VALLEY * within.sum())


def is_sorted(y: Array, fitted: Array) -> bool:
    """Tell whether rows are in the order of the response, throughout or in blocks.

    A series may only rise too. But then its fitted values rise with it, where those of a sorted
    file jump about; and if it falls, it is by a step like any other, and not back to the start.
    """
    steps = np.diff(y)
    steps = steps if np.sign(steps).sum() >= 0 else -steps
    rises, falls = steps[steps > 0], -steps[steps < 0]
    if len(falls) > RESTARTS * (len(rises) + len(falls)):
        return False
    if len(falls) and np.median(falls) < LEAP * np.median(rises):
        return False
    follows = np.diff(fitted) * np.diff(y) > 1e-12 * np.var(y)
    return bool(follows.sum() < FOLLOWS * max(len(rises) + len(falls), len(steps) / 2))
