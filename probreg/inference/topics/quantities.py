"""Functions of coefficients and means. Under another formula, each has to be found again."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from probreg.design.coding.design import Design
from probreg.design.coding.functions import Function
from probreg.formula.parsing import Term
from probreg.formula.scales import scale_of
from probreg.inference.contrasts import Contrasts
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.delta import linearised
from probreg.inference.questions.question import Question
from probreg.inference.topics import predictions
from probreg.inference.topics.topic import Ask, CannotAsk, Meaning, Posed, Respondent
from probreg.numerics.block import Block


@dataclass(frozen=True)
class _Equivalent:
    """The comparison of predictions that a coefficient is, as one row of a question."""

    ask: Ask
    meaning: Meaning


@dataclass(frozen=True, eq=False)
class Quantities:
    """Some functions of the coefficients of the analyst's `own` fit, by name."""

    own: Respondent
    functions: Mapping[str, Function]

    def __call__(self, fit: Respondent) -> Posed:
        if not fit.scale and self._keep_their_meaning(fit.estimate.recipe.design):
            question = linearised(
                fit.estimate, self.functions, fit.means_in(self.functions.values())
            )
        else:
            question = self._through_predictions(fit)
        return Posed(question, [self._meaning(name) for name in self.functions])

    @cached_property
    def _names(self) -> list[str]:
        return list(dict.fromkeys(name for f in self.functions.values() for name in f.names))

    @cached_property
    def _terms(self) -> list[Term]:
        design = self.own.estimate.recipe.design
        positions = {design.names.index(name) for name in self._names if name in design.names}
        return [term for term, columns in design.term_columns.items() if positions & set(columns)]

    def _keep_their_meaning(self, other: Design) -> bool:
        """Tell whether the coefficients' variables stand in the same terms in another design."""
        design = self.own.estimate.recipe.design
        involved = {name for term in self._terms for name in variables_in(design, term)}

        def columns(of: Design) -> set[str]:
            if () in self._terms:  # the intercept depends on every term
                return set(of.names)
            used = involved.intersection(of.uses)
            return {of.names[column] for name in used for column in of.variable_columns[name]}

        return columns(design) == columns(other)

    def _meaning(self, name: str) -> Meaning:
        function = self.functions[name]
        if equivalent := self._equivalents.get(function.expression.bare or ""):
            return replace(equivalent.meaning, name=name, function=function)
        return Meaning(name, "quantity", function=function)

    @cached_property
    def _equivalents(self) -> dict[str, _Equivalent]:
        """Find each coefficient that is by itself an effect or an interaction, and each mean."""
        names = self.own.estimate.names
        equivalents = {}
        for ask in (ask for term in filter(None, self._terms) for ask in asks_of(self.own, term)):
            question, meanings = ask(self.own)
            for form, meaning in zip(question.contrasts.matrix.dense.T, meanings, strict=True):
                column = int(form.argmax())
                if np.allclose(form, np.arange(len(form)) == column, rtol=0, atol=1e-9):
                    equivalents[names[column]] = _Equivalent(ask, meaning)
        for function in self.functions.values():
            for name, at in function.means.items():
                averaging = Averaging(at=at, balanced=function.is_balanced)
                ask = partial(predictions.means, averaging=averaging, variable=next(iter(at)))
                equivalents[name] = _Equivalent(ask, ask(self.own).meanings[0])
        return equivalents

    def _through_predictions(self, fit: Respondent) -> Question:
        """Ask each coefficient's equivalent, and join those by the delta method."""
        asked: dict[Ask, Posed] = {}
        point, directions, forms = {}, {}, {}
        for name in self._names:
            if not (equivalent := self._equivalents.get(name)):
                raise CannotAsk(f"the coefficient {name!r} means something else in that model")
            if equivalent.ask not in asked:
                asked[equivalent.ask] = equivalent.ask(fit)
            question, meanings = asked[equivalent.ask]
            if equivalent.meaning not in meanings:
                raise CannotAsk(f"that model has no {name!r}")
            row = meanings.index(equivalent.meaning)
            point[name] = question.contrasts.estimates[[row]]
            directions[name] = question.contrasts.dense()[:, row]
            forms[name] = question.contrasts.matrix.dense[:, row]
        functions = self.functions.values()

        def combined(by_name: Mapping[str, np.ndarray]) -> Block:
            sums = [f.gradient(point) @ [by_name[name] for name in f.names] for f in functions]
            return Block(np.nan_to_num(sums).T)

        estimates = np.concatenate([function.values(point) for function in functions])
        unknown = np.flatnonzero(~np.isfinite(estimates)).tolist()
        reasons = dict.fromkeys(unknown, "that model cannot estimate it")
        contrasts = Contrasts(estimates, combined(directions), combined(forms), reasons=reasons)
        return Question(contrasts, pd.RangeIndex(len(estimates)))


def variables_in(design: Design, term: Term) -> list[str]:
    columns = (name for factor in term for name in design.factors[factor].expression.columns)
    return list(dict.fromkeys(columns))


def asks_of(own: Respondent, term: Term) -> Iterator[Ask]:
    """Give the comparison of predictions that a term stands for, unless it compares nothing."""
    design = own.estimate.recipe.design
    names = variables_in(design, term)
    absorbed = {name for group in own.estimate.recipe.absorbed for name in group.levels.columns}
    if any(own.variables[name].is_constant or name in absorbed for name in names):
        return
    # Only an effect can cross a step, such as I(x > 5), so its variable goes first.
    first, *others = sorted(names, key=lambda name: not _is_stepped(own, name))
    if others:
        partners = {name: predictions.partner_values(own, name) for name in others}
        yield partial(predictions.interaction, of=first, partners=partners)
    else:
        per_log = enters_by_log(design, first)
        yield partial(predictions.effects, averaging=Averaging(), of=first, per_log=per_log)


def enters_by_log(design: Design, name: str) -> bool:
    scales = [scale_of(factor.expression) for factor in design.uses[name]]
    return all(
        scale and scale.kind == "log" and scale.name == name and not scale.offset
        for scale in scales
    )


def _is_stepped(own: Respondent, name: str) -> bool:
    factors = own.estimate.recipe.design.uses[name]
    return not own.variables[name].factor and any(factor.levels for factor in factors)
