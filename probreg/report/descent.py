"""The summary and the plot of a gradient descent."""

import numpy as np
import pandas as pd

from probreg.errors import counted
from probreg.estimators.descent import Descent
from probreg.report.formats.document import Document, Table
from probreg.report.formats.numbers import significant
from probreg.report.plots.panels import Line, Panel
from probreg.report.summaries.fit import data_facts, shortened

DRAWN_EPOCHS = 1000


def descent_document(descent: Descent) -> Document:
    method = f"batches of {descent.batch_size:,}" if descent.batch_size else "full batch"
    if not descent.is_textbook:
        method += ", variance-reduced" if descent.batch_size else ", with momentum"
    facts = data_facts(descent.recipe, descent.row_counts) | {
        "Method": f"{method}; learning rate {descent.learning_rate:.3g}",
        "Outcome": (
            f"{'converged' if descent.converged else 'NOT CONVERGED'} after "
            f"{counted(len(descent.mse), 'epoch')}, {descent.distance:.2g} standard errors from "
            "the exact solution"
        ),
        "MSE": (
            f"{significant(descent.mse[-1], 7)}; the least possible is "
            f"{significant(descent.least_mse, 7)}"
        ),
    }
    index = pd.Index(descent.recipe.design.names, name="term")
    table = pd.DataFrame({"estimate": descent.params, "exact": descent.exact}, index)
    return Document(f"Gradient descent: {shortened(descent.recipe.formula)}", [facts, Table(table)])


def shortfall(descent: Descent) -> str:
    advice = "The columns are too collinear for it: use probreg.fit."
    if descent.is_textbook:
        advice = 'Use learning_rate="auto".'
    return (
        f"Gradient descent stopped {descent.distance:.2g} standard errors from the exact "
        f"solution. {advice}"
    )


def descent_panels(descent: Descent) -> list[Panel]:
    drawn = np.unique(np.linspace(0, len(descent.mse) - 1, DRAWN_EPOCHS).astype(int))
    mse = descent.mse[drawn]
    # At least one rounding unit, so that a log axis can show it.
    excess = np.maximum(mse - descent.least_mse, np.spacing(descent.least_mse or mse[0]))
    role = "series" if len(drawn) > 1 else "marks"
    reading = (
        "A straight fall is steady convergence. A level floor is noise from the batches, or "
        "rounding."
    )
    return [
        Panel("Loss", "epoch", "mean squared error", [Line(drawn + 1, mse, role)], reading),
        Panel(
            "Loss above the least possible",
            "epoch",
            "excess",
            [Line(drawn + 1, excess, role)],
            reading,
            log_y=True,
        ),
    ]
