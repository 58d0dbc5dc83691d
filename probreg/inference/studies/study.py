"""All that a report shows because of a study's kind."""

from typing import NamedTuple

from probreg.design.rows import Rows
from probreg.design.variables import Variable
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.studies.calibration import Equation, equation_of
from probreg.inference.studies.experiment import Anova, anova_of
from probreg.inference.studies.meta_analysis import Studies, studies_of
from probreg.inference.studies.series import Season, Series, seasons_of, series_of


class Study(NamedTuple):
    """The parts that this model's structure calls for. The others are empty."""

    anova: Anova | None = None
    equation: Equation | None = None
    series: Series | None = None
    seasons: tuple[Season, ...] = ()
    studies: Studies | None = None


def study_of(covariance: Covariance, rows: Rows, variables: dict[str, Variable]) -> Study:
    if studies := studies_of(covariance, rows):
        return Study(studies=studies)
    estimate = covariance.estimate
    return Study(
        anova=anova_of(covariance, variables),
        equation=equation_of(estimate, rows, variables),
        series=series_of(estimate, rows, variables),
        seasons=tuple(seasons_of(covariance, rows, variables)),
    )
