"""The estimate with random effects: generalised least squares under the fitted covariances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any, Self

import numpy as np

from probreg.estimators.covariance.deviance import Deviance, Parametrisation
from probreg.estimators.covariance.generalised import Generalised
from probreg.estimators.covariance.kenward_roger import of_random_effects
from probreg.estimators.covariance.profile import Bounded, profile_intervals
from probreg.estimators.description import Description, Feature, Kind, VarianceComponents
from probreg.estimators.error_likelihood import CovarianceChange, CovarianceParameters, Factored
from probreg.estimators.estimate import Adjustment, GetRows, Interval
from probreg.estimators.group_effects import sds_and_correlations
from probreg.estimators.groups import grouped
from probreg.estimators.groups.grouped import EFFECTS, Grouped, read_products
from probreg.estimators.groups.starts import descend, lowest, starting_points
from probreg.fields import Fields, Saved
from probreg.numerics.arrays import Array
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


_FEATURES = {
    Feature.KENWARD_ROGER,
    Feature.RSQUARED_CONDITIONAL,
    Feature.GROUP_COV,
    Feature.LOO_BY_UNITS,
}
MIXED = Kind("mixed", "random effects", grouped.FEATURES | _FEATURES, _refusals)


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixed(Grouped, Generalised):
    """A fit with normal random effects."""

    kind = MIXED

    @property
    def rsquared(self) -> float:
        """Nakagawa and Schielzeth's (2013) marginal R²: the share of the fixed terms."""
        return self.description.figures["rsquared_marginal"]

    @cached_property
    def description(self) -> Description:
        components = self._variance_components(self.groups.roots)
        total = self.sd_fit**2 + components.total
        name = "Random-effects meta-regression" if self.is_scale_known else "Mixed model"
        parameters = self._sds_and_correlations(self.groups.roots, self.scale)
        if not self.is_scale_known:
            parameters["sigma"] = self.sigma
        return Description(
            method=f"{name} by {self.criterion}",
            figures={
                "rsquared_marginal": self.sd_fit**2 / total,
                "rsquared_conditional": 1 - components.residual / total,
            },
            criterion=self.criterion,
            df_rule="Satterthwaite",
            error_parameters=parameters,
            variance_components=components,
        )

    @cached_property
    def term_grams(self) -> list[Array]:
        """The weighted Gram matrix of each grouping's terms."""
        return [grams.sum(axis=-1) for grams in self.groups.system.products.diagonal]

    def adjustment(self, get_rows: GetRows) -> Adjustment:
        return of_random_effects(self, get_rows(), self._likelihood(get_rows))

    def error_intervals(self, alpha: float, get_rows: GetRows) -> dict[str, Interval]:
        likelihood = self._likelihood(get_rows)

        def factored(parameters: CovarianceParameters) -> Factored | None:
            if (profile := likelihood.at(parameters.roots)) is None:
                return None
            gradient = lambda moments: CovarianceChange(profile.gradients_under(moments))  # noqa: E731
            return Factored(profile.r, profile.system.log_det, gradient)

        roots = self.groups.roots
        parametrisation = Parametrisation.about(roots, self.recipe.random, self.nobs)
        deviance = Deviance(
            factored, parametrisation, self.nobs, self.is_restricted, self.is_scale_known
        )
        fitted = CovarianceParameters(roots)
        return profile_intervals(deviance, fitted, self.bounded_parameters, alpha)

    def bounded_parameters(
        self, parameters: CovarianceParameters, variance: float
    ) -> dict[str, Bounded]:
        values = self._sds_and_correlations(parameters.roots, variance)
        bounded = {name: Bounded(value) for name, value in values.items()}
        for grouping in self.recipe.groupings:
            for pair in combinations(grouping.terms, 2):
                if (name := grouping.cor_name(*pair)) in values:
                    sds = tuple(map(grouping.sd_name, pair))
                    bounded[name] = Bounded(values[name], -1.0, 1.0, sds, len(grouping.levels) - 1)
        bounded |= super().bounded_parameters(parameters, variance)
        if not self.is_scale_known:
            components = self._variance_components(parameters.roots)
            bounded["icc"] = Bounded(components.between / components.total, 0.0, 1.0)
        return bounded

    def _likelihood(self, get_rows: GetRows) -> Likelihood:
        if self.groups.likelihood is None:
            get_rows()  # which says that a saved fit has none
        assert self.groups.likelihood is not None
        return self.groups.likelihood

    def _sds_and_correlations(self, roots: Sequence[Root], variance: float) -> dict[str, float]:
        matrices = [np.sqrt(variance) * root.matrix * root.is_live for root in roots]
        values = sds_and_correlations(self.recipe.groupings, matrices)
        return {name: float(value) for name, value in values.items()}

    def _variance_components(self, roots: Sequence[Root]) -> VarianceComponents:
        """Give those of an average row (Johnson 2014), with the average weight."""
        per_weight = self.scale / self.totals[-1, -1]
        parts = zip(self.recipe.groupings, self.term_grams, roots, strict=True)
        groups = {
            grouping.name: float(per_weight * np.vdot(gram, root.covariance))
            for grouping, gram, root in parts
        }
        return VarianceComponents(groups, float(per_weight * self.nobs))

    def saved(self, with_likelihood: bool) -> Saved:
        groups = self._saved_groups() | {
            "roots": list(map(ROOT.dump, self.groups.roots)),
            "likelihood": None,
        }
        if with_likelihood and (likelihood := self.groups.likelihood):
            groups["likelihood"] = LIKELIHOOD.dump(likelihood) | ANCHOR.dump(likelihood.anchor)
        return super().saved(with_likelihood) | {"maximised_llf": self.llf, "groups": groups}

    @classmethod
    def restored(cls, saved: Saved, **common: Any) -> Self:
        groups = saved["groups"]
        products = read_products(groups["products"])
        system = Shrinkage(products, list(map(ROOT.read, groups["roots"])))
        if likelihood := groups["likelihood"]:
            likelihood = LIKELIHOOD.read(
                likelihood, products=products, anchor=ANCHOR.read(likelihood)
            )
        effects = EFFECTS.read(groups, system=system, likelihood=likelihood)
        return super().restored(saved, groups=effects, **common)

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
