"""What the results hand to this package. Nothing here can reach the rows of the data."""

from dataclasses import dataclass
from typing import NamedTuple

from probreg.design.lost_units import LostUnits
from probreg.diagnostics.plot_rows import PlotRows
from probreg.diagnostics.variance.verdict import Verdict
from probreg.estimators.estimate import Estimate
from probreg.estimators.variance.fitting import VarianceEstimate
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.goodness_of_fit import Heterogeneity, UnweightedFit
from probreg.inference.weighting import Shift, UnweightedSlope
from probreg.numerics.significance import Significance
from probreg.spec import Spec


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model as it was asked for, and as it came out."""

    spec: Spec
    estimate: Estimate
    covariance: Covariance
    variance: VarianceEstimate | None
    failed_variance: str | None  # the form that "auto" chose, if it failed on all the rows


@dataclass(frozen=True, eq=False)
class FitRecord(Fitted):
    """A fitted model, with what its summary needs from the rows."""

    robust: Covariance | None  # to show beside a classical one
    unweighted: UnweightedFit
    overall_test: Significance
    verdict: Verdict | str  # a saved model keeps only its sentence
    closing: list[str]  # the summary's last sentences, down to the first finding
    shift: Shift | None
    unweighted_slopes: list[UnweightedSlope]
    heterogeneity: Heterogeneity | None
    lost_units: list[LostUnits]


class Weighting(NamedTuple):
    """The rows to draw, before weighting and after it."""

    before: PlotRows
    after: PlotRows
    verdict: Verdict  # on the variance, before weighting
