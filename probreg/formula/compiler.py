"""From the text of one factor to a checked expression: the allow-list, and the meaning of names.

A name that is called is a function; any other is a column, or failing that a constant. So a
column may be named `C` or `log`. The caller's variables are never looked at.
"""

import ast
import re
from collections.abc import Callable, Collection
from inspect import Signature, signature
from typing import Any

import numpy as np

from probreg.data.calendar import CALENDAR
from probreg.data.codebook import Codebook
from probreg.errors import check_whole, listing, nearest
from probreg.formula.constants import folded, frozen
from probreg.formula.dialects import check_dialect
from probreg.formula.expressions import (
    Call,
    Coding,
    Constant,
    Expression,
    Name,
    Node,
    blamed,
    calls,
    is_transform,
)
from probreg.formula.functions import FUNCTIONS, signature_of, unknown_function
from probreg.formula.lags import LAG_FUNCTIONS, MOST_STEPS, Lag, column_name
from probreg.formula.limits import MOST_NESTING
from probreg.formula.transforms import TRANSFORMS, Written
from probreg.formula.words import KEYWORDS, Span, mask, quoted
from probreg.process import ignoring
from probreg.spec import Context
from probreg.spelling import option

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.In: "isin",
    ast.NotIn: "isin",
    ast.BitAnd: "logical_and",
    ast.And: "logical_and",
    ast.Not: "logical_not",
    ast.BitOr: "logical_or",
    ast.Or: "logical_or",
    ast.Invert: "logical_not",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
# Each contrast, with the name of its one parameter.
CONTRASTS = {"Treatment": "reference", "Sum": "omit", "Poly": "scores", "Helmert": "", "Diff": ""}
_CONSTANTS = {"pi": np.pi, "np.pi": np.pi, "np.e": np.e, "np.inf": np.inf, "np.nan": np.nan}
_SPECIAL = ("I", "C", "Q", *LAG_FUNCTIONS, *CALENDAR)
_IDENTITY = signature(lambda x: 0)
_LAG = signature(lambda x, k=1: 0)
_CATEGORICAL = signature(lambda data, contrast=0, levels=0: 0)


class Compiler:
    """Compiles expressions against one table, and notes what they use of the context."""

    def __init__(
        self,
        find: Callable[[str], str | None],
        names: Collection[str],
        context: Context,
        index_names: Collection[object] = (),
        has_time: bool = False,
        codebook: Callable[[str], Codebook | None] = lambda name: None,
    ) -> None:
        self.index_names = index_names
        self.find = find
        self.names = names
        self.context = context
        self.has_time = has_time
        self.codebook = codebook
        self.used: dict[str, Any] = {}
        self.lags: dict[str, Lag] = {}  # by name, inner ones first

    def compile(self, span: Span, name: str | None = None, is_term: bool = True) -> Expression:
        text = span.text
        name = name or span.text
        if text.isidentifier() and self.find(text):
            return Expression(name, span, Name(text, self.codebook(text)), (text,))
        check_dialect(span, self.context)
        tree = _Tree(self, span)
        syntax = _syntax(span)
        if is_term and isinstance(syntax, ast.BinOp) and isinstance(syntax.op, ast.BitOr):
            raise span.error(
                "A | here brings in no groups. Write 'y ~ x | firm' or 'y ~ x + (1 | g)'. For a "
                "logical or, write I(a | b)."
            )
        root = tree.read(syntax, 0)
        if not tree.columns:
            raise span.error(
                "This is a constant, not a column. Put values for each row in the data, and a "
                "name with spaces in backticks."
            )
        declared = tree.codings.get(root.span) if isinstance(root, Call) else None
        coding, levels = declared or (Coding(), None)
        return Expression(name, span, root, tuple(tree.columns), coding, levels)


def _syntax(span: Span) -> ast.expr:
    try:
        return ast.parse(mask(span), mode="eval").body
    except SyntaxError:
        raise span.error(
            "This is not an expression. Join terms with +, and put a name that holds spaces or "
            f"signs in backticks: `{span.text[:60]}`."
        ) from None
    except (RecursionError, MemoryError):  # how Python's parser reports too long a chain
        raise span.error("This expression is too long. Compute it as a column.") from None


class _Tree:
    """Reads the syntax of one expression."""

    def __init__(self, compiler: Compiler, span: Span) -> None:
        self.compiler = compiler
        self.whole = span
        self.columns: dict[str, None] = {}
        self.codings: dict[Span, tuple[Coding, Written]] = {}  # each C()'s contrast and levels

    def span(self, node: ast.expr | ast.keyword) -> Span:
        return self.whole.within(node.col_offset, node.end_col_offset or node.col_offset)

    def read(self, node: ast.expr, depth: int) -> Node:
        span = self.span(node)
        if depth > MOST_NESTING:
            raise span.error(
                f"Operations nest more than {MOST_NESTING} deep. Add a column instead."
            )

        def apply(operator: ast.AST, *operands: ast.expr) -> Node:
            if type(operator) not in _OPERATORS:
                raise span.error("This operator is not allowed in a formula. Add a column instead.")
            args = [self.read(operand, depth + 1) for operand in operands]
            result = folded(_OPERATORS[type(operator)], args, {}, span)
            is_negated = type(operator) is ast.NotIn
            return folded("logical_not", [result], {}, span) if is_negated else result

        match node:
            case ast.Name():
                return self._word(span)
            case ast.Constant(value=int() | float() | None):
                return Constant(node.value)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return Constant(tuple(self._constant(item, depth + 1) for item in items))
            case ast.BinOp(op=ast.Add() | ast.Mult() as operator):
                operands = []
                while isinstance(node, ast.BinOp) and type(node.op) is type(operator):
                    operands.append(node.right)
                    node = node.left
                return apply(operator, node, *reversed(operands))
            case ast.BinOp():
                return apply(node.op, node.left, node.right)
            case ast.UnaryOp():
                return apply(node.op, node.operand)
            case ast.BoolOp(values=[left, right]):
                return apply(node.op, left, right)
            case ast.BoolOp(values=[*others, last]):
                left = ast.copy_location(ast.BoolOp(node.op, others), node)
                return apply(node.op, left, last)
            case ast.Compare(ops=[operator], comparators=[right]):
                return apply(operator, node.left, right)
            case ast.Compare(ops=[first, second], comparators=[middle, right]) if not (
                isinstance(middle, ast.BinOp) and isinstance(middle.op, ast.BitAnd | ast.BitOr)
            ):
                sides = [apply(first, node.left, middle), apply(second, middle, right)]
                return folded("logical_and", sides, {}, span)
            case ast.Compare():
                raise span.error(
                    "Each comparison needs its own brackets, as in (a < x) & (x < b), or (k == "
                    "1) | (k == 2)."
                )
            case ast.IfExp():
                args = [self.read(part, depth + 1) for part in (node.test, node.body, node.orelse)]
                return folded("where", args, {}, span)
            case ast.Call(func=ast.Name()):
                return self._call(node, depth + 1)
            case ast.Call(func=ast.Attribute()):
                method = self.span(node.func).text.rpartition(".")[2]
                raise span.error(unknown_function(method, self._functions()))
        raise span.error(
            "A formula allows only columns, constants, arithmetic and row-wise functions. "
            "Compute this as a column of the data."
        )

    def _word(self, span: Span) -> Node:
        word = span.text
        compiler = self.compiler
        if word[0] in "'\"":
            try:
                with ignoring(".*invalid (octal )?escape sequence"):
                    return Constant(str(ast.literal_eval(word)))
            except (SyntaxError, ValueError):
                raise span.error("This text cannot be read. Check its quotes.") from None
        if word[0] == "`" or compiler.find(word):
            return self._column(word.removeprefix("`").removesuffix("`"), span)
        if word in compiler.context and not callable(compiler.context[word]):
            with blamed(span):
                compiler.used[word] = value = frozen(compiler.context[word])
            return Constant(value)
        return Constant(_CONSTANTS[word]) if word in _CONSTANTS else self._column(word, span)

    def _column(self, name: str, span: Span) -> Name:
        if name not in self.compiler.lags and not self.compiler.find(name):
            names = self.compiler.names
            written = (column for column in names if column != name and column in span.formula)
            unquoted = [column for column in written if name in re.split(r"\W+", column)]
            advice = f"Write `{unquoted[0]}` in backticks." if unquoted else nearest(name, names)
            if name in self.compiler.index_names:
                advice = "It is the index: make it a column with reset_index()."
            raise span.error(f"The data has no column {name!r}. {advice}")
        self.columns[name] = None
        lag = self.compiler.lags.get(name)
        if lag and isinstance(lag.operand, Name) and not lag.is_difference:
            return lag.operand._replace(column=name)
        return Name(name, self.compiler.codebook(name))

    def _constant(self, node: ast.expr, depth: int) -> Written:
        value = self.read(node, depth)
        if not isinstance(value, Constant):
            raise self.span(node).error("This must be a constant, not a column.")
        return value.value

    def _data(self, node: ast.expr, depth: int) -> Node:
        value = self.read(node, depth)
        if isinstance(value, Constant):
            raise self.span(node).error("This must be a column, not a constant.")
        return value

    def _functions(self) -> list[str]:
        return [*_SPECIAL, *TRANSFORMS, *FUNCTIONS, *self.compiler.context]

    def _bind(
        self, node: ast.Call, accepted: Signature | None, skip: int = 0
    ) -> dict[str, ast.expr]:
        """Give a call's arguments by name, or with no signature its keyword arguments alone."""
        if any(item.arg is None for item in node.keywords):
            raise self.span(node).error("** cannot unpack arguments in a formula. Name them.")
        named = {self.span(item).text[: len(item.arg or "")]: item.value for item in node.keywords}
        if len(named) < len(node.keywords):
            raise self.span(node).error("An argument is given twice. Remove one.")
        with blamed(self.span(node)):
            return accepted.bind(*node.args[skip:], **named).arguments if accepted else named

    def _call(self, node: ast.Call, depth: int) -> Node:
        span = self.span(node)
        name = self.span(node.func).text
        short = name.removeprefix("np.").removeprefix("numpy.")
        is_from_context = callable(self.compiler.context.get(name))
        if is_from_context or short in FUNCTIONS:
            self._bind(node, None if is_from_context else signature_of(short))
            args = [self.read(arg, depth) for arg in node.args]
            options = {key: self.read(item, depth) for key, item in self._bind(node, None).items()}
            if not is_from_context:
                return folded(short, args, options, span)
            if all(isinstance(arg, Constant) for arg in (*args, *options.values())):
                raise span.error(f"{name} must be given a column. Pass a constant in context=.")
            self.compiler.used[name] = self.compiler.context[name]
            return Call(name, tuple(args), options, span, is_from_context=True)
        if name == "I":
            inner = self.read(self._bind(node, _IDENTITY)["x"], depth)
            if isinstance(inner, Name) and inner.codebook:
                return inner._replace(needs_numbers=True)
            return inner
        if name == "Q":
            return self._column(str(self._constant(self._bind(node, _IDENTITY)["x"], depth)), span)
        if name == "C":
            return self._categorical(node, depth)
        if name in LAG_FUNCTIONS:
            return self._lag(node, name, depth)
        if name in CALENDAR:
            return self._date_part(node, name, depth)
        if name not in TRANSFORMS:
            raise self.span(node.func).error(unknown_function(name, self._functions()))
        if not node.args:
            raise span.error(f"{name}() needs a column, as in {name}(x).")
        count = len(node.args) if name == "te" else 1
        given = self._bind(node, signature(TRANSFORMS[name].learn), skip=count)
        options = {key: Constant(self._constant(item, depth)) for key, item in given.items()}
        return Call(name, tuple(self._data(arg, depth) for arg in node.args[:count]), options, span)

    def _lag(self, node: ast.Call, function: str, depth: int) -> Node:
        """Note a lag, and give the column that will hold it."""
        span = self.span(node)
        name = column_name(span)
        if not self.compiler.has_time:
            if self.compiler.find(name):
                return self._column(name, span)
            raise span.error(
                f"{function}() needs {option('time')}, the column that orders the rows. Fit with "
                "that, or compute this as a column."
            )
        given = self._bind(node, _LAG)
        k = self._constant(given["k"], depth) if "k" in given else 1
        with blamed(span):
            steps = check_whole("k", k, -MOST_STEPS, MOST_STEPS)
        if function == "lag" and not steps:
            return self._data(given["x"], depth)
        # A separate tree, since a row need not have the operand's columns to have its lag.
        operand = _Tree(self.compiler, self.whole)._data(given["x"], depth)
        for call in calls(operand):
            if is_transform(call) or call.is_categorical:
                raise call.span.error(
                    f"{function}() allows only row-wise arithmetic inside it. Write "
                    f"{call.function}({function}(x)) instead."
                )
        if function == "diff" and isinstance(operand, Name) and operand.codebook:
            operand = Call("positive", (operand,), {}, span)  # which gives its codes
        self.compiler.lags[name] = Lag(name, span, operand, steps, function == "diff")
        return self._column(name, span)

    def _date_part(self, node: ast.Call, field: str, depth: int) -> Node:
        """Give the column that the source derives. A row needs no more than that."""
        span = self.span(node)
        dates = _Tree(self.compiler, self.whole)._data(self._bind(node, _IDENTITY)["x"], depth)
        name = f"{field}({quoted(dates.column)})" if isinstance(dates, Name) else ""
        if not self.compiler.find(name):
            raise span.error(
                f"{field}() takes a column of dates as it is. Write {field}(date), or "
                f"lag({field}(date))."
            )
        return self._column(name, span)

    def _categorical(self, node: ast.Call, depth: int) -> Call:
        given = self._bind(node, _CATEGORICAL)
        span = self.span(node)
        data = self._data(given["data"], depth)
        contrast = Coding()
        levels = None
        if isinstance(data, Call) and data.span in self.codings:
            contrast, levels = self.codings[data.span]
        if "contrast" in given:
            contrast = self._contrast(given["contrast"], depth)
        if "levels" in given:
            levels = self._constant(given["levels"], depth)
            if not isinstance(levels, tuple) or len(set(levels)) < len(levels):
                raise self.span(given["levels"]).error("levels must be a list without repeats.")
        if isinstance(data, Name) and (codebook := data.codebook):
            data = data._replace(needs_numbers=False)
            levels = levels and tuple(map(codebook.level, levels))
            contrast = _by_label(contrast, codebook, span)
        self.codings[span] = contrast, levels
        return Call("C", (data,), {}, span)

    def _contrast(self, node: ast.expr, depth: int) -> Coding:
        span = self.span(node)
        name = self.span(node.func).text if isinstance(node, ast.Call) else span.text
        if name not in CONTRASTS:
            is_named = name in self.compiler.context or name in KEYWORDS
            may_be_matrix = is_named or isinstance(node, ast.List | ast.Tuple)
            matrix = self._constant(node, depth) if may_be_matrix else ""
            if isinstance(matrix, tuple | None):
                return Coding("matrix", matrix) if matrix else Coding()
            raise span.error(f"This is not a contrast. {nearest(name, CONTRASTS)}")
        if not isinstance(node, ast.Call):
            return Coding(name)
        named = self._bind(node, None)
        given = [*node.args, *named.values()]
        parameter = CONTRASTS[name]
        if len(given) > (1 if parameter else 0) or named.keys() - {parameter}:
            raise span.error(f"{name} takes {parameter or 'no argument'}, and no more.")
        return Coding(name, *(self._constant(item, depth) for item in given))


def _by_label(coding: Coding, codebook: Codebook, span: Span) -> Coding:
    """Take a baseline that is a number for a code, and never for a position."""
    if coding.name not in ("Treatment", "Sum") or coding.argument is None:
        return coding
    if not isinstance(level := codebook.level(coding.argument), str):
        known = [f"{code} for {label}" for label, code in codebook.code_of.items()]
        raise span.error(f"No row has the code {level!r}. Choose from {listing(known, 12)}.")
    return Coding(coding.name, level)
