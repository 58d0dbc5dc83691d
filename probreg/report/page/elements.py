"""The parts of a page."""

from dataclasses import dataclass

from probreg.report.formats.document import Part
from probreg.report.plots.panels import Panel


@dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class Bullets:
    """Sentences as a list."""

    items: list[str]


@dataclass(frozen=True)
class Caution:
    """A warning that stands out."""

    lead: str
    text: str


@dataclass(frozen=True)
class Beside:
    """Words with a plot next to them, or under them on a narrow screen."""

    elements: list["Element"]
    panel: Panel | None


@dataclass(frozen=True)
class Fold:
    """Details that a screen shows on a click, and that always print."""

    title: str
    elements: list["Element"]


Element = Part | Heading | Bullets | Caution | Beside | Fold | list[Panel]


@dataclass(frozen=True)
class Section:
    """A numbered part of the page. `group` names the response, if there are several."""

    title: str
    elements: list[Element]
    group: str = ""
    is_opening: bool = False


@dataclass(frozen=True)
class Page:
    """A whole report."""

    title: str
    subtitle: str
    sections: list[Section]
