"""Plain text as LaTeX that pdflatex can set, or with a comment on what it needs."""

import re
import unicodedata

from probreg.report.formats.numbers import SUBSCRIPTS, SUPERSCRIPTS

_SMALL_GREEK = r"""\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu
    \nu \xi o \pi \rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega"""
_CAPITAL_GREEK = r"""A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P \Sigma T \Upsilon
    \Phi X \Psi \Omega"""
_MATHEMATICS = {
    **dict(zip("αβγδεζηθικλμνξοπρςστυφχψω", _SMALL_GREEK.split(), strict=True)),
    **{
        letter: rf"\mathrm{{{name}}}" if len(name) == 1 else name
        for letter, name in zip("ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ", _CAPITAL_GREEK.split(), strict=True)
    },
    "−": "-",
    "×": r"\times",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "√": r"\surd",
    "∞": r"\infty",
    "∆": r"\Delta",
    "′": "'",
    "″": "''",
    "∼": r"\sim",
    "⋅": r"\cdot",
    "∑": r"\sum",
    "∂": r"\partial",
}
_MATHEMATICS |= {
    accented: rf"\acute{{{_MATHEMATICS[unicodedata.normalize('NFD', accented)[0]]}}}"
    for accented in "άέήίόύώΆΈΉΊΌΎΏ"
}
_SPACES = {
    **dict.fromkeys("\u2000\u2002\u2007", r"\enspace{}"),
    **dict.fromkeys("\u2001\u2003\u3000", r"\quad{}"),
    **dict.fromkeys("\u2004\u2005\u205f", " "),
    **dict.fromkeys("\u2006\u2008\u2009\u200a\u202f", r"\,"),
    **dict.fromkeys("\u200b\u2060\ufeff", "{}"),  # of no width
}
# What pdflatex reads as it stands, by LaTeX's utf8enc.dfu: with T1 fonts only, and with any.
_WITH_T1 = set("«»ÐÞðþĄąĐđĘęĮįŊŋŲųǪǫ‚„‹›")
_AS_IT_STANDS = set(map(chr, range(0x180))) - _WITH_T1 - set("ĦħĸĿŀŉŦŧſ")  # to Latin Extended-A
_AS_IT_STANDS |= set("ƒǍǎǏǐǑǒǓǔǢǣǦǧǨǩǰǴǵȘșȚțȲȳḂḃḍḞḟḠḡḥḰḱḷṃṅṇṛṣṭẎẏẐẑẞỲỳﬀﬁﬂﬃﬄ")
_AS_IT_STANDS |= set("฿₡₤₦₩₫₱‐‑‒—―‖‘’“”‡•…‰‱※⁄℃№™←↑→↓◦⟨⟩")
_COMMANDS = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: f"${command}$" for sign, command in _MATHEMATICS.items()}
    | _SPACES
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "€": r"\texteuro{}",
        "†": r"\dag{}",
        "–": "--",
    }
)
_PLAIN_DIGITS = str.maketrans(SUPERSCRIPTS + SUBSCRIPTS, "0123456789-" * 2)


def as_latex(text: str) -> str:
    text = unicodedata.normalize("NFC", text)
    pieces = re.split("(?<=-)(?=-)", text)  # or LaTeX would join two hyphens into a dash
    text = "{}".join(piece.translate(_COMMANDS) for piece in pieces)
    text = re.sub(
        f"[{SUPERSCRIPTS}]+", lambda run: f"$^{{{run[0].translate(_PLAIN_DIGITS)}}}$", text
    )
    return re.sub(f"[{SUBSCRIPTS}]+", lambda run: f"$_{{{run[0].translate(_PLAIN_DIGITS)}}}$", text)


def with_requirements(latex: str) -> str:
    """Open with a comment on any characters that need other fonts, or another engine."""
    unusual = set(latex) - _AS_IT_STANDS
    if beyond := unusual - _WITH_T1:
        return (
            f"% Needs LuaLaTeX or XeLaTeX, with fontspec and a font that has: {_listed(beyond)}\n"
            + latex
        )
    if unusual:
        return f"% Needs \\usepackage[T1]{{fontenc}}, for: {_listed(unusual)}\n{latex}"
    return latex


def _listed(characters: set[str]) -> str:
    return " ".join(sorted(characters))
