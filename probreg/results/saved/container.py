"""The file around a saved model: versioned JSON with a checksum, and arrays bit for bit."""

import base64
import hashlib
import json
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from probreg._version import __version__
from probreg.data.writing import PathLike, as_path, check_output, replacing
from probreg.errors import ProbregError
from probreg.fields import Saved
from probreg.numerics.arrays import Array
from probreg.results.saved import version_1, version_2, version_3
from probreg.spelling import per_reader

FORMAT = "probreg"
MIGRATIONS = (
    version_1.migrated,
    version_2.migrated,
    version_3.migrated,
)  # each to the next version
VERSION = len(MIGRATIONS) + 1
PACKED_CELLS = 10_000


def write(path: PathLike, kind: str, saved: Saved, inputs: Collection[Path] = ()) -> None:
    check_output(path, inputs)
    model = _encoded(saved)
    header = {"format": FORMAT, "version": VERSION, "written_by": __version__, "kind": kind}
    with replacing(path) as file:
        file.write(json.dumps(header | {"sha256": _digest(model), "model": model}, indent=1) + "\n")


def read(path: PathLike) -> tuple[str, Saved]:
    """Give the kind of result that a file holds, and its content in today's schema."""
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
        raise ProbregError(
            f"{str(path)!r} is not a saved probreg model. Make one with "
            f"{per_reader('save()', 'fit --save')}."
        )
    version = document.get("version", 0)
    if isinstance(version, int) and version > VERSION:
        raise ProbregError(
            f"{str(path)!r} has format version {version}, which is newer than this probreg reads "
            f"({VERSION}). Upgrade probreg."
        )
    if version not in range(1, VERSION + 1) or document.get("sha256") != _digest(
        document.get("model")
    ):
        raise damaged(path, "its content does not match its checksum and version")
    kind = document.get("kind", "")
    saved = _decoded(document["model"])
    for migrated in MIGRATIONS[int(version) - 1 :]:
        saved = migrated(kind, saved)
    return kind, saved


def damaged(path: PathLike, cause: str) -> ProbregError:
    return ProbregError(f"The model file {str(path)!r} is damaged: {cause}. Save the model again.")


def _digest(model: object) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True).encode()).hexdigest()


def _encoded(value: object) -> object:
    if isinstance(value, np.ndarray):
        if value.ndim == 2 and value.dtype.kind == "f" and value.size >= PACKED_CELLS:
            return _packed(value.astype("<f8"))
        dtype = "<f8" if value.dtype.kind == "f" else "<i8"
        return {"$array": [dtype, list(value.shape), _text(value.astype(dtype))]}
    if isinstance(value, dict):
        items = {key: _encoded(item) for key, item in value.items()}
        is_plain = not any(key.startswith("$") for key in items)
        return items if is_plain else {"$items": list(items.items())}
    if isinstance(value, list | tuple):
        return list(map(_encoded, value))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return value


def _text(values: Array) -> str:
    return base64.b64encode(values.tobytes()).decode()


def _packed(matrix: Array) -> object:
    """Leave out a large matrix's zeros, and its lower half if that mirrors the upper."""
    bits = matrix.view(np.int64)
    is_symmetric = np.array_equal(bits, bits.T)
    is_kept = np.triu(bits != 0) if is_symmetric else bits != 0
    places = _text(np.packbits(is_kept))
    return {"$packed": [list(matrix.shape), is_symmetric, places, _text(matrix[is_kept])]}


def _unpacked(shape: list[int], is_symmetric: bool, places: str, text: str) -> Array:
    bits = np.unpackbits(np.frombuffer(base64.b64decode(places), np.uint8))
    is_kept = bits[: math.prod(shape)].reshape(shape).astype(bool)
    matrix = np.zeros(shape)
    matrix[is_kept] = np.frombuffer(base64.b64decode(text), "<f8")
    return np.where(is_kept.T, matrix.T, matrix) if is_symmetric else matrix


def _decoded(value: Any) -> Any:
    match value:
        case {"$array": ["<f8" | "<i8" as dtype, shape, text]}:
            return np.frombuffer(base64.b64decode(text), dtype).reshape(shape).copy()
        case {"$packed": [shape, is_symmetric, places, text]}:
            return _unpacked(shape, is_symmetric, places, text)
        case {"$float": text}:
            return float(text)
        case {"$items": items}:  # a column's name may itself start with $
            return {key: _decoded(item) for key, item in items}
        case dict():
            return {key: _decoded(item) for key, item in value.items()}
        case list():
            return list(map(_decoded, value))
    return value
