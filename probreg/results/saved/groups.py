"""Every key of a saved fit's groups: their labels, sums by level, and what was solved from them."""

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.design.grouping import Levels, label_index
from probreg.estimators.group_effects import GroupEffects
from probreg.estimators.groups.absorbed import Absorbed
from probreg.estimators.groups.mixed import Mixed
from probreg.estimators.least_squares import LeastSquares
from probreg.numerics.arrays import Array
from probreg.numerics.groups.absorption import Absorption, Rank
from probreg.numerics.groups.matrices import Matrix
from probreg.numerics.groups.shrinkage import Root, Shrinkage
from probreg.numerics.groups.sums import Crossproducts
from probreg.results.saved.fields import Fields, Saved

LEVELS = Fields(Levels, name="name", columns="columns", is_ordered="is_ordered")
EFFECTS = Fields(GroupEffects, of_columns="of_columns", effects="effects")
ABSORBED = Fields(Absorbed, totals="totals", explained_by="explained_by")
RANK = Fields(Rank, effects="effects", is_exact="is_exact")
MIXED = Fields(
    Mixed, totals="totals", is_restricted="is_restricted", covariance_noise="covariance_noise"
)
ROOT = Fields(Root, axes="axes", sds="sds")


def dump_groups(estimate: LeastSquares) -> Saved | None:
    if not (groups := estimate.groups):
        return None
    saved = EFFECTS.dump(groups) | {"products": _dump_products(groups.system.products)}
    if isinstance(estimate, Absorbed):
        return saved | ABSORBED.dump(estimate) | {"rank": RANK.dump(estimate.absorbed_rank)}
    assert isinstance(estimate, Mixed)
    roots = {"roots": list(map(ROOT.dump, groups.roots))}
    return saved | MIXED.dump(estimate) | roots


def with_groups(plain: LeastSquares, saved: Saved) -> LeastSquares:
    """Complete an estimate that has been read as if it had no groups."""
    products = _read_products(saved["products"])
    if plain.recipe.absorbs:
        groups = EFFECTS.read(saved, system=Absorption(products))
        rank = RANK.read(saved["rank"])
        return ABSORBED.read(saved, **vars(plain), groups=groups, absorbed_rank=rank)
    system = Shrinkage(products, list(map(ROOT.read, saved["roots"])))
    return MIXED.read(saved, **vars(plain), groups=EFFECTS.read(saved, system=system))


def dump_levels(levels: Levels) -> Saved:
    parts = map(levels.labels.get_level_values, range(levels.labels.nlevels))
    return LEVELS.dump(levels) | {"labels": list(map(_dump_labels, parts))}


def read_levels(saved: Saved) -> Levels:
    labels = label_index(list(map(_read_labels, saved["labels"])))
    return LEVELS.read(saved, columns=tuple(saved["columns"]), labels=labels)


def _dump_labels(labels: pd.Index) -> Saved:
    """Write text once, however many crossed levels have it."""
    if labels.dtype.kind in "iuf":
        return {"dtype": labels.dtype.name, "values": labels.to_numpy(), "codes": None}
    codes, values = pd.factorize(labels.to_numpy(object))
    is_repeated = len(values) < len(codes)
    return {"dtype": "object", "values": values.tolist(), "codes": codes if is_repeated else None}


def _read_labels(saved: Saved) -> Array:
    values = np.array(saved["values"], saved["dtype"])
    return values if saved["codes"] is None else values[saved["codes"]]


def _dump_products(products: Crossproducts) -> Saved:
    shared = [[*pair, _dump_table(table)] for pair, table in products.shared.items()]
    return {"own": products.own, "shared": shared}


def _read_products(saved: Saved) -> Crossproducts:
    return Crossproducts(saved["own"], {(i, j): _read_table(own) for i, j, own in saved["shared"]})


def _dump_table(table: Matrix) -> Array | Saved:
    if isinstance(table, np.ndarray):
        return table
    return {
        "shape": table.shape,
        "values": table.data,
        "columns": table.indices,
        "starts": table.indptr,
    }


def _read_table(saved: Array | Saved) -> Matrix:
    if isinstance(saved, np.ndarray):
        return saved
    entries = (saved["values"], saved["columns"], saved["starts"])
    table = scipy.sparse.csr_array(entries, shape=tuple(saved["shape"]))
    table.check_format()  # SciPy's products trust the indices
    return table
