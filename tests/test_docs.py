"""The code in the README, the manual and the notebooks runs, and prints what they show."""

import doctest
import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import probreg
from probreg.cli.options import app

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```py" in page.read_text(encoding="utf-8")
]
pytestmark = [
    pytest.mark.xdist_group("pymc"),
    pytest.mark.filterwarnings("ignore::probreg.ProbregWarning"),
]


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/data", tmp_path / "examples/data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, elsewhere):
    names = {}
    for kind, code in re.findall(
        r"^```(python|pycon)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    ):
        if kind == "python":
            exec(code, names)
        else:
            code = re.sub(r"\n\n(?!>>>)", "\n<BLANKLINE>\n", code)
            test = doctest.DocTestParser().get_doctest(code, names, page.name, None, None)
            runner = doctest.DocTestRunner(
                optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
            )
            assert not runner.run(test, clear_globs=False).failed
            names = test.globs
    assert "probreg" in names


def test_the_commands_in_the_readme(elsewhere):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for command in re.findall("^probreg .*", readme, re.MULTILINE):
        done = CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
        assert done.exit_code == 0, done.output
    assert len(pd.read_csv("predictions.csv")) == 235
    assert "Converged: R-hat" in Path("engel.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize(
    "notebook", sorted(ROOT.glob("examples/*.ipynb")), ids=lambda path: path.stem
)
def test_a_notebook(notebook, elsewhere, monkeypatch):
    monkeypatch.chdir("examples")
    names = {}
    for cell in json.loads(notebook.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
            assert not [output for output in cell["outputs"] if output["output_type"] == "error"]
    assert "probreg" in names


def test_the_reference_names_everything():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    classes = [
        value for name in probreg.__all__ if isinstance(value := getattr(probreg, name), type)
    ]
    members = {name for kind in classes if not issubclass(kind, Exception) for name in dir(kind)}
    public = {
        name
        for name in (*probreg.__all__, *probreg.priors.__all__, *members)
        if not name.startswith("_")
    }
    assert not {name for name in public if not re.search(rf"`(probreg\.)?{name}\b", reference)}
