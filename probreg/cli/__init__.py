"""The command line. Bad input gives a message on standard error and exit status 2."""

import sys
import warnings

from probreg.cli import commands, questions  # noqa: F401 (importing registers them)
from probreg.cli.options import app
from probreg.cli.output import say
from probreg.errors import ProbregError
from probreg.spelling import for_the_shell


def main() -> None:
    """Run the program."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with warnings.catch_warnings(), for_the_shell():
        warnings.showwarning = lambda message, *_, **__: say("warning", message)
        try:
            app(prog_name="probreg", windows_expand_args=False)  # or "~ x" would become a path
        except ProbregError as error:
            say("error", error)
            sys.exit(2)
