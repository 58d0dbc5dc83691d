"""How far the answers hold: the same questions, asked again under each check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.data.source import Chunk
from probreg.data.threads import workers
from probreg.diagnostics.causes.records import Cause, FarOutliers, Fix, LoneRow
from probreg.diagnostics.deletion import Omission, most_influential, row_omission
from probreg.diagnostics.sensitivity import Checked, Variant
from probreg.errors import ProbregError, quietly
from probreg.estimators.description import Feature
from probreg.formula.scales import scale_of
from probreg.inference.questions.own_scale import OwnScale
from probreg.inference.questions.question import answer
from probreg.inference.topics.reading import Focus, topics_of
from probreg.inference.topics.topic import CannotAsk, Respondent, Topic
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import check_alpha
from probreg.results.state.fit import FitState
from probreg.results.state.origin import with_origin
from probreg.terminal import watched

MOST_ANSWERS = 200  # in a table, as each may take a refit
COLUMNS = ["estimate", "std_error", "lower", "upper"]


@dataclass(frozen=True, eq=False)
class Inquiry:
    """A fit and its focus. If `as_reported`, every fit has the errors that a report quotes."""

    state: FitState
    topics: list[Topic]
    alpha: float = 0.05
    as_reported: bool = False

    @classmethod
    def of(
        cls, state: FitState, focus: Focus, alpha: float = 0.05, as_reported: bool = False
    ) -> "Inquiry":
        check_alpha(alpha)
        with quietly():  # the answers' reasons say what there is to say
            return cls(state, topics_of(_respondent(state), focus), alpha, as_reported)

    @cached_property
    def as_fitted(self) -> Checked:
        covariance = self._with_errors(self.state).covariance
        tables = [
            topic.selected(answer(topic.posed.question, covariance, self.alpha), topic.posed)
            for topic in self.topics
        ]
        return Checked(Variant("as fitted", {}), self._joined(tables))

    @watched("Checking the answers")
    def usual_checks(self, answers: Sequence[str]) -> list[Checked]:
        """Give those that need no finding. Units are left out for these answers alone."""
        if not self.state.origin:
            return []
        return [
            *map(self.under, _usual_variants(self._with_errors(self.state))),
            *self._without_units(answers),
        ]

    def under_finding(self, cause: Cause) -> Checked | None:
        """Apply a finding's fix. A far row that has none is left out."""
        fix = cause.fix
        if not fix and isinstance(cause, LoneRow | FarOutliers):
            fix = self._without_rows(cause.rows)
        if not fix:
            return None
        return self.under(Variant("finding", fix, cause=cause))

    def matters(self, cause: Cause, checked: Checked | None) -> bool:
        """Judge a finding by the answers under it, if those could be had."""
        if checked and checked.is_fitted:
            return checked.matters(self.as_fitted)
        return cause.kind == "dependence"

    @workers()
    def under(self, variant: Variant) -> Checked:
        try:
            other = self._with_errors(self._refit(variant.fix))
        except ProbregError as error:
            return Checked(variant, self._unanswered(self.topics, error), is_fitted=False)
        return Checked(variant, self._joined([self._asked(topic, other) for topic in self.topics]))

    def _asked(self, topic: Topic, other: FitState) -> pd.DataFrame:
        try:
            with quietly():
                posed = topic.ask(_respondent(other, self.state))
            return topic.selected(answer(posed.question, other.covariance, self.alpha), posed)
        except ProbregError as error:
            return self._unanswered([topic], error)

    def _refit(self, fix: Fix | None) -> FitState:
        if fix is None:
            raise CannotAsk("no condition on the model's columns can leave it out alone")
        with quietly():
            return self.state.refit(**fix) if fix else self.state

    def _with_errors(self, state: FitState) -> FitState:
        return state.as_reported() if self.as_reported else state

    def _without_units(self, answers: Sequence[str]) -> Iterator[Checked]:
        """Leave out, for each answer, the row or the cluster that moves it most."""
        directions: dict[str, Array] = {}
        for topic in self.topics:
            by_answer = topic.posed.question.contrasts.dense().T[topic.places]
            directions |= zip(topic.meanings, by_answer, strict=True)
        is_known = self.as_fitted.table["estimate"].notna()
        answers = [name for name in answers if is_known[name] and directions[name].any()]
        if not answers:
            return
        stacked = np.array([directions[name] for name in answers]).T
        omissions = most_influential(self.state.estimate, self.state.rows, stacked)
        by_omission: dict[Omission, list[str]] = {}
        for name, omission in zip(answers, omissions, strict=True):
            by_omission.setdefault(omission, []).append(name)
        for omission, names in by_omission.items():
            checked = self.under(Variant("omission", self._subset([omission]), omission=omission))
            yield replace(checked, table=checked.table.loc[names])

    def _without_rows(self, labels: Sequence[object]) -> Fix | None:
        rows = self.state.rows

        def named(chunk: Chunk) -> list[Chunk]:
            return [chunk.take(np.array([row])) for row in np.flatnonzero(chunk.index.isin(labels))]

        return self._subset([row_omission(rows, row) for row in rows.masked.total(named)])

    def _subset(self, omissions: Sequence[Omission]) -> Fix | None:
        conditions = [omission.condition for omission in omissions]
        if not (conditions and all(conditions)):
            return None
        parts = list(filter(None, [self.state.spec.subset, *conditions]))
        return {"subset": " and ".join(f"({part})" for part in parts) if parts[1:] else parts[0]}

    @staticmethod
    def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
        columns = [*COLUMNS, "reason"]
        return pd.concat([t[columns] for t in tables]) if tables else pd.DataFrame(columns=columns)

    @staticmethod
    def _unanswered(topics: Sequence[Topic], error: ProbregError) -> pd.DataFrame:
        names = [name for topic in topics for name in topic.meanings]
        reason = str(error) if isinstance(error, CannotAsk) else f"it was refused: {error}"
        return pd.DataFrame(np.nan, names, COLUMNS).assign(reason=reason.removesuffix("."))


def _respondent(state: FitState, own: FitState | None = None) -> Respondent:
    """Have a fit answer on the scale of the response in the analyst's `own` fit."""
    fit = state.respondent
    response = state.estimate.recipe.responses[0]
    if own is None or response.name == (wanted := own.estimate.recipe.response):
        return fit
    scale = scale_of(response)
    if not (scale and scale.name in (wanted, own.estimate.recipe.responses[0].bare)):
        raise CannotAsk(f"that model is of {response.name}, which does not give {wanted} back")
    original = state.original()
    assert original is not None
    return fit._replace(scale=OwnScale(state.estimate, original))


def _usual_variants(state: FitState) -> Iterator[Variant]:
    spec = state.spec
    if spec.is_survey:  # whose weights and errors are not a choice
        return
    robust = {"cov_type": "robust"} if state.covariance.is_model_based else {}
    if state.variance:
        yield Variant("unweighted", {"variance": None, "cov_type": spec.covariance} | robust)
    elif state.estimate.recipe.has_given_precisions and not state.estimate.is_scale_known:
        yield Variant("unweighted", {"weights": None} | robust)
    yield Variant("robust", robust)
    unweighted = {"variance": None} if spec.variance else {}
    yield Variant("resistant", {} if spec.resistant else {"resistant": True} | unweighted)


def which_matter(state: FitState, focus: Focus, causes: Sequence[Cause]) -> list[bool]:
    if not causes:
        return []
    inquiry = Inquiry.of(state, focus, as_reported=True)
    return [inquiry.matters(cause, inquiry.under_finding(cause)) for cause in causes]


def sensitivity(state: FitState, focus: Focus, alpha: float) -> pd.DataFrame:
    """Stack the checks under each answer."""
    state.estimate.kind.require(Feature.REFIT)
    inquiry = Inquiry.of(state, focus, alpha)
    with_origin(state.origin)
    as_fitted = inquiry.as_fitted
    answers = as_fitted.table.index
    if len(answers) > MOST_ANSWERS:
        raise ProbregError(
            f"This focus has {len(answers):,} answers, and the limit is {MOST_ANSWERS}, as each "
            "may take a refit. Pass some rows of effects() as the focus."
        )
    under_findings = filter(None, map(inquiry.under_finding, state.diagnosis.findings.causes))
    checks = [as_fitted, *under_findings, *inquiry.usual_checks(list(answers))]
    parts = {}
    for checked in checks:
        name = checked.variant.name
        while name in parts:
            name += " again"
        table = checked.table.assign(**checked.against(as_fitted))
        parts[name] = table.assign(fix=[checked.variant.fix] * len(table))
    table = pd.concat(parts, names=["check", "answer"]).swaplevel()
    places = answers.get_indexer(table.index.get_level_values("answer"))
    table = table.iloc[np.argsort(places, kind="stable")]
    reasons = table.pop("reason").dropna().to_dict()
    table.attrs = {"reasons": reasons}
    return table
