"""The estimate with random effects: generalised least squares under the fitted covariances."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from probreg.estimators.description import Description, Feature, Kind, VarianceComponents
from probreg.estimators.group_effects import sds_and_correlations
from probreg.estimators.groups import grouped
from probreg.estimators.groups.grouped import EFFECTS, Grouped, read_products
from probreg.estimators.groups.starts import descend, lowest, starting_points
from probreg.fields import Fields, Saved
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.numerics.groups.likelihood import Anchor, Likelihood
from probreg.numerics.groups.shrinkage import Root, Shrinkage
from probreg.spelling import option

ROOT = Fields(Root, axes="axes", sds="sds")
ANCHOR = Fields(Anchor, r="r", covariances="covariances", sums="sums", scores="scores")
LIKELIHOOD = Fields(
    Likelihood, nobs="nobs", is_restricted="is_restricted", is_scale_known="is_scale_known"
)


def _refusals() -> dict[Feature, str]:
    return grouped.refusals() | {
        Feature.ROW_SANDWICHES: (
            f"This {option('cov_type')} has no form for random effects, whose rows are correlated. "
            f'Use "robust", which is CR2 by the outermost group or by {option("cluster")}.'
        ),
        Feature.RSQUARED_ADJ: (
            "Random effects have no count of df to adjust R² by. Use rsquared, which is the "
            "marginal R², or rsquared_conditional; to choose between models, use aic."
        ),
        Feature.STATSMODELS: (
            "No statsmodels result holds this model with its errors and df. The nearest is "
            "statsmodels.formula.api.mixedlm, which takes no weights, and gives z tests."
        ),
        Feature.EXACT_SAMPLER: (
            'sampler="exact" needs a closed form, which the sds of random effects lack. Use '
            'sampler="nuts", which has no need of a compiler here.'
        ),
    }


_FEATURES = {Feature.RSQUARED_CONDITIONAL, Feature.GROUP_COV, Feature.LOO_BY_UNITS}
MIXED = Kind("mixed", "random effects", grouped.FEATURES | _FEATURES, _refusals)


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixed(Grouped):
    """A fit with normal random effects. Its `ssr` is r'V⁻¹r."""

    kind = MIXED

    is_restricted: bool
    # For each independent error of the variance parameters, how it moves the whitened covariance.
    covariance_changes: Array

    @property
    def variance(self) -> float:
        return self.ssr / (self.df_resid if self.is_restricted else self.nobs)

    def df(self, directions: Block) -> Array:
        """Give Satterthwaite's df: twice the squared variance over the variance of its estimate."""
        variance = directions.squares()
        sampling_variance = np.zeros(directions.height)
        for change in self.covariance_changes:
            sampling_variance += np.square(directions.quadratic(change))
        df = np.divide(
            2 * variance**2,
            sampling_variance,
            out=np.full(len(variance), np.inf),
            where=sampling_variance > 0,
        )
        # Few studies may put τ² near zero by chance, which would make it look known.
        return np.minimum(df, self.df_resid) if self.is_scale_known else df

    @property
    def rsquared(self) -> float:
        """Nakagawa and Schielzeth's (2013) marginal R²: the share of the fixed terms."""
        return self.description.figures["rsquared_marginal"]

    @cached_property
    def description(self) -> Description:
        components = self._variance_components()
        total = self.sd_fit**2 + components.total
        name = "Random-effects meta-regression" if self.is_scale_known else "Mixed model"
        criterion = "REML" if self.is_restricted else "ML"
        roots = [np.sqrt(self.scale) * root.matrix * root.is_live for root in self.groups.roots]
        parameters = sds_and_correlations(self.recipe.groupings, roots)
        if not self.is_scale_known:
            parameters["sigma"] = np.array(self.sigma)
        return Description(
            method=f"{name} by {criterion}",
            figures={
                "rsquared_marginal": self.sd_fit**2 / total,
                "rsquared_conditional": 1 - components.residual / total,
            },
            criterion=criterion,
            df_rule="Satterthwaite",
            error_parameters={name: float(value) for name, value in parameters.items()},
            variance_components=components,
        )

    def _variance_components(self) -> VarianceComponents:
        """Give those of an average row (Johnson 2014), with the average weight."""
        per_weight = self.scale / self.totals[-1, -1]
        parts = zip(
            self.recipe.groupings,
            self.groups.system.products.diagonal,
            self.groups.roots,
            strict=True,
        )
        groups = {
            grouping.name: float(per_weight * np.tensordot(grams.sum(axis=-1), root.covariance))
            for grouping, grams, root in parts
        }
        return VarianceComponents(groups, float(per_weight * self.nobs))

    def saved(self, with_likelihood: bool) -> Saved:
        groups = self._saved_groups() | {
            "is_restricted": self.is_restricted,
            "covariance_noise": self.covariance_changes,
            "roots": list(map(ROOT.dump, self.groups.roots)),
            "likelihood": None,
        }
        if with_likelihood and (likelihood := self.groups.likelihood):
            groups["likelihood"] = LIKELIHOOD.dump(likelihood) | ANCHOR.dump(likelihood.anchor)
        return {"maximised_llf": self.llf, "groups": groups}

    @classmethod
    def restored(cls, saved: Saved, **common: Any) -> Self:
        groups = saved["groups"]
        products = read_products(groups["products"])
        system = Shrinkage(products, list(map(ROOT.read, groups["roots"])))
        if likelihood := groups["likelihood"]:
            likelihood = LIKELIHOOD.read(
                likelihood, products=products, anchor=ANCHOR.read(likelihood)
            )
        return super().restored(
            saved,
            groups=EFFECTS.read(groups, system=system, likelihood=likelihood),
            totals=groups["totals"],
            is_restricted=groups["is_restricted"],
            covariance_changes=groups["covariance_noise"],
            **common,
        )

    @cached_property
    def llf(self) -> float:
        if self.maximised_llf is not None:
            return self.maximised_llf
        assert self.groups.likelihood is not None
        ordinary = replace(self.groups.likelihood, is_restricted=False)
        groupings = self.recipe.groupings
        others = starting_points(ordinary, groupings)
        starts = [self.groups.roots, *(others if len(others) > 1 else ())]
        minimum = lowest(starts, partial(descend, ordinary, groupings))
        deviance = minimum.profile.deviance if minimum else np.nan
        return self.half_log_weights - deviance / 2

    @property
    def parameter_count(self) -> int:
        widths = [width for grouping in self.recipe.groupings for width in grouping.widths]
        return super().parameter_count + sum(width * (width + 1) // 2 for width in widths)
