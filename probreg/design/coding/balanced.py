"""Each term's hypothesis under sum contrasts, written in the coefficients of any coding.

A term's coefficients under sum contrasts compare its own factors' levels, and average with equal
weights over the levels of all other factors.
"""

from typing import NamedTuple

import numpy as np

from probreg.design.coding.design import Design
from probreg.design.coding.factors import Piece
from probreg.formula.parsing import Term
from probreg.numerics.arrays import Array


class Balanced(NamedTuple):
    """Linear forms in some of the design's columns."""

    columns: Array
    forms: Array


def balanced(design: Design, term: Term) -> Balanced | None:
    """Give a term's forms, or None if they involve no columns but its own."""
    targets = [piece for piece in design.pieces if piece.term == term]
    sources = [piece for piece in design.pieces if any(_enters(piece, t) for t in targets)]
    if sources == targets:
        return None
    columns = np.r_[tuple(piece.columns for piece in sources)]
    blocks = [[_weights(design, source, target) for source in sources] for target in targets]
    return Balanced(columns, np.block(blocks))


def _enters(source: Piece, target: Piece) -> bool:
    """Tell whether a piece has the target's numeric factors, and all those that it compares."""

    def numeric(piece: Piece) -> set[str]:
        return {name for name, contrast in piece.parts if contrast is None}

    compared = {name for name, contrast in target.parts if _compares(contrast)}
    return numeric(source) == numeric(target) and compared <= dict(source.parts).keys()


def _compares(contrast: Array | None) -> bool:
    return contrast is not None and contrast.shape[1] < len(contrast)


def _weights(design: Design, source: Piece, target: Piece) -> Array:
    """Give the weights of one piece's coefficients in another's forms: a product over factors."""
    rows = target.positions(design.factors)
    columns = source.positions(design.factors)
    shape = target.width, source.width
    if not _enters(source, target):
        return np.zeros(shape)
    weights = np.ones(shape)
    wanted = dict(target.parts)
    given = dict(source.parts)
    for name in wanted | given:
        if (levels := design.factors[name].levels) is None:
            weights *= np.equal.outer(rows[name], columns[name])
            continue
        constant = np.ones((len(levels), 1))
        left = wanted.get(name, constant)
        right = given.get(name, constant)
        assert left is not None and right is not None
        if name in wanted and _compares(left):
            left = left - left.mean(axis=0)
        products = left.T @ right / len(levels)
        weights *= products[rows.get(name, [0])][:, columns.get(name, [0])]
    return weights
