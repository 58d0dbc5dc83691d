"""What the results gather for a report."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from probreg.bayes.answers.checks import PredictiveChecks
from probreg.bayes.loo.units import Unit
from probreg.bayes.posterior import PosteriorRecord
from probreg.design.variables import Variable
from probreg.diagnostics.findings import Findings
from probreg.diagnostics.plot_rows import PlotRows
from probreg.diagnostics.variance.verdict import Verdict
from probreg.inference.questions.relations import Relation
from probreg.inference.studies.study import Study
from probreg.inference.tables import Tabulated
from probreg.report.records import FitRecord, Weighting
from probreg.report.words.advice import Advised
from probreg.report.words.wording import Wording
from probreg.spec import Spec


class Sampled(NamedTuple):
    """A posterior, with what a report says of it."""

    record: PosteriorRecord
    answers: dict[str, pd.DataFrame]  # to each relation's question
    changing: Verdict | str | None  # the verdict on the variance, if it found a change
    unit: Unit | None
    checks: PredictiveChecks
    is_plain: bool  # whether it assumes equal variances, though the report quotes robust errors


@dataclass(frozen=True)
class Answers:
    """What one model says of a report's focus, and how far to trust that."""

    spec: Spec
    fit: FitRecord  # under the covariance that the reader should quote
    wording: Wording
    variables: dict[str, Variable]  # the response's columns first
    relations: dict[str, Relation | None]  # None where the variable cannot be set to other values
    advised: list[Advised]
    plot_rows: PlotRows | None  # a perfect fit has none
    posterior: Sampled | str | None  # or why there is none, if one was asked for


@dataclass(frozen=True)
class Analysis:
    """All that a report says of one response."""

    answers: Answers
    findings: Findings
    study: Study
    effects: Tabulated
    doubtful_effects: list[str]  # whose errors the clusters cannot give
    joint_tests: pd.DataFrame
    vif: pd.DataFrame
    weighting: Weighting | None  # of a weighted fit
    recommended: Answers | None  # with the first finding's fix
