"""What an estimate says of itself, so that nothing else need ask its class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from probreg.errors import ProbregError


class Feature(Enum):
    """Something that a kind of fit may support. The values head the rows of the manual's table."""

    VARIANCE_MODEL = '`variance="~ z"` and `"auto"`'
    VARIANCE_OF_MEAN = '`variance="mean"`'
    SEVERAL_RESPONSES = "several responses"
    PENALTY = "`ridge`, `lasso`, `elastic_net` and `gradient_descent`"
    ROBUST_ERRORS = '`cov_type="robust"` and `cluster=`'
    ROW_SANDWICHES = '`cov_type="HC0"` to `"HC4"`, `"HAC"` and `"cluster"`'
    KENWARD_ROGER = '`cov_type="kenward-roger"`'
    LIKELIHOOD = "`llf`, `aic` and `bic`"
    NESTED_TESTS = "the tests of `compare`"
    RSQUARED_ADJ = "`rsquared_adj`"
    RSQUARED_WITHIN = "`rsquared_within`"
    RSQUARED_CONDITIONAL = "`rsquared_conditional`"
    GROUP_EFFECTS = '`group_effects` and `plot("groups")`'
    GROUP_COV = "`group_cov`"
    ERROR_COV = "`error_cov`"
    ROW_WEIGHTS = "`row_weights`"
    EMPIRICAL_INTERVALS = '`predict(shape="empirical")`'
    DIAGNOSIS = "`diagnose`, `influence` and plots of the residuals"
    FORECAST = "`forecast`"
    PERMUTATION = "`permutation_test`"
    REFIT = "`refit`"
    STATSMODELS = "`to_statsmodels`"
    POSTERIOR = "`bayes` and `pymc_model`"
    EXACT_SAMPLER = '`bayes(sampler="exact")`'
    STUDENT_T = '`bayes(likelihood="student")`'
    LOO_BY_UNITS = "`loo()` by clusters or stretches of time"


_NO_GROUPS = (
    "This model has no groups. Absorb some, as in 'y ~ x | firm', or give them random effects, as "
    "in 'y ~ x + (1 | school)'."
)
_REFUSALS = {
    Feature.RSQUARED_WITHIN: (
        "rsquared_within needs absorbed groups, as in 'y ~ x | firm'. Use rsquared."
    ),
    Feature.RSQUARED_CONDITIONAL: (
        "rsquared_conditional needs random effects, as in 'y ~ x + (1 | g)'. Use rsquared."
    ),
    Feature.KENWARD_ROGER: (
        "Kenward and Roger's errors allow for estimated random effects or correlations, and this "
        "model has neither. Use classical or robust errors."
    ),
    Feature.ERROR_COV: (
        'error_cov needs a covariance for each pair of times: correlation="unstructured". Use '
        "error_table."
    ),
    Feature.GROUP_EFFECTS: _NO_GROUPS,
    Feature.GROUP_COV: _NO_GROUPS,
    Feature.ROW_WEIGHTS: (
        "row_weights belongs to a resistant fit, and this one counts every row in full. Fit with "
        "resistant=True, or see influence()."
    ),
    Feature.PERMUTATION: (
        "A permutation test refits thousands of times, which only least squares can afford. It "
        "needs no model of the errors: fit without random effects, correlation or resistance, "
        "cluster by the units that were assigned, and test that fit."
    ),
    Feature.EMPIRICAL_INTERVALS: (
        "Empirical intervals need rows whose errors are independent, as no residual shows the "
        "shape of an error that rows share. Use normal ones, or absorb any groups."
    ),
}


@dataclass(frozen=True)
class Kind:
    """A kind of fit. Whatever it does not claim is refused, so no other model stands in for it."""

    key: str  # in saved files
    title: str
    features: frozenset[Feature] = frozenset()
    # Each gives the cause and the nearest thing that works, with options spelt for its reader.
    refusals: Callable[[], Mapping[Feature, str]] = dict

    def supports(self, feature: Feature) -> bool:
        return feature in self.features

    def require(self, feature: Feature) -> None:
        if not self.supports(feature):
            raise ProbregError(self.refusal(feature))

    def refusal(self, feature: Feature) -> str:
        asked = feature.value.replace("`", "")
        general = f"A fit by {self.title} does not support {asked}. Use least squares for that."
        return {**_REFUSALS, **self.refusals()}.get(feature, general)


class VarianceComponents(NamedTuple):
    """How the variance of an average row divides."""

    groups: dict[str, float]  # by the name of each random grouping
    residual: float

    @property
    def between(self) -> float:
        return sum(self.groups.values())

    @property
    def total(self) -> float:
        return self.between + self.residual


class Resistance(NamedTuple):
    """What a fit that weighs the rows by their residuals has made of them."""

    rejected: int  # how many count for nothing
    named: list[str]  # the labels of the furthest of those
    bad_leverage: int  # how many of those lie far out in the predictors too


@dataclass(frozen=True)
class Description:
    """What summaries, tables and reports show of an estimate, besides its coefficients.

    The `figures` are among rsquared, rsquared_adj, rsquared_uncentred, rsquared_within,
    rsquared_marginal, rsquared_conditional and sigma. The one that matters most comes first.
    """

    method: str
    figures: dict[str, float]
    criterion: str = ""  # "REML" or "ML", if the errors' covariance is fitted by likelihood
    df_rule: str = ""  # if the model's own df differ from one contrast to another
    # By name: "sd(g)", "cor(g, Intercept, x)", "sigma" and any others.
    error_parameters: dict[str, float] = field(default_factory=dict)
    variance_components: VarianceComponents | None = None
    is_df_bound: bool = False  # whether the residual df may be more
    resistance: Resistance | None = None  # if it estimates a typical row, and not the mean
