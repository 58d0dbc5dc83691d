"""A report's last section: the code and the versions that made it."""

import platform
from importlib.metadata import version

from probreg._version import __version__
from probreg.report.code import literal
from probreg.report.document import Code
from probreg.report.page import Section

LONGEST_LINE = 80
PACKAGES = ("numpy", "scipy", "pandas", "patsy")
SAMPLING_PACKAGES = ("pymc", "nutpie", "arviz")


def reproduction(call: str, options: dict[str, object]) -> Section:
    """Take the call that made the fit, and the options of its `report`."""
    arguments = ['"report.html"']
    arguments += [
        f"{name}={literal(value)}" for name, value in options.items() if value is not None
    ]
    packages = PACKAGES + SAMPLING_PACKAGES if options.get("bayes") else PACKAGES
    versions = [f"probreg {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {version(name)}" for name in packages]
    listed = ", ".join(arguments)
    if len(listed) > LONGEST_LINE:
        listed = "".join(f"\n    {argument}," for argument in arguments) + "\n"
    code = Code(f"import probreg\n\nfit = {call}\nfit.report({listed})")
    return Section("To reproduce", [code, f"Made with {', '.join(versions)}."])
