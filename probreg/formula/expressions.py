"""A factor's expression as a small tree, and its value on a chunk of rows.

Nothing is ever passed to `eval`. A tree holds only columns, constants and calls by name.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from probreg.data.codebook import Codebook
from probreg.data.columns import LABELLED, Column, Level, check_numbers
from probreg.data.source import Chunk
from probreg.errors import ProbregError
from probreg.formula.functions import FUNCTIONS, Value, call_from_context, numbers
from probreg.formula.transforms import TRANSFORMS, State, Written
from probreg.formula.words import Span
from probreg.numerics.arrays import Array

_TAKING_LABELS = ("equal", "not_equal", "isin", "where")  # as their last two arguments


class Name(NamedTuple):
    """A column. One with value labels stands for its codes wherever numbers are needed."""

    column: str
    codebook: Codebook | None = None
    needs_numbers: bool = False  # even outside any call, as a response does


class Constant(NamedTuple):
    """A number, a text, or a tuple of constants."""

    value: Written


class Call(NamedTuple):
    """A call to a listed function, a transform, `C`, or a function from the user's `context`."""

    function: str
    args: tuple["Node", ...]
    options: dict[str, "Node"]
    span: Span
    is_from_context: bool = False

    @property
    def children(self) -> tuple["Node", ...]:
        return (*self.args, *self.options.values())

    @property
    def is_categorical(self) -> bool:
        """Whether this is C(), and not a function of the user's with that name."""
        return self.function == "C" and not self.is_from_context


Node = Name | Constant | Call


class Coding(NamedTuple):
    """One of patsy's codings by name, or a matrix, with its one argument."""

    name: str = "Treatment"
    argument: Written = None


@dataclass(frozen=True)
class Scope:
    """What expressions need besides the rows."""

    context: dict[str, Any] = field(default_factory=dict)  # those of the user's names in use
    states: dict[str, State] = field(default_factory=dict)  # by the text of a transform's call


class Undefined(Exception):
    """Some rows give NaN or infinity. Whoever runs the pass counts them and says so."""

    def __init__(self, node: Call) -> None:
        super().__init__(node)
        self.node = node


@dataclass(frozen=True)
class Expression:
    """A checked expression over columns."""

    name: str
    span: Span
    root: Node
    columns: tuple[str, ...]
    coding: Coding = field(default_factory=Coding)
    levels: tuple[Level, ...] | None = None  # as given to C()

    @classmethod
    def of_column(cls, name: str, codebook: Codebook | None = None) -> "Expression":
        return cls(name, Span.whole(name), Name(name, codebook), (name,))

    def needing_numbers(self) -> "Expression":
        if not isinstance(self.root, Name):
            return self
        return replace(self, root=self.root._replace(needs_numbers=True))

    @property
    def bare(self) -> str | None:
        """The name of the column, if this is just a column, by itself or in C()."""
        root = self.root
        if isinstance(root, Call) and root.is_categorical:
            root = root.args[0]
        return root.column if isinstance(root, Name) else None

    def evaluate(self, chunk: Chunk, scope: Scope) -> Column:
        return _evaluate_defined(self.root, chunk, scope)


def calls(node: Node) -> Iterator[Call]:
    """Yield the calls in a tree, inner ones first."""
    if isinstance(node, Call):
        for child in node.children:
            yield from calls(child)
        yield node


def columns_in(node: Node) -> list[str]:
    """Name the columns in a tree."""
    children = (child for call in calls(node) for child in call.children)
    return [leaf.column for leaf in (node, *children) if isinstance(leaf, Name)]


def labels_in(node: Node) -> Iterator[str]:
    """Name the columns that a tree uses as labels, or hands to a function that may."""
    for call in calls(node):
        children = call.children
        takes_labels = call.is_from_context or call.is_categorical
        if call.function in _TAKING_LABELS:
            takes_labels |= any(_is_text(c.value) for c in children if isinstance(c, Constant))
            sides = children[-2:]
            if not any(isinstance(side, Constant) for side in sides):
                yield from (c.column for c in sides if isinstance(c, Name) and c.codebook)
        if takes_labels:
            yield from (child.column for child in children if isinstance(child, Name))
        if call.function == "C" and isinstance(inner := children[0], Call):
            branches = inner.args[1:] if inner.function == "where" else ()
            yield from (branch.column for branch in branches if isinstance(branch, Name))


def _is_text(value: object) -> bool:
    return any(map(_is_text, value)) if isinstance(value, tuple) else isinstance(value, str)


def is_transform(call: Call) -> bool:
    return not call.is_from_context and call.function in TRANSFORMS


def _evaluate_defined(node: Node, chunk: Chunk, scope: Scope) -> Column:
    """Evaluate, and insist that a call has a value in every row. The mask checks plain columns."""
    column = evaluate(node, chunk, scope)
    if isinstance(node, Call) and undefined_rows(column).any():
        raise Undefined(node)
    return column


def undefined_rows(column: Column) -> Array:
    if column.kind in LABELLED:
        return column.values < 0
    return ~np.isfinite(np.atleast_2d(column.values)).all(axis=0)


def transform_data(call: Call, chunk: Chunk, scope: Scope) -> list[Array]:
    """Give the columns that a transform works on."""
    columns = [as_numbers(arg, _evaluate_defined(arg, chunk, scope)) for arg in call.args]
    with blamed(call.span):
        data = [numbers(column) for column in columns]
        if data[0].ndim > 1 and not TRANSFORMS[call.function].takes_bases:
            raise ProbregError(f"{call.function}() takes one column, not a basis of several.")
    return data


def evaluate(node: Node, chunk: Chunk, scope: Scope) -> Value:
    if isinstance(node, Name):
        column = chunk.columns[node.column]
        return as_numbers(node, column) if node.needs_numbers else column
    if isinstance(node, Constant):
        return node.value
    if is_transform(node):
        data = transform_data(node, chunk, scope)
        with blamed(node.span):
            apply: Callable[..., Array] = TRANSFORMS[node.function].apply
            return Column("float", apply(scope.states[node.span.text], *data))
    if node.is_categorical:
        column = _evaluate_defined(node.args[0], chunk, scope)
        with blamed(node.span):
            return column.labelled()
    values = [evaluate(child, chunk, scope) for child in node.children]
    with blamed(node.span):
        values = values if node.is_from_context else _arguments(node, values)
        args = values[: len(node.args)]
        options = dict(zip(node.options, values[len(args) :], strict=True))
        if node.is_from_context:
            return call_from_context(node.function, scope.context[node.function], args, options)
        return FUNCTIONS[node.function](*args, **options)


def as_numbers(node: Node, value: Value) -> Value:
    """Turn a column's value labels into their codes. The caller refuses any other labels."""
    if not isinstance(node, Name):
        return value
    if node.codebook:
        return node.codebook.as_numbers(value, node.column)
    check_numbers(value, node.column)
    return value


def _arguments(call: Call, values: list[Value]) -> list[Value]:
    """Turn value labels into their codes, unless the call sets them beside other labels."""
    if call.function not in _TAKING_LABELS:
        return list(map(as_numbers, call.children, values))
    condition = list(map(as_numbers, call.children[:-2], values))
    sides = zip(call.children[-2:], values[-2:], strict=True)
    are_labels = (v.kind in LABELLED if isinstance(v, Column) else _is_text(v) for v in values[-2:])
    if all(are_labels):
        return condition + values[-2:]
    return condition + [
        as_numbers(node, value) if isinstance(node, Name) and node.codebook else value
        for node, value in sides
    ]


@contextmanager
def blamed(span: Span) -> Iterator[None]:
    """Put carets under the call whose arguments turn out not to suit it."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ProbregError as error:
        raise span.error(str(error)) from error.__cause__
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        raise span.error(f"These arguments do not suit this call ({error}). Check them.") from None
