"""Whether a trial's variance changes, by the verdict's test, and the weights that would mend it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.design.mask import WEIGHT
from probreg.diagnostics.causes.allowance import ONE_SIDED, Allowance, Inflation
from probreg.diagnostics.causes.sample import codes_of
from probreg.diagnostics.causes.trial import Trial, WithinTransform, dummies, standardised
from probreg.diagnostics.sharing import SHARING
from probreg.diagnostics.variance.candidates import (
    FEWEST_ROWS,
    FITTED,
    MOST_LEVELS,
    STRONG_FIT,
    WEIGHTS,
)
from probreg.diagnostics.variance.profile import SdProfile
from probreg.estimators.variance.sizes import CLIP, FEWEST_DF
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import chi2_score, f_p_value

MOST_DRIVERS = 3
NOTICEABLE = 0.05  # the level at which a rival is given weights
NEWTON_STEPS = 8
WIDEST = 12.0  # how far a log-variance may be from its mean


class Spread(NamedTuple):
    """The test of the sizes of the residuals against one variable."""

    name: str
    values: Array
    is_numeric: bool
    statistic: float
    df: int
    tried: int = 1

    def p_value(self, inflation: Inflation = Inflation(1.0, np.inf)) -> float:  # noqa: B008
        statistic = self.statistic / self.df / inflation.ratio
        return min(self.tried * f_p_value(statistic, self.df, inflation.df), 1)

    def columns(self) -> Array:
        """Give an orthonormal basis of what is tested."""
        if self.is_numeric:
            return _parabola(self.values)
        levels = dummies(self.values)[1:]
        return np.linalg.qr(standardised(levels).T)[0].T

    def inflations(self, trial: Trial, allowance: Allowance) -> list[Inflation]:
        """Pass over clusters that are no finer than a factor: they have none to be judged by."""
        if not self.is_numeric:
            finer = (codes for codes in allowance.partitions if codes.max() > 2 * self.df)
            allowance = replace(allowance, partitions=tuple(finer))
        basis = self.columns()
        sizes = _sizes(trial)
        return allowance.inflations(basis, standardised(sizes - basis @ sizes @ basis))

    def allowed_p_value(self, trial: Trial, allowance: Allowance) -> float:
        return max(map(self.p_value, self.inflations(trial, allowance)))

    def profile(self, trial: Trial) -> SdProfile:
        bins = self.values
        if self.is_numeric:
            count = 2 if trial.n < 30 else 3 if trial.n < 100 else 5
            edges = np.unique(np.quantile(self.values, np.arange(1, count) / count))
            edges = edges[edges < self.values.max()]
            bins = np.searchsorted(edges if len(edges) else [self.values.mean()], self.values)
        sizes = np.bincount(bins, trial.has_residual)
        filled = np.flatnonzero(sizes)
        sds = np.sqrt(np.bincount(bins, np.square(trial.std_residuals))[filled] / sizes[filled])
        labels = range(len(sizes)) if self.is_numeric else _labels(trial, self.name)
        return SdProfile([labels[code] for code in filled.tolist()], sds, self.is_numeric)


def spreads(trial: Trial) -> list[Spread]:
    """Test each variable, and give the worst first."""
    if trial.df < FEWEST_DF or trial.is_exact:
        return []
    sizes = _sizes(trial)
    tests = []
    for name, values, is_numeric in _drivers(trial):
        if is_numeric:
            basis = _parabola(values)
            rarer = min((values < values.max()).sum(), (values > values.min()).sum())
            if len(basis) and rarer >= min(FEWEST_ROWS, trial.n // 2):
                is_dummy = len(basis) < 2
                statistic = np.square(basis @ sizes).sum() / (1 + SHARING / rarer * is_dummy)
                tests.append(Spread(name, values, True, float(statistic), len(basis)))
        elif len(counts := np.bincount(values)) <= MOST_LEVELS:
            # Rare levels join the commonest.
            values = np.where(counts[values] < FEWEST_ROWS, counts.argmax(), values)
            counts = np.bincount(values)
            sums = np.bincount(values, sizes)[counts > 0]
            if len(counts := counts[counts > 0]) > 1:
                statistic = sums @ (sums / counts) / (1 + SHARING * np.mean(1 / counts))
                tests.append(Spread(name, values, False, float(statistic), len(counts) - 1))
    tests.sort(key=lambda test: -round(chi2_score(test.statistic, test.df), 9))
    return [test._replace(tried=len(tests)) for test in tests]


def reweighted(trial: Trial) -> Trial:
    """Give the trial with weights for any change of variance that shows, or else itself."""
    seen: set[str] = set()
    for _ in range(MOST_DRIVERS + 1):
        worst = next(iter(spreads(trial)), None)
        if not worst or worst.p_value() >= NOTICEABLE:
            break
        forms = [_log_variance(trial, columns) for columns in _forms(worst)]
        best = max(forms, key=lambda form: form.gain - trial.penalty * form.slopes)
        transform = WithinTransform(trial.sample, trial.transform.weights * np.exp(-best.values))
        new_slopes = 0 if worst.name in seen else best.slopes
        trial = replace(
            trial, transform=transform, variance_slopes=trial.variance_slopes + new_slopes
        )
        seen.add(worst.name)
    return trial


class Growth(NamedTuple):
    """The slope of the log sd on the fitted values."""

    slope: float
    std_error: float

    def exceeds(self, slope: float) -> bool:
        return self.slope - slope > ONE_SIDED * self.std_error


def growth(trial: Trial) -> Growth:
    fitted = trial.fitted - trial.fitted.mean()
    sizes = _raw_sizes(trial) / np.abs(trial.std_residuals).mean()
    squares = fitted @ fitted + 1e-300
    return Growth(float(fitted @ sizes / squares), float(sizes.std() / np.sqrt(squares)))


def _sizes(trial: Trial) -> Array:
    return standardised(_raw_sizes(trial))


def _raw_sizes(trial: Trial) -> Array:
    """Give the sizes of the residuals, with Im's correction for skew."""
    residuals = trial.std_residuals
    sizes = np.minimum(np.abs(residuals), CLIP)
    sizes = sizes - np.mean(np.sign(residuals) * (sizes < CLIP)) * residuals
    return np.where(trial.has_residual, sizes, sizes[trial.has_residual].mean())


def _drivers(trial: Trial) -> Iterator[tuple[str, Array, bool]]:
    sample = trial.sample
    for predictor in trial.predictors.values():
        yield predictor.name, predictor.values, predictor.is_numeric
    for grouping, members in zip(sample.recipe.groupings, sample.batch.members, strict=True):
        yield grouping.name, codes_of(members.codes), False
    if sample.recipe.has_given_precisions:
        yield WEIGHTS, 1 / sample.chunk.columns[WEIGHT].values, True
    slopes = len(trial.basis) + trial.transform.rank
    residual_variance = np.var(trial.y - trial.fitted)
    is_strong = trial.n * np.var(trial.fitted) > STRONG_FIT * slopes**2 * residual_variance
    if is_strong and len(trial.predictors) + len(trial.transform.members) > 1:
        yield FITTED, trial.fitted, True


def _labels(trial: Trial, name: str) -> Sequence[object]:
    """Give the levels of a driver, by its codes."""
    sample = trial.sample
    if (predictor := trial.predictors.get(name)) and predictor.factor:
        return sample.recipe.design.factors[predictor.factor].levels or ()
    position = [grouping.name for grouping in sample.recipe.groupings].index(name)
    present = pd.unique(sample.batch.members[position].codes)
    return sample.recipe.groupings[position].levels.labels[present].tolist()


def _parabola(values: Array) -> Array:
    line = standardised(standardised(values).clip(-CLIP, CLIP)) / np.sqrt(len(values))
    bend = line * line
    bend -= bend.mean() + bend @ line * line
    length = np.linalg.norm(bend) * np.sqrt(len(values))
    basis = np.array([line, bend * np.sqrt(len(values)) / (length + 1e-300)])
    return basis[: int(line.any()) + int(length > 1e-6)]


def _forms(spread: Spread) -> Iterator[Array]:
    yield spread.columns()
    if spread.is_numeric and spread.df > 1:
        yield spread.values[None]
        if spread.values.min() > 0:
            yield np.log(spread.values)[None]


class _VarianceForm(NamedTuple):
    values: Array  # which average zero
    slopes: int
    gain: float  # in log-likelihood


def _log_variance(trial: Trial, columns: Array) -> _VarianceForm:
    """Fit by Fisher scoring, with the mean fixed. No row gets a value beyond those fitted."""
    kept = trial.has_residual
    z = np.vstack([np.ones(trial.n), standardised(columns)])
    squares = np.square(trial.std_residuals[kept])
    inverse = np.linalg.pinv(z[:, kept] @ z[:, kept].T, hermitian=True) @ z[:, kept]
    logs = np.zeros(trial.n)
    for _ in range(NEWTON_STEPS):
        step = inverse @ (squares * np.exp(-logs[kept]) - 1) @ z
        logs += step / max(np.abs(step[kept]).max() / 2, 1)
    logs = logs.clip(logs[kept].min(), logs[kept].max())
    logs = (logs - logs.mean()).clip(-WIDEST, WIDEST)
    logs -= logs.mean()
    scale = np.mean(squares * np.exp(-logs[kept]))
    gain = -len(squares) / 2 * np.log(scale) - logs[kept].sum() / 2
    return _VarianceForm(logs, len(columns), float(gain))
