"""The constants of a formula: calls in which no column takes part, and values in `context`."""

from probreg.errors import ProbregError
from probreg.formula.expressions import Call, Constant, Node, blamed
from probreg.formula.functions import FUNCTIONS
from probreg.formula.transforms import Written
from probreg.formula.words import Span


def folded(function: str, args: list[Node], options: dict[str, Node], span: Span) -> Node:
    """Make a call, or its value if no column takes part."""
    values = [node.value for node in (*args, *options.values()) if isinstance(node, Constant)]
    if len(values) < len(args) + len(options):
        return Call(function, tuple(args), options, span)
    with blamed(span):
        named = dict(zip(options, values[len(args) :], strict=True))
        return Constant(FUNCTIONS[function](*values[: len(args)], **named))


def frozen(value: Written) -> Written:
    """Freeze a constant from the context as something that a saved model can hold."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | range):
        return tuple(map(frozen, value))
    if not isinstance(value, str | int | float | None):
        raise ProbregError(
            f"context holds a {type(value).__name__} under this name. Use a number, a text, a "
            "list of those, or a function."
        )
    return value
