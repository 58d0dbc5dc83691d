"""Variance models: log σᵢ² = zᵢ'γ, or σᵢ ∝ |mean|^δ, estimated together with the mean."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probreg.core.arrays import EPSILON, Array, column_squares, root, weighted
from probreg.core.distributions import chi2_p_value
from probreg.core.factor import Triangle, inverse
from probreg.core.likelihood import Collapse, NoConvergence, Point, likelihood_sums, maximise
from probreg.core.rank import drop_aliased
from probreg.design.recipe import Batch, Spread
from probreg.design.rows import Rows
from probreg.errors import ProbregError, listing
from probreg.inference.estimate import Estimate, Residuals, least_squares
from probreg.inference.records import Test, estimates_table
from probreg.inference.storage import Record, plain
from probreg.present.document import Document, Shown, Table

MOST_ALTERNATIONS = 60
MOST_TERMS = 500


@dataclass(frozen=True, eq=False, repr=False)
class VarianceModel(Shown):
    """A fitted model of the log-variance, log σᵢ² = zᵢ'γ.

    For `variance="mean"`, z holds log(fitted²), whose coefficient is the power δ in
    σᵢ ∝ |fitted|^δ. Errors and the test allow for the kurtosis of the residuals.

    Attributes
    ----------
    formula : str
        What to pass as `variance=` to fit this model.
    test : Test
        The likelihood-ratio test against constant variance.
    kurtosis : float
        Of the standardised residuals; 3 for normal errors.

    Examples
    --------
    >>> import probreg
    >>> fit = probreg.fit("foodexp ~ income", "examples/data/engel.csv", variance="~ log(income)")
    >>> fit.variance_model.params.round(2).to_dict()
    {'Intercept': -7.43, 'log(income)': 2.37}
    """

    formula: str
    test: Test
    kurtosis: float
    _names: list[str]
    _gamma: Array
    _errors: Array

    @property
    def params(self) -> pd.Series:
        """The coefficients γ."""
        return pd.Series(self._gamma, self._names)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return pd.Series(self._errors, self._names)

    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give γ by term, with normal tests and intervals."""
        index, df = pd.Index(self._names, name="term"), np.full(len(self._names), np.inf)
        return estimates_table(index, self._gamma, self._errors, df, alpha)

    def record(self) -> Record:
        return {name.lstrip("_"): value for name, value in plain(self).items()} | {
            "test": plain(self.test)
        }

    @classmethod
    def from_record(cls, record: Record) -> "VarianceModel":
        arrays = (record[name] for name in ("names", "gamma", "errors"))
        return cls(record["formula"], Test(**record["test"]), record["kurtosis"], *arrays)

    def _document(self) -> Document:
        table = Table(self.table().drop(columns="df"))
        return Document(f"Variance model: {self.equation}", [table, repr(self.test)])

    @property
    def equation(self) -> str:
        """The model in words."""
        if self.formula == "mean":
            return f"sd proportional to |fitted|^{self._gamma[1]:.3g}"
        return f"log variance {self.formula}"


def power_of_the_mean(constant: Estimate, rows: Rows) -> Rows:
    """Start the model σᵢ ∝ |mean|^δ from a constant-variance fit."""
    solution = constant.solution
    mean = np.append(solution.coef[:, 0], solution.shift[-1])
    size = np.hypot(solution.mean_response, solution.sds[-1])
    return rows.under(
        spread=Spread("mean", None, np.array([0, 2 * np.log(size)]), np.zeros(2), mean)
    )


def fit_variance(
    constant: Estimate, rows: Rows, solver: str = "auto", most_leverage: float = 0.999
) -> tuple[Estimate, Rows, VarianceModel]:
    """Estimate the spread that `rows` carries, starting from the constant-variance fit."""
    spread, n = rows.recipe.spread, constant.nobs
    assert spread is not None
    if not constant.ssr or len(spread.gamma) > min(constant.df_resid - 1, MOST_TERMS):
        cause = "it has too many terms for these rows" if constant.ssr else "the fit is perfect"
        raise ProbregError(
            f"variance={spread.formula!r} cannot be fitted: {cause}. Simplify it, or drop it."
        )
    plain = rows.under(spread=None)
    try:
        spread, point = _maximised(constant, plain, spread)
        intercept, basis = np.eye(len(spread.gamma))[0], _whitening(plain, spread)
        gamma = spread.gamma - intercept * point.log_variance.mean
        rows = rows.under(spread=replace(spread, gamma=gamma))
        estimate = least_squares(rows, solver)
        if estimate.solution.rank < constant.solution.rank or _feeds_on_itself(
            estimate, rows, basis, most_leverage
        ):
            raise Collapse
    except Collapse:
        raise ProbregError(
            f"Under variance={spread.formula!r} the variance of some rows collapses to 0: the "
            "model fits them exactly, as it does a lone far-out row, or a group with one row or "
            "equal responses. Merge such groups, or use a simpler variance formula."
        ) from None
    except NoConvergence:
        hint = " It seldom does if fitted values come near 0." * (spread.mean is not None)
        raise ProbregError(
            f"variance={spread.formula!r} did not converge.{hint} Try another form, such as "
            '"~ log(x)" or "auto", or keep constant variance with cov_type="robust".'
        ) from None

    unshift = np.eye(len(gamma)) - np.outer(intercept, spread.shift)
    gamma = unshift @ (gamma + intercept * np.log(estimate.ssr / n))
    inflation = max(point.kurtosis - 1, 1e-3) / 2
    errors = np.sqrt(2 * inflation * column_squares((unshift @ basis).T))
    ratio, df = max(2 * (estimate.llf - constant.llf), 0) / inflation, len(gamma) - 1
    test = Test("constant variance", float(ratio), df, chi2_p_value(ratio, df))
    model = VarianceModel(spread.formula, test, float(point.kurtosis), spread.names, gamma, errors)
    return estimate, rows, model


def _feeds_on_itself(estimate: Estimate, rows: Rows, basis: Array, most_leverage: float) -> bool:
    """Tell whether some row has a small variance only because its weight lets it be fitted.

    With leverage h in the mean and g in the log-variance, its missing residual lowers its own
    log-variance by about h·g/(1 - g).
    """
    spread = estimate.recipe.spread
    assert spread is not None

    def count(batch: Batch) -> int:
        h, g = (
            Residuals(estimate, batch).leverage(),
            column_squares(basis.T @ spread.columns(batch)),
        )
        return int(np.count_nonzero((h > most_leverage) & (h * g > 1 - g)))

    return bool(rows.total(count, width=len(basis)))


def centred_columns(rows: Rows) -> tuple[Array, Array]:
    """Give the means of z's slope columns, and what makes them orthonormal once centred."""
    assert rows.recipe.spread is not None
    basis = _whitening(rows, rows.recipe.spread)
    r = inverse(basis)
    return r[0, 1:] / r[0, 0], basis[1:, 1:]


def _whitening(rows: Rows, spread: Spread) -> Array:
    """Give the matrix that makes the columns of z orthonormal."""
    r = rows.total(
        lambda batch: Triangle.of(weighted(spread.columns(batch), root(batch.counts)).T),
        width=len(spread.gamma),
    ).square
    if not np.isfinite(r).all():
        raise ProbregError(
            'variance="mean" fails as a fitted value is 0. Use a formula, such as "~ x".'
        )
    lengths, raw = (np.sqrt(column_squares(m)) for m in (r, r + np.outer(r[:, 0], spread.shift)))
    _, kept = drop_aliased(r, lengths, raw, np.full(len(r), EPSILON))
    if len(kept) < len(r):
        extra = [name for at, name in enumerate(spread.names) if at not in kept]
        raise ProbregError(
            f"In variance={spread.formula!r}, {listing(extra)} is constant or repeats other "
            "terms. Remove it."
        )
    return inverse(r)


def _maximised(constant: Estimate, rows: Rows, spread: Spread) -> tuple[Spread, Point]:
    solution, whitener = constant.solution, constant.whitener
    rank, sigma = solution.rank, np.sqrt(constant.ssr / constant.nobs)
    basis = _whitening(rows, spread)

    def evaluate(at: Array) -> Point:
        move, current = whitener.lift(at[:rank]), spread

        def summarise(batch: Batch) -> tuple:
            residuals = Residuals(constant, batch)
            r = residuals.e / sigma - residuals.q.times(move)
            return likelihood_sums(
                residuals.q, r, basis.T @ current.columns(batch), at[rank:], batch.counts
            )

        with np.errstate(all="ignore"):
            return Point.of(rows.total(summarise, width=len(basis)), whitener)

    at = np.zeros(rank + len(basis))
    for _ in range(MOST_ALTERNATIONS):
        before, (at, point) = at, maximise(evaluate, at, rank)
        if spread.mean is None or np.abs(at - before).max() < 1e-8:
            return replace(spread, gamma=basis @ at[rank:]), point
        coef = solution.coef[:, 0] + sigma * solution.basis @ at[:rank]
        spread = replace(spread, mean=np.append(coef, solution.shift[-1]))
    raise NoConvergence
