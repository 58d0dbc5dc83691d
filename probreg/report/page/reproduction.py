"""A report's last section: the code that reproduces a result, written from its `Spec`."""

import json
import platform
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import date
from importlib.metadata import distributions

import numpy as np
import pandas as pd

from probreg._version import __version__
from probreg.bayes.model.choice import row_likelihood
from probreg.bayes.model.sandwich import needs_sandwich
from probreg.bayes.posterior import PosteriorRecord
from probreg.inference.covariances.covariance import Covariance
from probreg.priors import Prior
from probreg.report.formats.document import Code
from probreg.report.page.elements import Section
from probreg.spec import DataPath, Passed, PenaltySpec, Spec

LONGEST_LINE = 80
PACKAGES = ("numpy", "scipy", "pandas", "patsy")
SAMPLING_PACKAGES = ("pymc", "nutpie", "arviz")


@dataclass(frozen=True)
class Named:
    """A value that the code takes from a variable, and any call that makes it."""

    name: str
    call: str = ""

    def __str__(self) -> str:
        return self.name


def reproduction(fit_call: str, options: dict[str, object]) -> Section:
    """Take the call that made the fit, and the options of its `report`."""
    lines = [f"fit = {fit_call}", _report_call("fit", options)]
    if isinstance(bayes := options.get("bayes"), Named):
        lines.insert(1, f"{bayes} = {bayes.call}")
    return _section(lines, PACKAGES + SAMPLING_PACKAGES if bayes else PACKAGES)


def posterior_reproduction(
    spec: Spec, posterior: PosteriorRecord, covariance: Covariance, options: dict[str, object]
) -> Section:
    lines = [
        f"fit = {call(spec)}",
        f"posterior = {bayes_call(posterior, covariance)}",
        _report_call("posterior", options),
    ]
    return _section(lines, PACKAGES + SAMPLING_PACKAGES)


def bayes_call(posterior: PosteriorRecord, covariance: Covariance) -> str:
    """Write the call that gives the same draws."""
    settings = posterior.settings
    draws = posterior.draws
    chains, length = draws.parameters.sigma.shape
    priors = posterior.priors
    groups = filter(None, (settings.groups, settings.correlation))
    is_default = settings.follows_covariance or (
        settings.likelihood == row_likelihood(posterior.estimate) and not needs_sandwich(covariance)
    )
    variance = settings.variance
    options = {
        "priors": {name: priors[name] for name in settings.chosen},
        "sigma_prior": settings.is_sigma_chosen and settings.sigma,
        "variance_prior": variance and variance.is_chosen and next(iter(variance.priors.values())),
        "group_prior": {name: priors[name] for group in groups for name in group.chosen},
        "likelihood": not is_default and settings.likelihood,
        "sampler": draws.is_exact and draws.sampler,
    }
    given = {name: value for name, value in options.items() if value}
    return _call(
        "fit.bayes", _keywords(given | {"draws": length, "chains": chains, "seed": draws.seed})
    )


def _report_call(result: str, options: dict[str, object]) -> str:
    given = {name: value for name, value in options.items() if value is not None}
    return _call(f"{result}.report", ['"report.html"', *_keywords(given)])


def _call(function: str, arguments: list[str]) -> str:
    listed = ", ".join(arguments)
    if len(listed) > LONGEST_LINE:
        listed = "".join(f"\n    {argument}," for argument in arguments) + "\n"
    return f"{function}({listed})"


def _section(lines: list[str], packages: tuple[str, ...]) -> Section:
    versions = [f"probreg {__version__}", f"Python {platform.python_version()}"]
    for name in packages:
        if installed := next(iter(distributions(name=name)), None):  # nutpie may not be
            versions.append(f"{name} {installed.version}")
    code = Code("\n".join(["import probreg", "", *lines]))
    return Section("To reproduce", [code, f"Made with {', '.join(versions)}."])


def call(spec: Spec, penalty: PenaltySpec | None = None) -> str:
    """Write the call. Arrays and functions go by the name of their argument."""
    options = _penalty_options(penalty) if penalty else {}
    for field in fields(spec):
        value = getattr(spec, field.name)
        if field.name not in ("formula", "path", "group") and value != field.default:
            options[field.name] = value
    arguments = [_literal(spec.formula), _data(spec.path), *_keywords(options)]
    if spec.group:
        names = list(spec.group.levels)
        arguments.insert(2, f"by={_literal(names if names[1:] else names[0])}")
        key = ", ".join(map(_literal, spec.group.levels.values()))
        return f"probreg.fit_each({', '.join(arguments)})[{key}]"
    return f"probreg.{penalty.function if penalty else 'fit'}({', '.join(arguments)})"


def _keywords(options: Mapping[str, object]) -> list[str]:
    return [
        f"{name}={name if value is Passed.VALUES else _literal(value)}"
        for name, value in options.items()
    ]


def _literal(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_literal(k)}: {_literal(v)}' for k, v in value.items())}}}"
    if isinstance(value, pd.DataFrame):
        return _question(value)
    if isinstance(value, Prior):
        arguments = [*map(repr, value.parameters.values()), *_keywords(value.bounds)]
        return f"probreg.priors.{type(value).__name__}({', '.join(arguments)})"
    if isinstance(value, date):
        return _literal(value.isoformat())
    return str(value.item() if isinstance(value, np.generic) else value)


def _question(table: pd.DataFrame) -> str:
    """Write the call that gave a table, and pick the rows that it has."""
    asked = table.attrs["asked"]
    averaging = {name: value for name, value in asked.get("averaging", {}).items() if value}
    if asked.get("averaging", {}).get("weighted") is False:
        averaging["weighted"] = False
    arguments = {
        name: value
        for name, value in asked["arguments"].items()
        if name == "adjust" or value is not None
    }
    call = f"fit.{asked['call']}({', '.join(_keywords(arguments | averaging))})"
    is_whole = len(table) == asked["rows"]
    return call if is_whole else f"{call}.loc[{table.index.tolist()!r}]"


def _data(path: DataPath | None) -> str:
    if path is None:
        return "df"
    arguments = ", ".join([_literal(path.name), *_keywords(path.options)])
    return f"probreg.read({arguments})" if path.options else arguments


def _penalty_options(penalty: PenaltySpec) -> dict[str, object]:
    options: dict[str, object] = {}
    if 0 < penalty.l1_ratio < 1:
        options["l1_ratio"] = penalty.l1_ratio
    options["penalty"] = penalty.penalty
    if penalty.is_validated:
        options |= {"folds": penalty.folds, "seed": penalty.seed}
    return options
