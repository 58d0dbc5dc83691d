"""The colours and the text that all plots share."""

from matplotlib.artist import Artist

from probreg.report.formats.document import printable

# Okabe and Ito's palette. Series differ in marker too, for print.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "osD^vPX"
BLUE = COLOURS[0]
ORANGE = COLOURS[1]
INK = "#222222"
GREY = "#8a8a8a"
LegendEntry = tuple[Artist, str]


def plain(text: object, most: int = 44) -> str:
    """Shorten text, and keep Matplotlib from reading it as mathematics."""
    text = printable(text)
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return text.replace("$", r"\$")
