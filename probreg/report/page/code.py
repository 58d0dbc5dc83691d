"""The code that reproduces a result, written from its `Spec`."""

import json
from collections.abc import Mapping
from dataclasses import fields

import numpy as np

from probreg.spec import DataPath, Passed, PenaltySpec, Spec


def call(spec: Spec, penalty: PenaltySpec | None = None) -> str:
    """Write the call. Arrays and functions go by the name of their argument."""
    options = _penalty_options(penalty) if penalty else {}
    for field in fields(spec):
        value = getattr(spec, field.name)
        if field.name not in ("formula", "path") and value != field.default:
            options[field.name] = value
    arguments = [literal(spec.formula), _data(spec.path), *keywords(options)]
    return f"probreg.{penalty.function if penalty else 'fit'}({', '.join(arguments)})"


def keywords(options: Mapping[str, object]) -> list[str]:
    return [
        f"{name}={name if value is Passed.VALUES else literal(value)}"
        for name, value in options.items()
    ]


def literal(value: object) -> str:
    if isinstance(value, str | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False)
    return str(value.item() if isinstance(value, np.generic) else value)


def _data(path: DataPath | None) -> str:
    if path is None:
        return "df"
    arguments = ", ".join([literal(path.name), *keywords(path.options)])
    return f"probreg.read({arguments})" if path.options else arguments


def _penalty_options(penalty: PenaltySpec) -> dict[str, object]:
    options: dict[str, object] = {}
    if 0 < penalty.l1_ratio < 1:
        options["l1_ratio"] = penalty.l1_ratio
    options["penalty"] = penalty.penalty
    if penalty.is_validated:
        options |= {"folds": penalty.folds, "seed": penalty.seed}
    return options
