"""The parts of a page."""

from dataclasses import dataclass

from probreg.report.document import Part
from probreg.report.plots.panels import Panel


@dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class Bullets:
    """Sentences as a list."""

    items: list[str]


Element = Part | Heading | Bullets | list[Panel]


@dataclass(frozen=True)
class Section:
    """A numbered part of the page. `group` names the response, if there are several."""

    title: str
    elements: list[Element]
    group: str = ""


@dataclass(frozen=True)
class Page:
    """A whole report."""

    title: str
    subtitle: str
    sections: list[Section]
