"""What the results gather for a report."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from probreg.bayes.answers.checks import PredictiveChecks
from probreg.bayes.posterior import PosteriorRecord
from probreg.design.variables import Variable
from probreg.diagnostics.findings import Findings
from probreg.diagnostics.plot_rows import PlotRows
from probreg.diagnostics.sensitivity import Checked
from probreg.diagnostics.variance.verdict import Verdict
from probreg.inference.evaluation.units import Unit
from probreg.inference.questions.relations import Relation
from probreg.inference.studies.study import Study
from probreg.inference.tables import Tabulated
from probreg.inference.topics.topic import Topic
from probreg.report.page.claims import Claim
from probreg.report.page.measure import Measure
from probreg.report.records import FitRecord, Weighting
from probreg.report.words.advice import Advised
from probreg.report.words.resistance import centre_name
from probreg.report.words.wording import Wording
from probreg.spec import Spec


class Sampled(NamedTuple):
    """A posterior, with what a report says of it."""

    record: PosteriorRecord
    answers: pd.DataFrame  # those that are shown, with the probability that each is `above` zero
    changing: Verdict | str | None  # the verdict on the variance, if it found a change
    unit: Unit | None
    checks: PredictiveChecks
    is_plain: bool  # whether it has the model's own errors, though the report quotes robust ones
    moving_priors: dict[str, str]  # for some answers, the coefficient whose prior moves them


class Judged(NamedTuple):
    """A finding, with the answers under its fix if it has one."""

    finding: Advised
    checked: Checked | None
    matters: bool


@dataclass(frozen=True)
class Answers:
    """What the analyst's model says of a report's focus, and how far that holds."""

    spec: Spec
    fit: FitRecord  # under the covariance that the reader should quote
    wording: Wording
    variables: dict[str, Variable]  # the response's columns first
    topics: list[Topic]
    relations: dict[str, Relation | None]  # None where the variable cannot be set to other values
    findings: list[Judged]
    status: str  # of the verdict on the variance, which says how much could be checked
    checks: list[Checked]  # the answers as fitted, and then under each check
    shown: list[str]  # the answers that are drawn
    plot_rows: PlotRows | None  # a perfect fit has none
    posterior: Sampled | str | None  # or why there is none, if one was asked for

    @property
    def as_fitted(self) -> Checked:
        return self.checks[0]

    @property
    def unallowed_dependence(self) -> str:
        """A reminder, for any further intervals that share the fault."""
        if any(judged.matters and judged.finding.kind == "dependence" for judged in self.findings):
            return "These intervals too ignore the likeness among rows, and may be too narrow."
        return ""

    @cached_property
    def measure(self) -> Measure:
        recipe = self.wording.recipe
        column = recipe.responses[0].bare
        is_share = column and (
            recipe.kinds.get(column) == "bool" or self.variables[column].is_binary
        )
        return Measure(self.wording, bool(is_share))

    @cached_property
    def claims(self) -> dict[str, Claim]:
        centre = centre_name(self.fit.estimate)
        return {
            name: Claim(name, meaning, self.measure, self.variables, centre)
            for topic in self.topics
            for name, meaning in topic.meanings.items()
        }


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
    weighting: Weighting | None  # if the fit has weights, or its variance changes
