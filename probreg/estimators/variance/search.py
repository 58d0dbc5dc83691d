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
from probreg.estimators.variance.likelihood import ConstantFitRows, HarveyLikelihood, Profiled
from probreg.estimators.variance.optimiser import Collapse, NoConvergence, Optimum
from probreg.estimators.variance.sizes import (
    FEWEST_DF,
    clipped_powers,
    clipped_sizes,
    size_tests,
    strength,
)
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array, commonest, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Whitener
from probreg.numerics.factor import Triangle, inverse
from probreg.numerics.rank import explained

SEARCHED_ROWS = 100_000  # the form is chosen on a sample this large, then fitted to all rows
SEARCHED_CELLS = 20_000_000
REFITTED_COST = 1e8  # rows × columns²; past this, one variable a step has the mean refitted
THREADED_ROWS = 10_000
SCREENED = 3  # variables tried at each step: those that the residuals follow most
PROMISING = 0.2  # a larger p-value, or a statistic under half its penalty, has no chance
FAR_BEHIND = 5.0  # a difference of normal scores that chance does not explain
MOST_STEPS = 6
MOST_LEVELS = 100  # of a factor, that may each have a variance
FEWEST_ROWS = 6  # in such a level
MOST_LEVERAGE = 0.6  # of a row that also sets its own variance
DEVIANCE_TOLERANCE = 0.02  # loose, since these fits are only compared


class _VarianceTerm(NamedTuple):
    text: str
    columns: Array
    is_parabola: bool = False


class _Proposal(NamedTuple):
    terms: tuple[_VarianceTerm, ...]
    variables: tuple[str, ...]


class _Mean(NamedTuple):
    """The columns that are refitted under each form's weights, and the residuals to start from."""

    q: Block
    residuals: Array
    whitener: Whitener


@dataclass(frozen=True, eq=False)
class _FittedForm:
    """A log-variance that has been fitted."""

    terms: tuple[_VarianceTerm, ...]
    variables: tuple[str, ...]
    rows: ConstantFitRows
    optimum: Optimum[Profiled]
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
    sampled_share = min(most / rows.row_counts.used, 1)
    rows = rows.sample(most)
    # A sample has too few rows to refit each group, and too few neighbours for a correlation.
    if sampled_share < 1 and not (constant.groups or rows.recipe.correlation):
        constant = least_squares(rows)
    search = _Search(constant, rows, variables, sampled_share)
    with np.errstate(all="ignore"):
        return search.best().formula


class _Search:
    """Fits and compares forms of the log-variance. `constant` is the fit with constant variance."""

    def __init__(
        self, constant: LeastSquares, rows: Rows, variables: dict[str, Variable], share: float
    ) -> None:
        [self.chunk] = rows.masked.chunks(rows.row_counts.given)
        self.residuals = constant.residuals(Batch(rows.recipe, self.chunk))
        self.constant = constant
        self.variables = variables
        self.sampled_share = share
        # Groups take part of each error, and with it that share of the evidence on the variance.
        one_minus_h = 1 - self.residuals.group_leverage() + np.zeros(self.chunk.size)
        self.evidence_share = float(np.average(one_minus_h, weights=self.residuals.counts))
        scaled = _studentised(self.residuals.e, one_minus_h, constant.variance)
        self.mean = _Mean(self.residuals.q, scaled, constant.whitener)
        self.slope_penalty = np.log(constant.nobs)
        self.variable_penalty = 2 * np.log(max(len(variables), 1))

    def best(self) -> _FittedForm:
        best = self._fitted(_Proposal((), ()), None, self.mean)
        assert best is not None
        tried = [best]
        for _ in range(MOST_STEPS):
            added = self._extended(best)
            tried += added
            best = self._best_of(tried)
            if best not in added:
                break
        fitted = self.residuals.fitted
        has_mean = self.constant.df_model and self.constant.kind.supports(Feature.VARIANCE_OF_MEAN)
        has_one_sign = fitted.min() > 0 or fitted.max() < 0
        if len(tried) > 1 and has_mean and has_one_sign:
            term = _VarianceTerm("mean", np.log(np.square(fitted))[None])
            if power := self._fitted(_Proposal((term,), ()), tried[0], self.mean):
                best = self._best_of([best, power])
        return best

    def _extended(self, form: _FittedForm) -> list[_FittedForm]:
        """Fit the forms that have one term more."""
        proposals = [
            _Proposal((*form.terms, term), (*form.variables, name))
            for name in self._promising(form)
            for term in _terms(self.variables[name], self._values(name), self.sampled_share)
        ]
        if self.chunk.size * self.constant.rank**2 > REFITTED_COST:
            proposals = self._shortlisted(proposals, form)
        return self._each_fitted(proposals, form, self.mean)

    def _shortlisted(self, proposals: list[_Proposal], form: _FittedForm) -> list[_Proposal]:
        """Keep the proposals of one variable: the best when the mean stays as `form` fitted it."""
        sds = np.exp(form.optimum.fit.gamma @ form.rows.z / 2)
        one_column = Block(sds[None] / np.linalg.norm(sds))
        identity = Whitener(np.eye(1), is_deferred=False)
        fixed_mean = _Mean(one_column, _unit_residuals(form) * sds, identity)
        base = self._fitted(_Proposal(form.terms, form.variables), form, fixed_mean)
        forms = self._each_fitted(proposals, form, fixed_mean)
        best = self._best_of([base, *forms]) if base and forms else base
        if best is None or best is base:
            return []
        # Those residuals blur the small variances, so a refit picks among the variable's forms.
        return [proposal for proposal in proposals if proposal.variables == best.variables]

    def _each_fitted(
        self, proposals: list[_Proposal], start: _FittedForm, mean: _Mean
    ) -> list[_FittedForm]:
        mapping = side_by_side if self.chunk.size > THREADED_ROWS else map
        forms = mapping(lambda proposal: self._fitted(proposal, start, mean), proposals)
        return [form for form in forms if form and not _peaks_in_tail(form, self.variables)]

    def _values(self, name: str) -> Array:
        return self.variables[name].values(self.chunk)

    @np.errstate(all="ignore")
    def _fitted(
        self, proposal: _Proposal, start: _FittedForm | None, mean: _Mean
    ) -> _FittedForm | None:
        """Fit a form, unless it is redundant, collapses or diverges."""
        terms = proposal.terms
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
        coef_change = None
        if start:
            coef_change = start.optimum.fit.coef_change if start.rows.q is mean.q else None
            gamma = z @ weighted(start.optimum.fit.gamma @ start.rows.z, counts)
        likelihood = HarveyLikelihood(
            lambda function: function(rows), mean.whitener, is_restricted=True
        )
        try:
            optimum = likelihood.minimise(gamma, DEVIANCE_TOLERANCE, coef_change)
        except (Collapse, NoConvergence):
            return None
        if terms and likelihood.has_self_fitted_row(optimum.fit, MOST_LEVERAGE):
            return None
        slopes = (basis @ optimum.fit.gamma)[1:]
        return _FittedForm(terms, proposal.variables, rows, optimum, slopes)

    def _best_of(self, forms: list[_FittedForm]) -> _FittedForm:
        """Compare under one kurtosis, that of the best fit: each one's own would only add noise."""
        # A variance for each of many small groups fits best by hiding the tails, so it must pay.
        per_slope = self.slope_penalty if self.constant.groups else 0
        best = min(forms, key=lambda form: form.optimum.deviance + per_slope * len(form.slopes))
        dispersion = max(1, (best.optimum.kurtosis - 1) / 2)

        def criterion(form: _FittedForm) -> float:
            penalty = len(form.slopes) * self.slope_penalty
            penalty += len(form.terms) * self.variable_penalty
            if form.formula == "mean":  # which borrows the fitted coefficients
                penalty += self.slope_penalty
            return self.evidence_share * form.optimum.deviance / dispersion + penalty

        return min(forms, key=criterion)

    def _promising(self, form: _FittedForm) -> list[str]:
        """Name the unused variables that the sizes of the residuals follow most."""
        z = form.rows.z
        counts = weighted(np.ones(self.chunk.size), form.rows.counts)
        sizes = clipped_sizes(_unit_residuals(form))
        sizes -= z @ (counts * sizes) @ z  # what the form leaves, as z is orthonormal
        explained_by = {
            name: _explained(variable, self._values(name), sizes, counts, z)
            for name, variable in self.variables.items()
            if name not in form.variables
        }
        nobs = dict.fromkeys(explained_by, counts.sum())
        tests = size_tests(explained_by, float(counts @ np.square(sizes)), nobs).values()
        least = (self.slope_penalty + self.variable_penalty) / 2
        best = [test for test in tests if test.statistic > least and test.p_value < PROMISING]
        leaders = [t for t in best[:SCREENED] if strength(t) > strength(best[0]) - FAR_BEHIND]
        return [test.hypothesis for test in leaders]


def _unit_residuals(form: _FittedForm) -> Array:
    fit = form.optimum.fit
    return _studentised(fit.residuals(form.rows), 1 - fit.leverages(form.rows))


def _studentised(residuals: Array, one_minus_h: Array, variance: float = 1.0) -> Array:
    """Divide residuals by their sds. A row of leverage 1, whose residual says nothing, gets 1."""
    sds = np.sqrt(one_minus_h.clip(0) * variance)
    return np.divide(residuals, sds, out=np.ones(len(sds)), where=one_minus_h > 1 - SATURATED)


def _explained(
    variable: Variable, values: Array, sizes: Array, counts: Array, z: Array
) -> tuple[float, int]:
    """Give the sum of squares that a variable explains in sizes that are free of z, and its df."""
    if variable.moments is None:  # it is categorical
        level_counts = np.bincount(values, counts)
        is_used = level_counts > 0
        sums = np.bincount(values, counts * sizes)[is_used]
        return float(sums @ (sums / level_counts[is_used])), len(sums) - 1
    if not variable.moments.sd:
        return 0.0, 0
    standardised = (values - variable.moments.mean) / variable.moments.sd
    powers = clipped_powers(standardised, out=np.empty((2, len(values))))
    powers -= (powers * counts) @ z.T @ z
    weighted_powers = powers * counts
    return explained(weighted_powers @ powers.T, weighted_powers @ sizes, np.full(2, counts.sum()))


def _peaks_in_tail(form: _FittedForm, variables: dict[str, Variable]) -> bool:
    """Tell whether a parabola peaks out in a tail, and so gives the last few rows a huge weight.

    It then mimics a variance that levels off. In simulation its intervals cover half the time.
    """
    moments = variables[form.variables[-1]].moments
    if not (form.terms[-1].is_parabola and moments):
        return False
    linear, quadratic = form.slopes[-2:]
    return bool(quadratic < 0 and abs(linear / (2 * quadratic)) > moments.sd)


def _terms(variable: Variable, values: Array, sampled_share: float) -> Iterator[_VarianceTerm]:
    name = quoted(variable.name)
    if (moments := variable.moments) is None:
        assert variable.counts is not None
        order = commonest(variable.counts, MOST_LEVELS)
        codes = order[variable.counts[order] * sampled_share**2 >= FEWEST_ROWS]
        common = [variable.levels[code] for code in codes]
        dummies = np.equal.outer(codes[1:], values) * 1.0
        if len(common) == len(variable.levels) > 1:
            yield _VarianceTerm(f"C({name})", dummies)
        elif len(common) > 1:  # a rare level's variance would collapse, so it takes the commonest's
            yield _VarianceTerm(f"C(where({name} in {common}, {name}, {common[0]!r}))", dummies)
        return
    x = values[None]
    yield _VarianceTerm(name, x)
    if moments.low > 0:
        yield _VarianceTerm(f"log({name})", np.log(x))
    elif moments.low == 0:
        yield _VarianceTerm(f"sqrt({name})", np.sqrt(x))
    else:
        yield _VarianceTerm(f"abs({name})", np.abs(x))
        yield _VarianceTerm(f"log(abs({name}))", np.log(np.abs(x)))
    parabola = np.vstack([x, np.square(x - moments.mean)])
    yield _VarianceTerm(f"{name} + I(center({name})**2)", parabola, is_parabola=True)
