"""What absorbed and mixed estimates share."""

from dataclasses import dataclass

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.design.recipe import Batch
from probreg.estimators.covariance.generalised import Transformed
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Residuals
from probreg.estimators.group_effects import GroupEffects
from probreg.fields import Fields, Saved
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.numerics.groups.likelihood import profiled
from probreg.numerics.groups.matrices import Matrix
from probreg.numerics.groups.sums import Crossproducts
from probreg.spelling import option, per_reader

EFFECTS = Fields(GroupEffects, of_columns="of_columns", effects="effects")
FEATURES = frozenset(
    {
        Feature.VARIANCE_MODEL,
        Feature.ROBUST_ERRORS,
        Feature.LIKELIHOOD,
        Feature.NESTED_TESTS,
        Feature.GROUP_EFFECTS,
        Feature.DIAGNOSIS,
        Feature.FORECAST,
        Feature.REFIT,
        Feature.POSTERIOR,
    }
)


def refusals() -> dict[Feature, str]:
    return {
        Feature.VARIANCE_OF_MEAN: (
            f"{option('variance', 'mean')} cannot stand beside groups: their estimated effects "
            'would feed their own errors into the weights. Use a formula, such as "~ log(x)", '
            'or "auto".'
        ),
        Feature.SEVERAL_RESPONSES: (
            "A model with groups has one response. Fit each response by itself."
        ),
        Feature.PENALTY: (
            "This method has no absorbed or random effects. Write the group as C(g), or use "
            f"{per_reader('probreg.fit', '--method ols')}."
        ),
        Feature.STUDENT_T: (
            "Group effects can be integrated out only under normal errors, not Student-t ones. "
            'Sample pymc_model(likelihood="student") with PyMC, or give the groups dummies, as in '
            "'y ~ x + C(g)'."
        ),
    }


@dataclass(frozen=True, eq=False, kw_only=True)
class Grouped(Transformed):
    """Least squares on columns from which the groups' fit to them has been taken."""

    groups: GroupEffects

    def residuals(self, batch: Batch) -> Residuals:
        return _GroupedResiduals(self, batch)

    def _saved_groups(self) -> Saved:
        products = _dump_products(self.groups.system.products)
        return EFFECTS.dump(self.groups) | {"products": products}

    def deviance(self, is_restricted: bool) -> float:
        """Give -2 times the log-likelihood at this fit, but for the weights' log-determinant."""
        df = self.df_resid if is_restricted else self.nobs
        deviance = profiled(self.ssr, df, self.is_scale_known)
        if is_restricted or self.recipe.random:
            deviance += self.groups.system.log_det
        if is_restricted:
            pivots = self.coordinates.r[:, self.coordinates.kept].diagonal()
            deviance += 2 * np.log(np.abs(pivots)).sum()
        return float(deviance)


class _GroupedResiduals(Residuals):
    """The residuals are conditional on the groups' effects. `shifted_fit` leaves those out."""

    def __init__(self, estimate: Grouped, batch: Batch) -> None:
        self.groups = estimate.groups
        self.effects = self.groups.of_rows(batch.members)
        super().__init__(estimate, batch, batch.x, batch.y[0] - self.effects)

    @property
    def fitted(self) -> Array:
        return super().fitted + self.effects

    def within(self) -> Block:
        return Block(self.groups.taken_from(self.x.dense, self.batch.members))

    def group_leverage(self) -> Array:
        return self.groups.system.variances(self.batch.whitened_members)


def _dump_products(products: Crossproducts) -> Saved:
    shared = [[*pair, _dump_table(table)] for pair, table in products.shared.items()]
    return {"own": products.diagonal, "shared": shared}


def read_products(saved: Saved) -> Crossproducts:
    shared = {(i, j): _read_table(table) for i, j, table in saved["shared"]}
    return Crossproducts(saved["own"], shared)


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
