"""Any character compiles under pdflatex, or the LaTeX says what it needs."""

import shutil
import subprocess
from collections import defaultdict

import pytest

import probreg
from probreg.report.formats.document import Document, tex
from probreg.report.formats.latex import with_requirements

T1 = r"\usepackage[T1]{fontenc}"
needs_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def faults(latex, folder, preamble=""):
    """Compile, and give the errors and the characters that were lost."""
    (folder / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}{preamble}\begin{{document}}"
        f"\n{latex}\n\\end{{document}}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-interaction=batchmode", "-draftmode", "paper.tex"]
    subprocess.run(command, cwd=folder, capture_output=True, check=False)
    log = (folder / "paper.log").read_text(errors="replace")
    return [line for line in log.splitlines() if line.startswith(("!", "Missing character"))]


def labelled(sample, label):
    """Give the LaTeX of a summary, a table for a paper and a whole comparison."""
    fit = probreg.fit(f"y ~ `{label}`", sample.rename(columns={"x": label}))
    table = probreg.compare(probreg.fit("y ~ x", sample), labels={"x": label})
    return [fit.summary().to_latex(), table.to_latex(), table.to_latex(full=True)]


@needs_pdflatex
def test_every_character_compiles_unless_the_engine_is_named(tmp_path):
    by_preamble = defaultdict(list)
    for code in (*range(0xD800), *range(0xE000, 0x10000), 0x1D465, 0x1F600):
        latex = with_requirements(tex(f"a{chr(code)}b"))
        if "LuaLaTeX or XeLaTeX" not in latex:
            by_preamble[T1 if T1 in latex else ""].append(latex)
    assert len(by_preamble[""]) > 500
    for preamble, texts in by_preamble.items():
        assert not faults("\n\n".join(texts), tmp_path, preamble)
    assert len(faults("\n\n".join(by_preamble[T1]), tmp_path)) >= len(by_preamble[T1]) > 20


@needs_pdflatex
def test_primes_and_spaces_compile(sample, tmp_path):
    texts = labelled(sample, "5′ end, 3″, 10\u2009000\u202fkg\u200b")
    assert all(text.isascii() and "XeLaTeX" not in text for text in texts)
    assert not faults("\n\n".join(texts), tmp_path)


@pytest.mark.parametrize("sign", ["₹", "年", "ж", "ħ", "ơ", "✓", "😀"])
def test_every_format_names_the_engine_and_the_character(sample, sign):
    for latex in labelled(sample, f"Price {sign}"):
        comment = latex.splitlines()[0]
        assert comment.startswith("% Needs LuaLaTeX or XeLaTeX") and comment.endswith(f": {sign}")


def test_some_letters_need_only_other_fonts():
    assert Document("Wałęsa", []).to_latex().startswith(f"% Needs {T1}, for: ę\n")
