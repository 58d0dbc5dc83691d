"""What a user asked for, as values. The code that reproduces a result is written from these."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from probreg.errors import ProbregError, check_choice, check_whole, is_number
from probreg.spelling import as_given, option

# The edge where users' data enters: these take whatever their libraries make.
Data: TypeAlias = Any  # a table, a dict of arrays, a path, or `read(...)`
RowValues: TypeAlias = Any  # a column's name, an expression, or a value for each row
Context: TypeAlias = Mapping[str, Any]  # functions and constants, by name

IntervalKind = Literal["mean", "observation"]
ScaleKind = Literal["model", "original"]
ShapeKind = Literal["normal", "empirical"]
MODEL_BASED = ("classical", "kenward-roger")  # the covariances that trust the model of the errors
COV_TYPES = (*MODEL_BASED, "HC0", "HC1", "HC2", "HC3", "HC4", "HAC", "cluster", "robust")
CORRELATIONS = ("ar1", "unstructured")
SOLVERS = ("auto", "qr", "svd", "normal")
WEIGHT_TYPES = ("relative", "known", "frequency", "sampling")
MOST_FOLDS = 1_000


class Passed(Enum):
    """Stands for arrays or functions that were passed, which a result does not keep."""

    VALUES = "values"


@dataclass(frozen=True)
class DataPath:
    """The arguments of `probreg.read`, fit to be shown to others."""

    name: str  # of a file or a folder, or a glob, without the folder that holds it
    options: Mapping[str, object]  # those that are not at their defaults

    @classmethod
    def of(cls, given: str | os.PathLike[str], **options: object) -> Self:
        path = Path(os.path.abspath(os.path.expanduser(given)))  # noqa: PTH100, PTH111
        folder = next(filter(os.path.isdir, path.parents), path.anchor)
        return cls(path.relative_to(folder).as_posix(), options)


@dataclass(frozen=True)
class Group:
    """The rows that `fit_each` gave to one fit: a level of each column, as JSON can hold it."""

    levels: Mapping[str, object]

    def __str__(self) -> str:
        return ", ".join(f"{name} = {level}" for name, level in self.levels.items())


@dataclass(frozen=True, eq=False)
class Spec:
    """The arguments of `probreg.fit`. Other estimators take those that concern the rows."""

    formula: str
    path: DataPath | None = None  # of the data, if it was in files
    group: Group | None = None  # of the data's rows, if the fit is one of several
    weights: RowValues = None
    weight_type: str = "relative"
    cluster: RowValues = None
    strata: RowValues = None
    subset: str | None = None
    context: Context | Passed | None = None
    missing: str = "drop"
    cov_type: str | None = None
    lags: int | None = None
    variance: str | None = None
    reml: bool = True
    solver: str = "auto"
    time: RowValues = None
    panel: RowValues = None
    correlation: str | None = None
    resistant: bool = False

    def __post_init__(self) -> None:
        if is_empty_list(self.cluster):
            object.__setattr__(self, "cluster", None)
        check_choice("reml", self.reml, (True, False))
        check_choice("resistant", self.resistant, (True, False))
        check_choice("solver", self.solver, SOLVERS)
        check_choice("weight_type", self.weight_type, WEIGHT_TYPES)
        check_choice("missing", self.missing, ("drop", "raise"))
        if self.weights is None and self.weight_type != "relative":
            raise ProbregError(
                f"{as_given('weight_type', self.weight_type)} describes {option('weights')}. Pass "
                "those too."
            )
        if not isinstance(self.formula, str):
            raise ProbregError("The first argument is the formula, as in fit('y ~ x', data).")
        if self.panel is not None and self.time is None:
            raise ProbregError(
                f"{option('panel')} names the units within which time runs, so it needs "
                f"{option('time')}. For errors that are correlated within units, use "
                f"{option('cluster')}."
            )
        self._check_survey()
        self._check_variance()
        self._check_correlation()
        self._check_covariance()

    @property
    def variance_formula(self) -> str | None:
        return None if self.variance in ("mean", "auto") else self.variance

    @property
    def is_survey(self) -> bool:
        return self.weight_type == "sampling" or self.strata is not None

    @property
    def covariance(self) -> str:
        """The `cov_type`, with its default filled in."""
        if self.is_survey:
            return "survey"
        if self.cov_type is not None:
            return self.cov_type
        if self.correlation and self.cluster is None:
            return "kenward-roger" if self.reml else "classical"
        if self.resistant:
            return "robust"
        return "classical" if self.cluster is None and self.variance is None else "robust"

    def with_estimated_variance(self) -> Self:
        """Ask for `variance="auto"`, with the default errors, keeping any clusters or HAC."""
        return replace(self, variance="auto", cov_type="HAC" if self.cov_type == "HAC" else None)

    def without_data(self) -> Self:
        """Keep the names of columns, but none of the user's arrays or functions."""
        given = (self.weights, self.cluster, self.strata, self.context, self.time)
        if all(argument is None for argument in given):
            return self
        return replace(
            self,
            weights=_names_only(self.weights),
            cluster=_names_only(self.cluster),
            strata=_names_only(self.strata),
            context=None if self.context is None else Passed.VALUES,
            time=_names_only(self.time),
            panel=_names_only(self.panel),
        )

    def _check_survey(self) -> None:
        if not self.is_survey:
            return
        sampling = option("weight_type", "sampling")
        if self.weights is not None and self.weight_type != "sampling":
            raise ProbregError(
                f"{option('strata')} describes a survey, and these weights are {self.weight_type} "
                f"ones. If they say how many each row stands for, add {sampling}."
            )
        if is_empty_list(self.strata) or isinstance(_names_only(self.strata), list):
            raise ProbregError(
                f"{option('strata')} is one column. For the combinations of two, write "
                f"{option('strata', 'a:b')}."
            )
        if self.cov_type not in (None, "survey"):
            raise ProbregError(
                f"{as_given('cov_type', self.cov_type)} would ignore the survey's design, whose "
                f"errors are robust already. Drop it, and name any units in {option('cluster')}."
            )
        instead = {
            "variance": "its errors allow for any variance",
            "correlation": f"its errors allow for any correlation within {option('cluster')}",
            "resistant": "sensitivity() shows what the row or unit that matters most does",
        }
        for name in filter(partial(getattr, self), instead):
            raise ProbregError(
                f"{option(name)} would weigh a survey's rows otherwise than its design does, and "
                f"no longer describe the population. Drop it: {instead[name]}."
            )

    def _check_variance(self) -> None:
        if (variance := self.variance) is None:
            return
        if not isinstance(variance, str) or ("~" not in variance and self.variance_formula):
            raise ProbregError(
                f'{as_given("variance", variance)} is not known. Use a formula such as "~ x", '
                '"mean" or "auto".'
            )
        if self.weight_type == "known":
            raise ProbregError(
                f"Known weights leave no variance to estimate. Drop {option('variance')} or "
                f"{option('weight_type', 'known')}."
            )

    def _check_correlation(self) -> None:
        if self.correlation is None:
            return
        check_choice("correlation", self.correlation, CORRELATIONS)
        given = as_given("correlation", self.correlation)
        if self.resistant:
            raise ProbregError(
                f"{option('resistant', True)} weighs each row by itself, so it cannot go with "
                f"{given}. Drop one. A resistant fit allows for dependence with "
                f"{option('cluster')} or {option('cov_type', 'HAC')}."
            )
        if self.time is None:
            raise ProbregError(
                f"{given} needs {option('time')}, the column that orders the rows, and for several "
                f"units {option('panel')}. With no order, give the units a random effect, (1 | g)."
            )
        if self.correlation == "unstructured" and self.panel is None:
            raise ProbregError(
                f"{given} needs {option('panel')}, the units that were each seen at several times. "
                f"For one series, use {option('correlation', 'ar1')}."
            )
        if self.correlation == "unstructured" and self.weight_type == "known":
            raise ProbregError(
                f"Known weights leave {given} no variances to estimate. Use "
                f"{option('weight_type', 'relative')}, or {option('correlation', 'ar1')}."
            )
        if self.weight_type == "frequency":
            raise ProbregError(
                f"A row with a frequency weight repeats its time, which {given} does not allow. "
                "Write the rows out, each copy in a unit of its own."
            )

    def _check_covariance(self) -> None:
        kind = self.covariance
        if not self.is_survey:
            check_choice("cov_type", kind, COV_TYPES)
        if self.cluster is not None and kind not in ("cluster", "robust", "survey"):
            raise ProbregError(
                f'{as_given("cov_type", kind)} would ignore {option("cluster")}. Use "cluster" '
                f'or "robust", or drop {option("cluster")}.'
            )
        if kind == "cluster" and self.cluster is None:
            raise ProbregError(
                f"{option('cov_type', 'cluster')} needs {option('cluster')}, the column that "
                "groups the rows."
            )
        if kind != "HAC" and self.lags is not None:
            raise ProbregError(
                f"{option('lags')} belongs to {option('cov_type', 'HAC')}. Add that, or drop "
                f"{option('lags')}."
            )
        is_whole = isinstance(self.lags, int | np.integer) and not isinstance(self.lags, bool)
        if self.lags is not None and not (is_whole and self.lags >= 0):
            raise ProbregError(
                f"{as_given('lags', self.lags)} must be a whole number from 0. Leave it out to "
                "have it chosen."
            )


@dataclass(frozen=True)
class PenaltySpec:
    """The arguments of `probreg.elastic_net` that concern the penalty."""

    l1_ratio: float
    penalty: float | str
    folds: int
    seed: int

    def __post_init__(self) -> None:
        if not is_number(self.l1_ratio) or not 0 <= self.l1_ratio <= 1:
            raise ProbregError(
                f"{as_given('l1_ratio', self.l1_ratio)} must be from 0, which is ridge, to 1, "
                "which is the lasso."
            )
        penalty = self.penalty
        is_rule = isinstance(penalty, str) and penalty in ("cv", "1se")
        if not (is_rule or (is_number(penalty) and 0 <= float(penalty) < np.inf)):
            raise ProbregError(
                f'{as_given("penalty", penalty)} is not known. Use a number from 0, "cv" or "1se".'
            )
        check_whole("folds", self.folds, 2, MOST_FOLDS)
        check_whole("seed", self.seed, 0, 2**62)

    @property
    def function(self) -> str:
        return {0.0: "ridge", 1.0: "lasso"}.get(self.l1_ratio, "elastic_net")

    @property
    def is_validated(self) -> bool:
        return isinstance(self.penalty, str)


def is_empty_list(values: RowValues) -> bool:
    return isinstance(values, list | tuple) and not values


def path_of(data: Data) -> DataPath | None:
    if isinstance(data, str | os.PathLike):
        return DataPath.of(data)
    path = getattr(data, "data_path", None)  # as `read` gives it; a table's column is no such
    return path if isinstance(path, DataPath) else None


def _names_only(values: RowValues) -> str | list[str] | Passed | None:
    if values is None or isinstance(values, str):
        return values
    is_short = isinstance(values, list | tuple) and len(values) <= 2
    if is_short and all(isinstance(item, str) for item in values):
        return list(values)
    return Passed.VALUES
