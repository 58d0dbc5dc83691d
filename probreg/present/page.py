"""Sections of sentences, tables and plots as one HTML page that needs nothing else."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from probreg.present.document import Part, Table, html, printable
from probreg.present.drawing import image_source
from probreg.present.panels import Panel, term_of

SHOWN_ROWS = 25  # a longer table is cut, with the whole of it one click away


@dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class Bullets:
    """Sentences as a list."""

    items: list[str]


Block = Part | Heading | Bullets | list[Panel]


@dataclass(frozen=True)
class Section:
    """A numbered part of the page. `group` names the response, if there are several."""

    title: str
    blocks: list[Block]
    group: str = ""


def render(title: str, subtitle: str, sections: list[Section]) -> str:
    environment = Environment(
        loader=PackageLoader("probreg.present"),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "image": image_source,
        "part": _part,
        "cut": _cut,
    }
    return environment.get_template("report.html").render(
        title=title, subtitle=subtitle, sections=sections
    )


def _part(part: Part) -> Markup:
    return Markup(html(part))  # which has escaped all its text


def _cut(block: Any) -> Table | None:
    """Cut a long table, taking the levels of a factor last, so that they hide no other term."""
    if not isinstance(block, Table) or len(block.frame) <= SHOWN_ROWS + 5:
        return None
    frame = block.frame
    place = frame.groupby(frame.index.map(term_of)).cumcount().to_numpy()
    return replace(block, frame=frame.iloc[np.sort(np.argsort(place, kind="stable")[:SHOWN_ROWS])])
