"""A report's last section: the code and the versions that made it."""

import platform
from importlib.metadata import distributions

from probreg._version import __version__
from probreg.report.formats.document import Code
from probreg.report.page.code import keywords
from probreg.report.page.elements import Section

LONGEST_LINE = 80
PACKAGES = ("numpy", "scipy", "pandas", "patsy")
SAMPLING_PACKAGES = ("pymc", "nutpie", "arviz")


def reproduction(call: str, options: dict[str, object]) -> Section:
    """Take the call that made the fit, and the options of its `report`."""
    given = {name: value for name, value in options.items() if value is not None}
    arguments = ['"report.html"', *keywords(given)]
    packages = PACKAGES + SAMPLING_PACKAGES if options.get("bayes") else PACKAGES
    versions = [f"probreg {__version__}", f"Python {platform.python_version()}"]
    for name in packages:
        if installed := next(iter(distributions(name=name)), None):  # nutpie may not be
            versions.append(f"{name} {installed.version}")
    listed = ", ".join(arguments)
    if len(listed) > LONGEST_LINE:
        listed = "".join(f"\n    {argument}," for argument in arguments) + "\n"
    code = Code(f"import probreg\n\nfit = {call}\nfit.report({listed})")
    return Section("To reproduce", [code, f"Made with {', '.join(versions)}."])
