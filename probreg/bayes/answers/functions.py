"""Functions of a posterior's parameters and adjusted means, evaluated in each draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probreg.bayes.answers.questions import as_drawn, draws_of, table_of
from probreg.bayes.posterior import PosteriorRecord, with_reasons
from probreg.design.coding.functions import Function
from probreg.errors import ProbregError
from probreg.inference.aliasing import NOT_IDENTIFIED
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.questions.delta import NEXT_TO_ZERO, tangents
from probreg.inference.questions.named_means import NamedMeans
from probreg.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class DrawnFunctions:
    """A posterior, its fit's covariance, and any means that the functions name."""

    posterior: PosteriorRecord
    covariance: Covariance
    means: NamedMeans | None

    def table(self, functions: Mapping[str, Function], alpha: float) -> pd.DataFrame:
        values = np.dstack(list(map(self.values, functions.values())))
        judged = self._tangents(list(functions.values()))
        undefined = np.mean(~np.isfinite(values), axis=(0, 1))
        reasons = {row: _undefined(undefined[row]) for row in np.flatnonzero(undefined).tolist()}
        reasons |= judged.reasons
        values[..., list(reasons)] = np.nan
        index = pd.Index(list(functions), name="quantity", tupleize_cols=False)
        return with_reasons(table_of(values, index, alpha), reasons, judged.unidentified)

    def probability(self, margins: Sequence[Function]) -> float:
        """Give the share of the draws in which all the margins are positive."""
        values = np.dstack(list(map(self.values, margins)))
        judged = self._tangents(margins)
        if judged.reasons:
            reason = next(iter(judged.reasons.values()))
        elif judged.unidentified:
            reason = NOT_IDENTIFIED
        elif undefined := np.mean(~np.isfinite(values).all(axis=-1)):
            reason = _undefined(undefined)
        else:
            return float((values > 0).all(axis=-1).mean())
        raise ProbregError(f"This statement has no probability, as {reason}. Restate it.")

    def values(self, function: Function) -> Array:
        """Give a function's value in each draw, as chains × draws."""
        shape = self.posterior.draws.parameters.sigma.shape
        return function.values(self._arguments(function)).reshape(shape)

    def _arguments(self, function: Function) -> dict[str, Array]:
        draws = self.posterior.named_draws | self._drawn_means(list(function.means))
        aliased = np.full(self.posterior.draws.parameters.sigma.shape, NEXT_TO_ZERO)
        return {name: draws.get(name, aliased).ravel() for name in function.names}

    def _drawn_means(self, names: list[str]) -> dict[str, Array]:
        if not (names and self.means):
            return {}
        question = self.means.combined(np.equal.outer(names, self.means.names) * 1.0)
        question = replace(question, contrasts=replace(question.contrasts, reasons={}))
        question = as_drawn(question, self.posterior, self.covariance)
        if unshared := question.unshared:  # the absorbed levels' average, which is one number
            shared = unshared._replace(variance=np.mean(unshared.variance, keepdims=True))
            question = replace(question, unshared=shared)
        draws = np.moveaxis(draws_of(question, self.posterior), -1, 0)
        return dict(zip(names, draws, strict=True))

    def _tangents(self, functions: Sequence[Function]) -> Contrasts:
        """Judge functions by their slopes at the first draw. Any point would show the same."""
        slopes = []
        for function in functions:
            point = {name: draws[:1] for name, draws in self._arguments(function).items()}
            gradient = np.nan_to_num(function.gradient(point))
            slopes.append(dict(zip(function.names, gradient, strict=True)))
        return tangents(self.posterior.estimate, self.means, slopes).contrasts


def _undefined(share: float) -> str:
    return f"it is undefined in {share:.1%} of the draws"
