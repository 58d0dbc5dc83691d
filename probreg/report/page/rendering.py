"""A page as one HTML file that needs nothing else."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from probreg.report.formats.document import Part, Table, html, printable
from probreg.report.page.elements import Element, Page
from probreg.report.plots.drawing import image_source
from probreg.terminal import watched

SHOWN_ROWS = 25  # a longer table is cut, with the whole of it one click away


@watched("Drawing")
def render(page: Page) -> str:
    environment = Environment(
        loader=PackageLoader("probreg.report.page"),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda element: type(element).__name__,
        "image": image_source,
        "part": _part,
        "cut": _cut,
    }
    return environment.get_template("report.html").render(vars(page))


def _part(part: Part) -> Markup:
    return Markup(html(part))  # which has escaped all its text


def _cut(element: Element) -> Table | None:
    """Cut a long table, taking the levels of a factor last, so that they hide no other term."""
    if not isinstance(element, Table) or len(element.frame) <= SHOWN_ROWS + 5:
        return None
    terms = pd.Series([label.term for label in element.labels] or range(len(element.frame)))
    position_in_term = terms.groupby(terms).cumcount().to_numpy()
    shown = np.sort(np.argsort(position_in_term, kind="stable")[:SHOWN_ROWS])
    return replace(element, frame=element.frame.iloc[shown])
