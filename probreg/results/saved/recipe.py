"""The saved form of a recipe. Expressions are text, and are checked again when they are loaded."""

import numpy as np
import pandas as pd

from probreg.data.codebook import Codebook
from probreg.design.coding.design import Design
from probreg.design.coding.factors import Factor
from probreg.design.coding.grouping import Grouping, Levels, label_index
from probreg.design.recipe import LogVariance, Recipe
from probreg.design.survey import Survey
from probreg.design.time.correlation import Autoregression, Correlation, Unstructured
from probreg.design.time.steps import Step
from probreg.design.time.timing import Lagging, Timing
from probreg.errors import ProbregError, listing
from probreg.fields import Fields, Saved
from probreg.formula.compiler import Compiler
from probreg.formula.expressions import Expression, Name, Scope
from probreg.formula.words import Span, quoted
from probreg.numerics.arrays import Array
from probreg.spec import Context
from probreg.spelling import in_python

LEVELS = Fields(Levels, name="name", columns="columns", is_ordered="is_ordered")
RECIPE = Fields(
    Recipe,
    formula="formula",
    weight_type="weight_type",
    kinds="kinds",
    dtypes="dtypes",
    shift="shift",
)
SURVEY = Fields(
    Survey,
    strata_name="strata_name",
    strata_count="strata_count",
    unit_name="unit_name",
    unit_count="unit_count",
    mean_weight="mean_weight",
)
LOG_VARIANCE = Fields(LogVariance, formula="formula", shift="shift", gamma="gamma", mean="mean")
AUTOREGRESSION = Fields(Autoregression, units="units", median_gap="median_gap", rho="rho")
STEP = Fields(
    Step,
    unit="unit",
    stride="stride",
    length="length",
    offset="offset",
    known="known",
    holidays="holidays",
)


def dump_recipe(recipe: Recipe) -> Saved:
    context = recipe.scope.context
    log_variance = None
    if model := recipe.log_variance:
        design = _dump_design(model.design) if model.design else None
        log_variance = LOG_VARIANCE.dump(model) | {"design": design}
    codebooks = {name: [book.labels, book.codes] for name, book in recipe.codebooks.items()}
    return RECIPE.dump(recipe) | {
        "codebooks": codebooks,
        "design": _dump_design(recipe.design),
        "responses": list(map(_dump_expression, recipe.responses)),
        "weights": _dump_expression(recipe.weights) if recipe.weights else None,
        "survey": recipe.survey and SURVEY.dump(recipe.survey),
        "constants": {name: value for name, value in context.items() if not callable(value)},
        "functions": [name for name, value in context.items() if callable(value)],
        "states": recipe.scope.states,
        "log_variance": log_variance,
        "timing": _dump_timing(recipe.timing) if recipe.timing else None,
        "lagging": _dump_lagging(recipe.lagging) if recipe.lagging else None,
        "correlation": _dump_correlation(recipe.correlation) if recipe.correlation else None,
        "groupings": list(map(_dump_grouping, recipe.groupings)),
        "rounds_dates": recipe.rounds_dates,
    }


def read_recipe(saved: Saved, context: Context | None) -> Recipe:
    functions = {name: (context or {}).get(name) for name in saved["functions"]}
    if absent := [name for name, function in functions.items() if not callable(function)]:
        raise ProbregError(
            f"This model calls your own {listing(absent)}, which a file cannot hold. Pass it "
            f"again{in_python()}: probreg.load(path, context={{{absent[0]!r}: ...}})."
        )
    columns = saved["kinds"]  # by name
    codebooks = {
        name: Codebook(tuple(labels), tuple(codes))
        for name, (labels, codes) in saved["codebooks"].items()
    }
    compiler = Compiler(
        lambda name: name if name in columns else None,
        columns,
        saved["constants"] | functions,
        has_time=bool(saved["lagging"]),
        codebook=codebooks.get,
    )
    lagging = _read_lagging(compiler, saved["lagging"]) if saved["lagging"] else None
    log_variance = None
    if model := saved["log_variance"]:
        design = _read_design(compiler, model["design"]) if model["design"] else None
        log_variance = LOG_VARIANCE.read(model, design=design)
    groupings = tuple(_read_grouping(compiler, grouping) for grouping in saved["groupings"])
    absorbs = any(not grouping.is_random for grouping in groupings)
    correlation = saved["correlation"] and _read_correlation(compiler, saved["correlation"])
    return RECIPE.read(
        saved,
        design=_read_design(compiler, saved["design"], absorbs),
        responses=tuple(_read_expression(compiler, *response) for response in saved["responses"]),
        weights=_read_expression(compiler, *saved["weights"]) if saved["weights"] else None,
        survey=saved["survey"] and SURVEY.read(saved["survey"]),
        scope=Scope(compiler.used, saved["states"]),
        log_variance=log_variance,
        timing=_read_timing(compiler, saved["timing"]) if saved["timing"] else None,
        lagging=lagging,
        correlation=correlation,
        groupings=groupings,
        codebooks=codebooks,
        rounds_dates=saved["rounds_dates"],
    )


def _dump_expression(expression: Expression) -> list[str]:
    root = expression.root
    if not isinstance(root, Name):
        return [expression.name, expression.span.text]
    if root.codebook and root.needs_numbers:  # I() reads value labels as their codes
        return [expression.name, f"I({quoted(root.column)})"]
    return [expression.name, quoted(root.column)]


def _read_expression(compiler: Compiler, name: str, text: str) -> Expression:
    return compiler.compile(Span.whole(text), name)


def _dump_timing(timing: Timing) -> Saved:
    panel = _dump_expression(timing.panel) if timing.panel else None
    return {"time": _dump_expression(timing.time), "panel": panel}


def _read_timing(compiler: Compiler, saved: Saved) -> Timing:
    panel = _read_expression(compiler, *saved["panel"]) if saved["panel"] else None
    return Timing(_read_expression(compiler, *saved["time"]), panel)


def _dump_lagging(lagging: Lagging) -> Saved:
    return {
        "timing": _dump_timing(lagging.timing),
        "step": STEP.dump(lagging.step),
        "lags": [lag.name for lag in lagging.lags],
    }


def _read_lagging(compiler: Compiler, saved: Saved) -> Lagging:
    for call in saved["lags"]:
        compiler.compile(Span.whole(call))  # which adds it to `compiler.lags`
    lags = tuple(compiler.lags.values())
    return Lagging(_read_timing(compiler, saved["timing"]), STEP.read(saved["step"]), lags)


def _dump_correlation(correlation: Correlation) -> Saved:
    timing = {"timing": _dump_timing(correlation.timing), "units": correlation.units}
    if isinstance(correlation, Unstructured):
        return timing | {"visits": correlation.labels, "covariance": correlation.covariance}
    step = correlation.step and STEP.dump(correlation.step)
    return timing | AUTOREGRESSION.dump(correlation) | {"step": step}


def _read_correlation(compiler: Compiler, saved: Saved) -> Correlation:
    timing = _read_timing(compiler, saved["timing"])
    if "visits" in saved:
        return Unstructured(
            timing, saved["units"], Factor(timing.time, tuple(saved["visits"])), saved["covariance"]
        )
    return AUTOREGRESSION.read(
        saved, timing=timing, step=saved["step"] and STEP.read(saved["step"])
    )


def _dump_grouping(grouping: Grouping) -> Saved:
    designs = [
        _dump_design(design.whole or design) | {"only": design.terms[0] if design.whole else None}
        for design in grouping.designs
    ]
    return {
        "levels": _dump_levels(grouping.levels),
        "designs": designs,
        "shift": grouping.shift,
        "widths": grouping.widths,
    }


def _read_grouping(compiler: Compiler, saved: Saved) -> Grouping:
    designs = []
    for saved_design in saved["designs"]:
        design = _read_design(compiler, saved_design)
        term = saved_design["only"]
        designs.append(design if term is None else design.only(tuple(term)))
    widths = saved["widths"] or [design.width for design in designs]  # older files have none
    return Grouping(_read_levels(saved["levels"]), tuple(designs), saved["shift"], tuple(widths))


def _dump_design(design: Design) -> Saved:
    factors = [
        [*_dump_expression(factor.expression), factor.levels, factor.width]
        for factor in design.factors.values()
    ]
    return {"terms": design.terms, "factors": factors, "columns": design.names}


def _read_design(compiler: Compiler, saved: Saved, absorbs: bool = False) -> Design:
    factors = {
        name: Factor(_read_expression(compiler, name, text), levels and tuple(levels), width)
        for name, text, levels, width in saved["factors"]
    }
    terms = tuple(map(tuple, saved["terms"]))
    if absorbs:  # the terms were coded beside an intercept, which the groups then took
        design = Design.of(((), *terms), factors).without_intercept()
    else:
        design = Design.of(terms, factors)
    if design.names != saved["columns"]:
        raise ValueError("its terms do not give its columns")
    return design


def _dump_levels(levels: Levels) -> Saved:
    parts = map(levels.labels.get_level_values, range(levels.labels.nlevels))
    return LEVELS.dump(levels) | {"labels": list(map(_dump_labels, parts))}


def _read_levels(saved: Saved) -> Levels:
    labels = label_index(list(map(_read_labels, saved["labels"])))
    return LEVELS.read(saved, columns=tuple(saved["columns"]), labels=labels)


def _dump_labels(labels: pd.Index) -> Saved:
    """Write text once, however many crossed levels have it."""
    if labels.dtype.kind in "iuf":
        return {"dtype": labels.dtype.name, "values": labels.to_numpy(), "codes": None}
    codes, values = pd.factorize(labels.to_numpy(object))
    is_repeated = len(values) < len(codes)
    return {"dtype": "object", "values": values.tolist(), "codes": codes if is_repeated else None}


def _read_labels(saved: Saved) -> Array:
    values = np.array(saved["values"], saved["dtype"])
    return values if saved["codes"] is None else values[saved["codes"]]
