"""The code that reproduces a result, written from its `Spec`."""

import json
from dataclasses import fields, replace
from pathlib import PurePath

import numpy as np

from probreg.spec import Passed, PenaltySpec, Spec


def call(spec: Spec, penalty: PenaltySpec | None = None) -> str:
    """Write the call. Arrays and functions go by the name of their argument."""
    options = _penalty_options(penalty) if penalty else {}
    for field in fields(spec):
        value = getattr(spec, field.name)
        if field.name not in ("formula", "path") and value != field.default:
            options[field.name] = value
    arguments = [literal(spec.formula), literal(spec.path) if spec.path else "df"]
    arguments += [
        f"{name}={name if value is Passed.VALUES else literal(value)}"
        for name, value in options.items()
    ]
    return f"probreg.{penalty.function if penalty else 'fit'}({', '.join(arguments)})"


def shareable(spec: Spec) -> Spec:
    """Leave out the folder that the data was in."""
    return replace(spec, path=PurePath(spec.path).name) if spec.path else spec


def literal(value: object) -> str:
    if isinstance(value, str | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False)
    return str(value.item() if isinstance(value, np.generic) else value)


def _penalty_options(penalty: PenaltySpec) -> dict[str, object]:
    options: dict[str, object] = {}
    if 0 < penalty.l1_ratio < 1:
        options["l1_ratio"] = penalty.l1_ratio
    options["penalty"] = penalty.penalty
    if penalty.is_validated:
        options |= {"folds": penalty.folds, "seed": penalty.seed}
    return options
