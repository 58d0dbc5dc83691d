"""The groups' share of the hat matrix, summed over pairs of rows."""

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.diagnostics.sharing import entries
from probreg.estimators.estimate import Residuals
from probreg.numerics.groups.elimination import Elimination
from probreg.numerics.groups.matrices import Matrix, block_diagonal, row_dots


def group_columns(residuals: Residuals) -> "scipy.sparse.csr_array | None":
    """Give the weighted rows of Z, with the groupings in the order of their elimination."""
    if not (groups := residuals.estimate.groups):
        return None
    members = residuals.batch.members
    z = scipy.sparse.hstack([entries(members[j]) for j in groups.system.products.order], "csr")
    if residuals.root_precision is not None:
        z = scipy.sparse.diags_array(residuals.root_precision) @ z
    return z


def overlap(system: Elimination, table: "scipy.sparse.csr_array") -> float:
    """Give the sum of z(t)'(Z'WZ + G⁻¹)⁻¹z(s) over some pairs, from the sum of z(t)·z(s)'."""
    pivots = block_diagonal(system.pivots)
    first = slice(pivots.shape[0])
    rest = slice(pivots.shape[0], None)
    total = row_dots(pivots, table[first, first]).sum()
    if system.products.rest:
        pulls = system.pulls
        moved = _less(table[:, rest], table[:, first] @ pulls)
        total += row_dots(_less(moved[rest], pulls.T @ moved[first]), system.inverse).sum()
        border = np.vstack([-(pulls @ system.border), system.border])
        total += np.vdot(border, table @ border)
    return float(total)


def _less(left: Matrix, right: Matrix) -> Matrix:
    difference = left - right
    return difference if isinstance(difference, np.ndarray) else difference.tocsr()
