"""Progress, shown only where someone is watching."""


def is_watched() -> bool:
    """Tell whether this runs in a terminal or a notebook."""
    from rich.console import Console

    console = Console(stderr=True)
    return console.is_terminal or console.is_jupyter
