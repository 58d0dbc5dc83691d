"""What each kind of cause records, and how the checks share one rate of false alarms."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from probreg.diagnostics.variance.profile import SdProfile

Kind = Literal[
    "response",
    "outlier",
    "scale",
    "curve",
    "interaction",
    "dependence",
    "variance",
    "heterogeneity",
    "tails",
    "leverage",
    "collinearity",
]
Fix = dict[str, Any]  # the arguments of `probreg.fit` to change


class Alphas(NamedTuple):
    """The significance level of each check. Those that apply to every fit add up to `overall`."""

    overall: float
    variance: float
    curve: float
    interaction: float
    grouping: float
    serial: float
    outlier: float
    tails: float
    heterogeneity: float  # for groups or known weights
    far_value: float  # for predictors with heavy tails
    influence: float  # for few rows, where the others fall short of their levels

    @classmethod
    def split(cls, alpha: float) -> "Alphas":
        return cls(
            overall=alpha,
            variance=0.36 * alpha,
            curve=0.2 * alpha,
            interaction=0.08 * alpha,
            grouping=0.08 * alpha,
            serial=0.1 * alpha,
            outlier=0.05 * alpha,
            tails=0.13 * alpha,
            heterogeneity=0.2 * alpha,
            far_value=0.1 * alpha,
            influence=0.36 * alpha,
        )


class ErrorGap(NamedTuple):
    """A coefficient whose standard error is off, and the right one over the classical one."""

    column: str
    ratio: float


@dataclass(frozen=True, kw_only=True)
class Cause:
    """One thing worth acting on."""

    kind: ClassVar[Kind]
    variable: str | None = None
    fix: Fix | None = None


@dataclass(frozen=True, kw_only=True)
class MissingCode(Cause):
    """Values that seem to stand for "missing"."""

    kind = "response"
    values: tuple[float, ...]
    share: float  # of the rows


@dataclass(frozen=True, kw_only=True)
class Bounded(Cause):
    """A response with two values, a count, or one that piles up at a limit."""

    kind = "response"
    form: Literal["binary", "count", "limit"]
    share: float  # of the rows that are at the limit, or at 0
    impossible: float  # the share of fitted values beyond the limits


@dataclass(frozen=True, kw_only=True)
class Outliers(Cause):
    """Rows far from the fit to the others."""

    kind: ClassVar[Kind] = "outlier"
    rows: list[object]  # labels, worst first
    distance: float  # of the worst, as a studentized residual
    widening: float  # the residual sd with them, over that without
    shift: float  # the most that they move a contrast, in its standard errors


@dataclass(frozen=True, kw_only=True)
class FarOutliers(Outliers):
    """The same, where it is a predictor that is out of place."""

    kind = "leverage"


@dataclass(frozen=True, kw_only=True)
class LoneRow(Cause):
    """A row so far out in a predictor that the others cannot check it."""

    kind = "leverage"
    row: object
    leverage: float


@dataclass(frozen=True, kw_only=True)
class LogResponse(Cause):
    """A response that wants a log."""

    kind = "scale"
    logged: list[str]  # the predictors that want one too
    bends: bool
    spreads: bool
    gain: float  # in log-likelihood


@dataclass(frozen=True, kw_only=True)
class MissingTerm(Cause):
    """A term that the mean lacks. Its size is under weights for any change in the variance."""

    share: float  # of the residual variance
    gain: float  # in log-likelihood
    p_value: float


@dataclass(frozen=True, kw_only=True)
class MissingCurve(MissingTerm):
    """A bend in the mean."""

    kind = "curve"
    form: Literal["log", "square", "polynomial", "spline"]


@dataclass(frozen=True, kw_only=True)
class Interaction(MissingTerm):
    """Two variables, of which each one's effect depends on the other."""

    kind = "interaction"
    pair: tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class SharedErrors(Cause):
    """A column whose levels share errors."""

    kind = "dependence"
    levels: int
    correlation: float
    p_value: float
    gap: ErrorGap | None = None


class Move(NamedTuple):
    """A coefficient, before and after a fix."""

    column: str
    before: float
    after: float


@dataclass(frozen=True, kw_only=True)
class Omitted(SharedErrors):
    """The same with levels too few to cluster by, which makes it a factor that the mean lacks."""

    share: float  # of the residual variance
    shift: float  # the most that adding it moves a slope, in that slope's standard errors
    move: Move | None  # of that slope, if the formula is still the user's own
    confounded: str | None  # a slope that cannot be told from the levels' effects


@dataclass(frozen=True, kw_only=True)
class SerialErrors(Cause):
    """Errors that follow those before them: along `variable`, or in the order of the rows."""

    kind = "dependence"
    correlation: float
    p_value: float
    within: str | None = None  # the units that hold the neighbours
    lagged: str | None = None  # a predictor that is the response's previous value
    gap: ErrorGap | None = None


@dataclass(frozen=True, kw_only=True)
class Studies(Cause):
    """Rows that differ by more than their known variances allow."""

    kind = "heterogeneity"
    ratio: float  # the residual sd, where the weights say that it is 1
    p_value: float


@dataclass(frozen=True, kw_only=True)
class Slopes(Cause):
    """A slope that differs between groups."""

    kind = "heterogeneity"
    by: str
    sd: float  # of the slopes
    p_value: float
    gap: ErrorGap | None = None


@dataclass(frozen=True, kw_only=True)
class ChangingVariance(Cause):
    """A variance that changes. With no profile, it is the one that the verdict describes."""

    kind = "variance"
    profile: SdProfile | None = None
    p_value: float = 0.0
    gap: ErrorGap | None = None


@dataclass(frozen=True, kw_only=True)
class KnownScale(Cause):
    """Known weights in other units than the residuals."""

    kind = "variance"
    ratio: float


@dataclass(frozen=True, kw_only=True)
class Tails(Cause):
    """Errors that are not normal."""

    kind = "tails"
    skewness: float
    kurtosis: float


@dataclass(frozen=True, kw_only=True)
class Collinear(Cause):
    """Terms that the others nearly explain, worst first."""

    kind = "collinearity"
    terms: list[str]
    widening: float  # of the worst one's standard error
