"""From format 1 to format 2.

Format 1 kept options and covariances' details only as text, so this alone reads such text back.
"""

import ast
import re
from decimal import Decimal

import numpy as np

from probreg.fields import Saved

_CLUSTERING = re.compile(r"(?:^CR2 by |^clustered by | and )(.+?) \(([\d,]+) clusters\)", re.DOTALL)
_SPEC_DEFAULTS = {
    "weights": None,
    "weight_type": "relative",
    "cluster": None,
    "subset": None,
    "context": None,
    "missing": "drop",
    "variance": None,
    "cov_type": None,
    "lags": None,
    "reml": True,
    "solver": "auto",
    "time": None,
    "panel": None,
}


def migrated(kind: str, old: Saved) -> Saved:
    kinds = {
        "fit": _fit,
        "multi": _multi,
        "posterior": _posterior,
        "penalised": _penalised,
        "descent": _descent,
    }
    return kinds[kind](old)


def _fit(old: Saved) -> Saved:
    covariance = _covariance(old["covariance"], old["census"]["used"])
    spec = _spec(old["recipe"], old.get("options", {}))
    order = covariance["autocorrelation"]
    # The defaults have changed, so say which covariance this is.
    spec |= {"cov_type": covariance["kind"], "lags": order and order["lags"]}
    spec["cluster"] = (spec["cluster"] or {"passed": True}) if covariance["clusterings"] else None
    if variance := old.get("variance_model"):
        variance = variance | {
            "std_errors": variance["errors"],
            "is_restricted": False,
            "noise_basis": None,
        }
        spec["reml"] = False
    findings = old["findings"]
    return {
        "spec": spec,
        "estimate": _rows(old) | _solution(old["solution"]),
        "covariance": covariance,
        "variance": variance,
        "failed_variance": None,
        "facts": {
            "ranges": findings["ranges"],
            "robust": _covariance(findings["robust"], old["census"]["used"]),
            "is_heteroskedastic": False,  # not known: only the verdict's words were kept
            "shift": None,
            "unweighted": dict(zip(("rsquared", "rmse"), findings["unweighted"], strict=True)),
            "verdict": findings["sentence"],
        },
    }


def _multi(old: Saved) -> Saved:
    return {
        "formula": old["recipe"]["formula"],
        "fits": [_fit(fit) for _, fit in old["fits"]],
        "products": old["solution"]["products"],
    }


def _posterior(old: Saved) -> Saved:
    settings = old["settings"]
    variance = None
    if settings["gamma"]:
        variance = {"priors": settings["gamma"], "means": settings["z_means"]}
    scales = {"global_scale": None, "local_scales": None}  # which the first files lack
    return {
        "fit": _fit(old),
        "settings": {
            "likelihood": settings["likelihood"],
            "coef": settings["coef"],
            "is_centred": settings["centred"],
            "sigma": settings["sigma"],
            "variance": variance,
            "chosen": [name for name in settings["chosen"] if name != "(sigma)"],
            "is_sigma_chosen": "(sigma)" in settings["chosen"],
            "sandwich": None,
        },
        "draws": scales | old["draws"] | {"has_rival_mode": old["draws"]["rivalled"]},
    }


def _penalised(old: Saved) -> Saved:
    path = old["path"]
    options = old["call"]["options"]
    validation = None
    if path["cv"] is not None:
        validation = {"folds": path["folds"], "mse": path["cv"][0], "std_error": path["cv"][1]}
    estimate = {
        key: path[key] for key in ("penalty", "penalties", "sds", "effective_df", "rsquared")
    }
    estimate |= {"coef": _point_coef(old), "path": path["params"], "validation": validation}
    return {
        "spec": _spec(old["recipe"], options),
        "penalty": {
            "l1_ratio": path["l1_ratio"],
            "penalty": path["rule"] if validation else path["penalty"],
            "folds": path["folds"] if validation else 10,
            "seed": int(Decimal(options.get("seed", 0))),
        },
        "estimate": _rows(old) | estimate,
    }


def _descent(old: Saved) -> Saved:
    run = old["run"]
    size = re.match(r"batches of ([\d,]*\d)", run["method"])
    return (
        _rows(old)
        | {key: run[key] for key in ("learning_rate", "mse", "least_mse", "distance")}
        | {
            "coef": _point_coef(old),
            "exact": old["exact"],
            "batch_size": _number(size[1]) if size else None,
            "is_textbook": not run["method"].endswith(("momentum", "variance-reduced")),
        }
    )


def _point_coef(old: Saved) -> np.ndarray:
    """Drop the zero that stood first in a model with no intercept."""
    return old["coef"][-len(old["recipe"]["design"]["columns"]) :]


def _rows(old: Saved) -> Saved:
    recipe = old["recipe"] | {
        "log_variance": old["recipe"]["spread"],
        "timing": None,
        "lagging": None,
    }
    return {"recipe": recipe, "row_counts": {"excluded": 0} | old["census"]}


def _solution(old: Saved) -> Saved:
    coordinates = {
        key: old[key]
        for key in ("kept", "r", "basis", "constant", "ones", "has_constant", "weight")
    }
    return {
        "coordinates": coordinates | {"shift": old["shift"][:-1], "means": old["means"][:-1]},
        "params": old["params"][:, 0],
        "coef": old["coef"][:, 0],
        "ssr": float(old["products"][0, 0]),
        "shifted_mean": float(old["means"][-1]),
        "solver": old["method"],
        "maximised_llf": None,
    }


def _spec(recipe: Saved, options: dict[str, str]) -> Saved:
    spec: Saved = {"formula": recipe["formula"], **_SPEC_DEFAULTS}
    for name in options.keys() & {"weights", "cluster", "context", "variance"}:
        text = options[name]
        spec[name] = {"passed": True} if text == name else ast.literal_eval(text)
    if recipe["weights"] and spec["weights"] is None:  # a posterior kept no options
        spec["weights"] = {"passed": True}
    return spec | {"weight_type": recipe["weight_type"]}


def _covariance(old: Saved, rows: int) -> Saved:
    description = old["description"]
    order = None
    if lags := re.match(r"Newey-West, ([\d,]+) lag", description):
        order = {"lags": _number(lags[1]), "periods": rows, "is_pooled": False, "persistence": None}
    clusterings = _CLUSTERING.findall(description)
    return {
        "kind": old["kind"],
        "matrix": old["matrix"],
        "df": old["df"],
        "tests": [],
        "clusterings": [{"name": name, "clusters": _number(count)} for name, count in clusterings],
        "autocorrelation": order,
        "blind": None,
        "is_df_approximate": description.endswith("approximate Bell-McCaffrey df"),
        "allows_for_weights": False,
        "saturated": [],
        "remarks": old["notes"],
    }


def _number(text: str) -> int:
    return int(text.replace(",", ""))
