"""Whether a fit's intervals for new rows are normal or empirical."""

from collections.abc import Callable

from probreg.errors import ProbregError
from probreg.estimators.description import Feature
from probreg.inference.prediction.empirical import ENOUGH_OUTSIDE, Limits, ResidualQuantiles
from probreg.report.records import Fitted
from probreg.spelling import option


def empirical_limits(
    fit: Fitted,
    get_quantiles: Callable[[], ResidualQuantiles | None],
    shape: str | None,
    alpha: float,
) -> Limits | None:
    """Give them if they were asked for, or are the default. None stands for normal intervals."""
    if shape is None:
        quantiles = get_quantiles() if _is_default(fit, alpha) else None
        is_ample = quantiles and quantiles.count * alpha >= ENOUGH_OUTSIDE / 2  # less any saturated
        return quantiles.limits(alpha) if quantiles and is_ample else None
    if shape == "normal":
        return None
    fit.estimate.kind.require(Feature.EMPIRICAL_INTERVALS)
    if not (quantiles := get_quantiles()):
        raise ProbregError(
            f"{option('shape', 'empirical')} needs the residuals' quantiles, and this model was "
            "saved by a release that did not keep them. Fit the model again, and save that."
        )
    return quantiles.limits(alpha)


def _is_default(fit: Fitted, alpha: float) -> bool:
    """Those who model the variance, or resist outliers, have said that they doubt the errors."""
    spec = fit.spec
    has_enough_rows = fit.estimate.nobs * alpha >= ENOUGH_OUTSIDE * (1 - 1e-12)
    return bool((spec.variance or spec.resistant) and not spec.correlation and has_enough_rows)
