"""What each kind of cause records."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from probreg.diagnostics.variance.profile import SdProfile

Fix = dict[str, Any]  # the arguments of `probreg.fit` to change


class ErrorGap(NamedTuple):
    """A coefficient whose standard error is off, and the right one over the classical one."""

    column: str
    ratio: float


@dataclass(frozen=True, kw_only=True)
class Cause:
    """One thing worth acting on."""

    kind: ClassVar[str]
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

    kind: ClassVar[str] = "outlier"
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
    rows: list[object]  # its label
    leverage: float


@dataclass(frozen=True, kw_only=True)
class LogResponse(Cause):
    """A response that wants a log."""

    kind = "scale"
    logged: list[str]  # the predictors that want one too


@dataclass(frozen=True, kw_only=True)
class MissingCurve(Cause):
    """A bend in the mean."""

    kind = "curve"
    form: str  # "log", "added log", "square" or "spline"
    share: float  # of the residual variance


@dataclass(frozen=True, kw_only=True)
class Interaction(Cause):
    """Two variables, of which each one's effect depends on the other."""

    kind = "interaction"
    pair: tuple[str, str]
    share: float


@dataclass(frozen=True, kw_only=True)
class Season(Cause):
    """A grouping that cycles along time."""

    kind = "season"
    share: float


@dataclass(frozen=True, kw_only=True)
class Between(Cause):
    """A slope within groups that is not the slope between them."""

    kind = "between"
    by: str
    column: str
    slopes: tuple[float, float]  # within, and between


@dataclass(frozen=True, kw_only=True)
class SharedErrors(Cause):
    """A column whose levels share errors."""

    kind = "dependence"
    levels: int
    correlation: float
    gap: ErrorGap | None = None


@dataclass(frozen=True, kw_only=True)
class SerialErrors(Cause):
    """Errors that follow those before them."""

    kind = "dependence"
    correlation: float
    within: str | None  # the units that hold the neighbours
    lagged: str | None  # a predictor that is the response's previous value
    is_guess: bool  # whether only the order of the rows says that they are neighbours
    gap: ErrorGap | None = None


def is_order_guessed(cause: Cause) -> bool:
    """Tell whether a cause holds only if the rows came in time order."""
    return isinstance(cause, SerialErrors) and cause.is_guess and not cause.within


@dataclass(frozen=True, kw_only=True)
class Levels(Cause):
    """A series whose errors wander, so that its levels may only seem to be related."""

    kind = "dependence"
    correlation: float


@dataclass(frozen=True, kw_only=True)
class Studies(Cause):
    """Rows that differ by more than their known variances allow."""

    kind = "heterogeneity"
    ratio: float  # the residual sd, where the weights say that it is 1


@dataclass(frozen=True, kw_only=True)
class Slopes(Cause):
    """A slope that differs between groups."""

    kind = "heterogeneity"
    by: str
    sd: float  # of the slopes


@dataclass(frozen=True, kw_only=True)
class ChangingVariance(Cause):
    """A variance that changes. With no profile, it is the one that the verdict describes."""

    kind = "variance"
    profile: SdProfile | None = None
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
    is_filtered: bool  # whether a dependence or a changing variance was taken out first


@dataclass(frozen=True, kw_only=True)
class Collinear(Cause):
    """Terms that the others nearly explain, worst first."""

    kind = "collinearity"
    terms: list[str]
    widening: float  # of the worst one's standard error
