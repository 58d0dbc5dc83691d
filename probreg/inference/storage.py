"""Saved models: versioned JSON that holds no rows, and from which no code is ever run.

docs/saving.md describes the format. Expressions are stored as text, and pass the allow-list again
when they are loaded.
"""

import base64
import hashlib
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from probreg._version import __version__
from probreg.core.solution import Solution
from probreg.data.writing import PathLike, as_path, check_output, replacing
from probreg.design.coding import Factor
from probreg.design.compiler import Compiler
from probreg.design.design import Design
from probreg.design.expressions import Expression, Name, Scope
from probreg.design.recipe import Recipe, Spread
from probreg.design.table import Census
from probreg.design.words import Span, quoted
from probreg.errors import ProbregError, listing
from probreg.inference.estimate import Estimate

FORMAT, VERSION = "probreg", 1
Record = dict[str, Any]
Context = Mapping[str, Any] | None


def write(path: PathLike, kind: str, record: Record, inputs: Collection[Path] = ()) -> None:
    check_output(path, inputs)
    model = _encoded(record)
    header = {"format": FORMAT, "version": VERSION, "written_by": __version__, "kind": kind}
    with replacing(path) as file:
        file.write(json.dumps(header | {"sha256": _digest(model), "model": model}, indent=1) + "\n")


def read(path: PathLike) -> tuple[str, Record]:
    """Give the kind of result that a file holds, and its record."""
    file = as_path(path)
    try:
        document = json.loads(file.read_bytes())
    except OSError as error:
        raise ProbregError(
            f"Cannot read {str(path)!r}: {error.strerror}. Check the path."
        ) from None
    except (ValueError, RecursionError):
        raise ProbregError(
            f"{str(path)!r} is not JSON, so it is damaged or is no saved model. Check the path, "
            "or save again."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ProbregError(f"{str(path)!r} is not a saved probreg model. Make one with save().")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ProbregError(
            f"{str(path)!r} has format version {version}, which is newer than this probreg reads "
            f"({VERSION}). Upgrade probreg."
        )
    if version != VERSION or document.get("sha256") != _digest(document.get("model")):
        raise damaged(path, "its content does not match its checksum and version")
    return document.get("kind", ""), _decoded(document["model"])


def damaged(path: PathLike, cause: str) -> ProbregError:
    return ProbregError(f"The model file {str(path)!r} is damaged: {cause}. Save the model again.")


def _digest(model: Any) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True).encode()).hexdigest()


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        dtype = "<f8" if value.dtype.kind == "f" else "<i8"
        return {
            "$array": [
                dtype,
                list(value.shape),
                base64.b64encode(value.astype(dtype).tobytes()).decode(),
            ]
        }
    if isinstance(value, dict):
        return (
            {"$items": [[key, _encoded(item)] for key, item in value.items()]}
            if any(key[:1] == "$" for key in value)
            else {key: _encoded(item) for key, item in value.items()}
        )
    if isinstance(value, list | tuple):
        return list(map(_encoded, value))
    value = value.item() if isinstance(value, np.generic) else value
    return (
        {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value
    )


def _decoded(value: Any) -> Any:
    match value:
        case {"$array": ["<f8" | "<i8" as dtype, shape, text]}:
            return np.frombuffer(base64.b64decode(text), dtype).reshape(shape).copy()
        case {"$float": text}:
            return float(text)
        case {"$items": items}:  # a column's name may itself start with $
            return {key: _decoded(item) for key, item in items}
        case dict():
            return {key: _decoded(item) for key, item in value.items()}
        case list():
            return list(map(_decoded, value))
    return value


def plain(record: Any) -> Record:
    """Give a dataclass's fields, without copying them."""
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _expression_record(expression: Expression) -> list[str]:
    root = expression.root
    return [
        expression.name,
        quoted(root.column) if isinstance(root, Name) else expression.span.text,
    ]


def _design_record(design: Design) -> Record:
    factors = [
        [*_expression_record(f.expression), f.levels, f.width] for f in design.factors.values()
    ]
    return {"terms": design.terms, "factors": factors, "columns": design.names}


def recipe_record(recipe: Recipe) -> Record:
    context, spread = recipe.scope.context, recipe.spread
    return {
        "formula": recipe.formula,
        "design": _design_record(recipe.design),
        "responses": list(map(_expression_record, recipe.responses)),
        "weights": recipe.weights and _expression_record(recipe.weights),
        "weight_type": recipe.weight_type,
        "constants": {name: value for name, value in context.items() if not callable(value)},
        "functions": [name for name, value in context.items() if callable(value)],
        "states": recipe.scope.states,
        "kinds": recipe.kinds,
        "shift": recipe.shift,
        "spread": spread
        and plain(spread) | {"design": spread.design and _design_record(spread.design)},
    }


def recipe_from(record: Record, context: Context) -> Recipe:
    given = {name: (context or {}).get(name) for name in record["functions"]}
    if absent := [name for name, function in given.items() if not callable(function)]:
        raise ProbregError(
            f"This model calls your own {listing(absent)}, which a file cannot hold. Pass it "
            f"again: probreg.load(path, context={{{absent[0]!r}: ...}})."
        )
    kinds = record["kinds"]
    compiler = Compiler(
        lambda name: name if name in kinds else None, kinds, record["constants"] | given
    )

    def expression(name: str, text: str) -> Expression:
        return compiler.compile(Span.whole(text), name)

    def design(saved: Record) -> Design:
        factors = {
            name: Factor(expression(name, text), levels and tuple(levels), width)
            for name, text, levels, width in saved["factors"]
        }
        built = Design.of(tuple(map(tuple, saved["terms"])), factors)
        if built.names != saved["columns"]:
            raise ValueError("its terms do not give its columns")
        return built

    spread = record["spread"]
    return Recipe(
        record["formula"],
        design(record["design"]),
        tuple(expression(*response) for response in record["responses"]),
        Scope(compiler.used, record["states"]),
        record["shift"],
        kinds,
        record["weights"] and expression(*record["weights"]),
        record["weight_type"],
        spread=spread
        and Spread(**spread | {"design": spread["design"] and design(spread["design"])}),
    )


def estimate_record(estimate: Estimate) -> Record:
    recipe = recipe_record(estimate.recipe)
    return {
        "recipe": recipe,
        "solution": plain(estimate.solution),
        "census": plain(estimate.census),
    }


def estimate_from(record: Record, context: Context) -> Estimate:
    recipe = recipe_from(record["recipe"], context)
    return Estimate(recipe, Solution(**record["solution"]), Census(**record["census"]))
