"""The search behind `variance="auto"`: forward selection of the log-variance's terms.

It minimises D/max(1, (κ - 1)/2) + slopes·log n + 2·(variables added)·log(variables available),
where D is the REML deviance and κ the kurtosis. The last term pays for the search itself, as in
the extended BIC of Chen and Chen (2008).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.data.threads import side_by_side
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.variables import Variable, describe, with_groupings
from probreg.estimators.description import Feature
from probreg.estimators.estimate import SATURATED
from probreg.estimators.least_squares import LeastSquares, least_squares
from probreg.estimators.variance.likelihood import (
    Collapse,
    ConstantFitRows,
    Likelihood,
    NoConvergence,
    Optimum,
)
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array, commonest, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Whitener
from probreg.numerics.distributions import chi2_p_value, chi2_score
from probreg.numerics.factor import Triangle, inverse
from probreg.numerics.rank import explained

SEARCHED_ROWS = 100_000  # the form is chosen on a sample this large, then fitted to all rows
SEARCHED_CELLS = 20_000_000
REFITTED_COST = 1e8  # rows × columns²; past this, one variable a step has the mean refitted
THREADED_ROWS = 10_000
FEWEST_DF = 5
SCREENED = 3  # variables tried at each step: those that the residuals follow most
PROMISING = 0.2  # a variable with a larger p-value, or under half its price, has no chance
FAR_BEHIND = 5.0  # a difference of normal scores that chance does not explain
CLIP = 2.5  # sds, for the screening
MOST_STEPS = 6
MOST_LEVELS = 100  # with a variance of their own
FEWEST_ROWS = 6  # in such a level
MOST_LEVERAGE = 0.6  # of a row that also sets its own variance
CLOSE_ENOUGH = 0.02  # in deviance


class _Term(NamedTuple):
    text: str
    columns: Array
    is_parabola: bool = False


class _Candidate(NamedTuple):
    terms: tuple[_Term, ...]
    variables: tuple[str, ...]


class _Mean(NamedTuple):
    """The columns that are refitted under each form's weights, and the residuals to start from."""

    q: Block
    residuals: Array
    whitener: Whitener


@dataclass(frozen=True, eq=False)
class _Form:
    """A log-variance that has been fitted."""

    terms: tuple[_Term, ...]
    variables: tuple[str, ...]
    rows: ConstantFitRows
    optimum: Optimum
    slopes: Array  # of the terms' own columns

    @property
    def formula(self) -> str | None:
        if self.terms and not self.variables:
            return "mean"
        return f"~ {' + '.join(term.text for term in self.terms)}" if self.terms else None


def choose_variance(constant: LeastSquares, rows: Rows) -> str | None:
    """Give the best `variance=`, or None for constant variance."""
    if not constant.ssr or constant.df_resid < FEWEST_DF:
        return None
    variables = with_groupings(rows, describe(rows))
    most = min(SEARCHED_ROWS, SEARCHED_CELLS // max(len(rows.recipe.design.dense_columns), 1))
    share = min(most / rows.row_counts.used, 1)
    rows = rows.sample(most)
    if share < 1 and not constant.groups:  # a sample has too few rows in each level to refit those
        constant = least_squares(rows)
    search = _Search(constant, rows, variables, share)
    with np.errstate(all="ignore"):
        return search.best().formula


class _Search:
    def __init__(
        self, constant: LeastSquares, rows: Rows, variables: dict[str, Variable], share: float
    ) -> None:
        [self.chunk] = rows.masked.chunks(rows.row_counts.given)
        self.residuals = constant.residuals(Batch(rows.recipe, self.chunk))
        self.constant = constant
        self.variables = variables
        self.share = share
        # Groups take part of each error, and with it that share of the evidence on the variance.
        room = 1 - self.residuals.group_leverage() + np.zeros(self.chunk.size)
        self.evidence = float(np.average(room, weights=self.residuals.counts))
        sds = np.sqrt(room.clip(0) * constant.variance)
        scaled = np.divide(self.residuals.e, sds, out=np.ones(len(sds)), where=room > 1 - SATURATED)
        self.mean = _Mean(self.residuals.q, scaled, constant.whitener)
        self.slope_price = np.log(constant.nobs)
        self.variable_price = 2 * np.log(max(len(variables), 1))

    def best(self) -> _Form:
        best = self._fitted(_Candidate((), ()), None, self.mean)
        assert best is not None
        tried = [best]
        for _ in range(MOST_STEPS):
            added = self._extended(best)
            tried += added
            if (best := self._cheapest(tried)) not in added:
                break
        fitted = self.residuals.fitted
        has_mean = self.constant.df_model and self.constant.kind.supports(Feature.VARIANCE_OF_MEAN)
        if len(tried) > 1 and has_mean and (fitted.min() > 0 or fitted.max() < 0):
            term = _Term("mean", np.log(np.square(fitted))[None])
            if power := self._fitted(_Candidate((term,), ()), tried[0], self.mean):
                best = self._cheapest([best, power])
        return best

    def _extended(self, form: _Form) -> list[_Form]:
        """Fit the forms that have one term more."""
        candidates = [
            _Candidate((*form.terms, term), (*form.variables, name))
            for name in self._promising(form)
            for term in _terms(self.variables[name], self._values(name), self.share)
        ]
        if self.chunk.size * self.constant.rank**2 > REFITTED_COST:
            candidates = self._shortlisted(candidates, form)
        return self._each_fitted(candidates, form, self.mean)

    def _shortlisted(self, candidates: list[_Candidate], form: _Form) -> list[_Candidate]:
        """Keep the best variable on the residuals that `form` leaves, with its mean held."""
        profile = form.optimum.profile
        sds = np.exp(profile.gamma @ form.rows.z / 2)
        level = Block(sds[None] / np.linalg.norm(sds))
        held = _Mean(level, _unit_residuals(form) * sds, Whitener(np.eye(1), is_deferred=False))
        base = self._fitted(_Candidate(form.terms, form.variables), form, held)
        forms = self._each_fitted(candidates, form, held)
        if not (base and forms) or (best := self._cheapest([base, *forms])) is base:
            return []
        # Those residuals blur the small variances, so its forms are told apart after a refit.
        return [own for own in candidates if own.variables == best.variables]

    def _each_fitted(self, candidates: list[_Candidate], start: _Form, mean: _Mean) -> list[_Form]:
        spread = side_by_side if self.chunk.size > THREADED_ROWS else map
        forms = spread(lambda candidate: self._fitted(candidate, start, mean), candidates)
        return [
            form
            for form in forms
            if form and not _plunges(form, self.variables[form.variables[-1]])
        ]

    def _values(self, name: str) -> Array:
        return self.variables[name].values(self.chunk)

    @np.errstate(all="ignore")
    def _fitted(self, candidate: _Candidate, start: _Form | None, mean: _Mean) -> _Form | None:
        """Fit a form, unless it is redundant, collapses or diverges."""
        terms = candidate.terms
        counts = self.residuals.counts
        columns = np.vstack([np.zeros(self.chunk.size), *(term.columns for term in terms)])
        columns -= columns.mean(axis=1, keepdims=True)
        columns[0] = 1
        if not np.isfinite(columns).all() or len(columns) >= self.constant.df_resid:
            return None
        r = Triangle.quickly(weighted(columns, root(counts)).T).square
        if (np.abs(r.diagonal()) <= 1e-7 * np.linalg.norm(r, axis=0)).any():
            return None
        basis = inverse(r)
        z = basis.T @ columns
        rows = ConstantFitRows(mean.q, mean.residuals, z, counts)
        gamma = np.zeros(len(z))
        move = None
        if start:
            move = start.optimum.profile.move if start.rows.q is mean.q else None
            gamma = z @ weighted(start.optimum.profile.gamma @ start.rows.z, counts)
        likelihood = Likelihood(lambda function: function(rows), mean.whitener, True)
        try:
            optimum = likelihood.minimise(gamma, CLOSE_ENOUGH, move)
        except (Collapse, NoConvergence):
            return None
        if terms and likelihood.feeds_on_itself(optimum.profile, MOST_LEVERAGE):
            return None
        slopes = (basis @ optimum.profile.gamma)[1:]
        return _Form(terms, candidate.variables, rows, optimum, slopes)

    def _cheapest(self, forms: list[_Form]) -> _Form:
        """Compare under one kurtosis, that of the best fit: each one's own would only add noise."""
        # A variance for each of many small groups fits best by hiding the tails, so it must pay.
        toll = self.slope_price if self.constant.groups else 0
        best = min(forms, key=lambda form: form.optimum.deviance + toll * len(form.slopes))
        kurtosis = best.optimum.kurtosis

        def criterion(form: _Form) -> float:
            price = len(form.slopes) * self.slope_price + len(form.terms) * self.variable_price
            if form.formula == "mean":  # which borrows the fitted coefficients
                price += self.slope_price
            return self.evidence * form.optimum.deviance / max(1, (kurtosis - 1) / 2) + price

        return min(forms, key=criterion)

    def _promising(self, form: _Form) -> list[str]:
        """Name the unused variables that the sizes of the residuals follow most."""
        z = form.rows.z
        counts = weighted(np.ones(self.chunk.size), form.rows.counts)
        sizes = np.minimum(np.abs(_unit_residuals(form)), CLIP)
        sizes -= z @ (counts * sizes) @ z
        variance = counts @ np.square(sizes) / counts.sum()
        least = (self.slope_price + self.variable_price) / 2
        scores = {}
        for name, variable in self.variables.items():
            if name not in form.variables:
                squares, df = _explained(variable, self._values(name), sizes, counts, z)
                statistic = squares / variance
                if df and statistic > least and chi2_p_value(statistic, df) < PROMISING:
                    scores[name] = round(chi2_score(statistic, df), 9)
        best = sorted(scores, key=lambda name: -scores[name])[:SCREENED]
        return [name for name in best if scores[name] > scores[best[0]] - FAR_BEHIND]


def _unit_residuals(form: _Form) -> Array:
    profile = form.optimum.profile
    room = 1 - profile.leverages(form.rows)
    return np.where(room > 1 - SATURATED, profile.residuals(form.rows) / np.sqrt(room), 1)


def _explained(
    variable: Variable, values: Array, target: Array, counts: Array, z: Array
) -> tuple[float, int]:
    """Give the sum of squares that a variable explains beyond z, and its df."""
    if variable.moments is None:
        sizes = np.bincount(values, counts)
        sums = np.bincount(values, counts * target)[sizes > 0]
        return float(sums @ (sums / sizes[sizes > 0])), len(sums) - 1
    if not variable.moments.sd:
        return 0.0, 0
    x = ((values - variable.moments.mean) / variable.moments.sd).clip(-CLIP, CLIP)
    powers = np.array([x, x * x])
    powers -= (powers * counts) @ z.T @ z
    loaded = powers * counts
    return explained(loaded @ powers.T, loaded @ target, np.full(2, counts.sum()))


def _plunges(form: _Form, variable: Variable) -> bool:
    """Tell whether a parabola peaks out in a tail, and so gives the last few rows a huge weight.

    It then mimics a variance that levels off. In simulation its intervals cover half the time.
    """
    if not (form.terms[-1].is_parabola and variable.moments):
        return False
    slope, bend = form.slopes[-2:]
    return bool(bend < 0 and abs(slope / (2 * bend)) > variable.moments.sd)


def _terms(variable: Variable, values: Array, share: float) -> Iterator[_Term]:
    name = quoted(variable.name)
    if (moments := variable.moments) is None:
        assert variable.counts is not None
        order = commonest(variable.counts, MOST_LEVELS)
        codes = order[variable.counts[order] * share**2 >= FEWEST_ROWS]
        common = [variable.levels[code] for code in codes]
        dummies = np.equal.outer(codes[1:], values) * 1.0
        if len(common) == len(variable.levels) > 1:
            yield _Term(f"C({name})", dummies)
        elif len(common) > 1:  # a rare level's variance would collapse, so it takes the commonest's
            yield _Term(f"C(where({name} in {common}, {name}, {common[0]!r}))", dummies)
        return
    x = values[None]
    yield _Term(name, x)
    if moments.low > 0:
        yield _Term(f"log({name})", np.log(x))
    elif moments.low == 0:
        yield _Term(f"sqrt({name})", np.sqrt(x))
    else:
        yield _Term(f"abs({name})", np.abs(x))
        yield _Term(f"log(abs({name}))", np.log(np.abs(x)))
    parabola = np.vstack([x, np.square(x - moments.mean)])
    yield _Term(f"{name} + I(center({name})**2)", parabola, is_parabola=True)
